// Light or dark: the system's choice, unless the user has made one.
import { shared } from "./view.js";

const KEY = "rowwise-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
export const isDark = shared(false);

function apply() {
  const theme = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  isDark.set(theme === "dark");
}

/** Switches the theme. The choice is stored only while it differs from the system's. */
export function toggleTheme() {
  if (isDark.get() === system.matches) localStorage.setItem(KEY, isDark.get() ? "light" : "dark");
  else localStorage.removeItem(KEY);
  apply();
}

system.addEventListener("change", apply);
apply();
