// Who is signed in. Signing out in one tab signs out every tab of this browser.
import { forgetStored } from "./stored.js";
import { shared } from "./view.js";

const [TOKEN, SIGN_OUT] = ["rowwise-token", "rowwise-sign-out"];
export const ROLES = ["predict", "read", "train", "admin"];

/** Returns the stored token. A tab's own counts only if no tab has signed out since it was kept. */
function storedToken() {
  const [seen, latest] = [sessionStorage, localStorage].map((x) => x.getItem(SIGN_OUT) ?? "");
  if (seen !== latest) {
    sessionStorage.removeItem(TOKEN);
    sessionStorage.setItem(SIGN_OUT, latest);
    forgetStored();
  }
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
}

export const token = shared(storedToken());
export const needsToken = shared(false);
/** The `{name, role}` of the token's holder, once the service has said. */
export const caller = shared(null);

/** Returns the token, after following any other tab that has signed in or out. */
export function currentToken() {
  const stored = storedToken();
  if (stored !== token.get()) {
    token.set(stored);
    caller.set(null);
    needsToken.set(!stored);
  }
  return stored;
}
addEventListener("storage", currentToken);

/** Stores a token for this tab or, with `remember`, for this browser. */
export function signIn(value, remember) {
  [sessionStorage, localStorage].forEach((storage) => storage.removeItem(TOKEN));
  sessionStorage.setItem(SIGN_OUT, localStorage.getItem(SIGN_OUT) ?? "");
  (remember ? localStorage : sessionStorage).setItem(TOKEN, value);
  currentToken();
  needsToken.set(false);
}

export function signOut() {
  localStorage.removeItem(TOKEN);
  localStorage.setItem(SIGN_OUT, String(Math.random()));
  currentToken();
}

/** Returns `may(role)`, and `mayDelete(thing)` for a job, sweep or data set. */
export function useRights() {
  const { name, role } = caller.use() ?? {};
  const may = (needed) => ROLES.indexOf(role) >= ROLES.indexOf(needed);
  return { may, mayDelete: (x) => may("admin") || (may("train") && x.created_by === name) };
}
