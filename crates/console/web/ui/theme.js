// Light or dark follows the system, until the user chooses.

const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem("theme") ?? "system";
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const opposite = system === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme === opposite ? "system" : opposite);
  restoreTheme();
}
