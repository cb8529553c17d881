// The dialog that adds a numbered range of keys.

import { messageOf } from "../lib/api.js";
import { fromEscaped, toBase64 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { openForm } from "../ui/dialog.js";
import { field, textInput } from "../ui/parts.js";
import { ESCAPES, expiryField } from "./editor.js";

const MAX_KEYS = 10_000_000;
/** Small enough to show progress and to stop soon. */
const KEYS_PER_REQUEST = 10_000;

/** @param {import("./page.js").Scope} scope */
export function addRange({ db, onChange }) {
  const [first, last] = [1, 100].map((value) =>
    h("input", { type: "number", min: 0, max: 1e15, required: true, value }),
  );
  const [prefix, value] = [textInput({ placeholder: "None" }), textInput({ value: "{n}" })];
  const expiry = expiryField(null);
  const progress = h("progress", { hidden: true, "aria-label": "Keys written" });

  /** @type {import("../ui/dialog.js").Submit} */
  async function submit(send) {
    const [start, end] = [first.valueAsNumber, last.valueAsNumber];
    if (end < start) throw new Error("The range ends before it starts.");
    if (end - start >= MAX_KEYS) throw new Error(`A range has at most ${count(MAX_KEYS)} keys.`);
    Object.assign(progress, { hidden: false, max: end - start + 1, value: 0 });
    const base64 = toBase64(fromEscaped(prefix.value));
    const shape = { db, prefix: { base64 }, value: value.value, ttl: expiry.seconds() };
    try {
      for (let from = start; from <= end; from += KEYS_PER_REQUEST) {
        const json = { ...shape, from, to: Math.min(end, from + KEYS_PER_REQUEST - 1) };
        const { written } = await send("POST", "ranges", { json });
        progress.value += written;
      }
    } catch (error) {
      const cause = progress.isConnected ? messageOf(error) : "Cancelled";
      const unsure = Math.min(KEYS_PER_REQUEST, progress.max - progress.value);
      throw new Error(`${cause}. ${plural(progress.value, "key")} written, and perhaps up to ${count(unsure)} more.`);
    } finally {
      onChange();
    }
    return `${plural(progress.value, "key")} written`;
  }

  openForm({
    title: `Add a range of keys to database ${db}`,
    body: [
      h("p", { class: "muted" }, "Each key is the prefix, then its number. Keys that exist are replaced."),
      h("div", { class: "pair" }, field("From", first), field("To", last)),
      field("Prefix", prefix, ESCAPES),
      field("Value", value, "{n} stands for the number"),
      expiry.element,
      progress,
    ],
    action: "Write keys",
    submit,
  });
}
