// The page that a locked cluster shows first.

import { call, messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field } from "./parts.js";

/** @returns {import("../lib/types.js").Page} */
export function loginPage() {
  const user = h("input", { value: "default", autocomplete: "username", autocapitalize: "off", required: true });
  const password = h("input", { type: "password", autocomplete: "current-password" });
  const problem = h("p", { class: "problem", role: "alert" });

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await call("POST", "login", { json: { user: user.value, password: password.value } });
      location.reload();
    } catch (error) {
      problem.textContent = messageOf(error);
      password.select();
    }
  }

  const element = h(
    "form",
    { class: "card login", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "Use the same user and password as a Redis client would."),
    field("User", user),
    field("Password", password),
    problem,
    h("button", { class: "primary" }, "Sign in"),
  );
  return { element, firstFocus: password };
}
