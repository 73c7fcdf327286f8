// Keeps the keyboard's focus near where it was, when the element that had it is removed.
let ancestors = [];

/** Moves the focus to any element, and brings that into view. */
export function focusOn(element, options) {
  if (!element) return;
  for (let outer = element; outer; outer = outer.parentElement)
    if (outer.matches("details")) outer.open = true;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus(options);
}

addEventListener("focusin", (event) => {
  ancestors = event.composedPath().filter((node) => node instanceof HTMLElement);
});

new MutationObserver(() => {
  if (ancestors[0]?.isConnected !== false || document.activeElement !== document.body) return;
  const nearest = ancestors.find((node) => node.isConnected && node.checkVisibility());
  focusOn(nearest, { preventScroll: true });
}).observe(document.body, { childList: true, subtree: true });
