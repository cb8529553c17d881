// Pages through something by cursors, and keeps the shown page fresh.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pager } from "../ui/parts.js";

const REFRESH_MS = 2000;
/** A page that took longer is not loaded again until the user asks. */
const CHEAP_MS = 500;
export const TYPING_MS = 200;

/**
 * @template {{ cursor: string | number | null }} Page
 * @param {(cursor: NonNullable<Page["cursor"]> | undefined, signal: AbortSignal) => AsyncGenerator<Page>} fill
 *   Yields a page as it grows. The first has no cursor.
 * @param {() => void} show Is called whenever the state changes.
 */
export function paging(fill, show) {
  /** Where each page after the first starts, up to the shown one. @type {NonNullable<Page["cursor"]>[]} */
  let cursors = [];
  /** @type {{ page?: Page, isLoading: boolean, failure: string }} */
  const state = { isLoading: true, failure: "" };
  let [loading, timer] = [new AbortController(), 0];

  function stop() {
    loading.abort();
    clearTimeout(timer);
  }

  /** @param {number} delayMs */
  function restart(delayMs) {
    stop();
    [cursors, state.page, state.isLoading] = [[], undefined, true];
    timer = setTimeout(load, delayMs);
    show();
  }

  /** @param {typeof cursors} next */
  function turnTo(next) {
    [cursors, state.isLoading] = [next, true];
    show();
    load();
  }

  async function load() {
    stop();
    loading = new AbortController();
    const [{ signal }, startMs] = [loading, performance.now()];
    try {
      for await (const grown of fill(cursors.at(-1), signal)) {
        if (signal.aborted) return;
        [state.page, state.isLoading] = [grown, true];
        // A quick search shows only its end, so that a refresh does not flicker.
        if (performance.now() - startMs > CHEAP_MS / 2) show();
      }
      state.failure = "";
    } catch (error) {
      if (signal.aborted) return;
      state.failure = messageOf(error);
    }
    state.isLoading = false;
    show();
    if (state.failure || performance.now() - startMs < CHEAP_MS) timer = setTimeout(refresh, REFRESH_MS);
  }

  function refresh() {
    if (document.hidden) timer = setTimeout(refresh, REFRESH_MS);
    else load();
  }

  /** What goes above the page's table. @param {string} whileLoading @param {string} contents */
  function controls(whileLoading, contents) {
    const cursor = state.page?.cursor ?? null;
    return [
      h("p", { class: "problem", role: "alert" }, state.failure),
      pager(
        state.isLoading ? whileLoading : `Page ${cursors.length + 1} · ${contents}`,
        cursors.length > 0 && (() => turnTo(cursors.slice(0, -1))),
        !state.isLoading && cursor !== null && (() => turnTo([...cursors, cursor])),
      ),
    ];
  }

  /** What goes below it. @param {number} rows @param {string} text */
  function ifEmpty(rows, text) {
    return h("p", { class: "empty", hidden: state.isLoading || rows > 0 || state.failure !== "" }, text);
  }

  return { state, restart, load, stop, controls, ifEmpty };
}
