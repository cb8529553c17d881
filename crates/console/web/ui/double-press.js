// Keeps the second half of a double click, a double tap or a held key from answering what the first half asked.

/** The usual longest gap within a double click. */
const SETTLE_MS = 500;

/**
 * After `unsettle`, the form takes no click for a moment, and Enter in a field counts as a click on its button.
 * Typing or tabbing ends that at once, because it repeats nothing.
 * @param {HTMLFormElement} form
 */
export function guardAgainstDoublePress(form) {
  let timer = 0;
  const settle = () => form.classList.remove("unsettled");

  /** @param {MouseEvent} event */
  function onClick(event) {
    // The system's own gap may be longer, and then it counts the clicks.
    const isRepeat =
      event.detail > 1 && event.target instanceof HTMLButtonElement && event.target.matches(".actions *");
    if (!isRepeat && !form.matches(".unsettled")) return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (event.key !== "Enter" && event.key !== " ") settle();
    else if (event.key === "Enter" && event.repeat && !(event.target instanceof HTMLTextAreaElement))
      event.preventDefault();
  }

  form.addEventListener("click", onClick, { capture: true });
  form.addEventListener("keydown", onKeyDown);
  form.addEventListener("input", settle);

  return function unsettle() {
    form.classList.add("unsettled");
    clearTimeout(timer);
    timer = setTimeout(settle, SETTLE_MS);
  };
}
