// All that a page shows follows from the address after the #, so that any view can be shared.
import { withQuery } from "./api.js";
import { shared } from "./view.js";

function read() {
  const [, place, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  // Unlike decodeURIComponent, this does not throw on a stray %.
  const parts = place.split("/").map((part) => new URLSearchParams(`x=${part}`).get("x"));
  return { place, parts, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = shared(read());
addEventListener("hashchange", () => route.set(read()));

/** Returns the address of the page with these path parts and this query. */
export const link = (parts, query = {}) =>
  withQuery(`#/${parts.map(encodeURIComponent).join("/")}`, query);
/** Returns the current page's address with changes to its query. */
export const linkHere = (changes) => link(route.get().parts, { ...route.get().query, ...changes });
export const go = (href) => location.assign(href);
/** Changes the current page's query, without adding a step to the browser's history. */
export function adjust(changes) {
  location.replace(linkHere(changes));
  route.set(read()); // The event comes later, and a second change must build on this one.
}
