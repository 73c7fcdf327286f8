// Calls to the public API. Paths are relative, so that a proxy may serve it under any prefix.
import { shared } from "./view.js";

const KEY = "rowwise-token";
export const token = shared(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
export const needsToken = shared(false);
export const isOffline = shared(false);

/** A refused or failed request, with its HTTP `status` (0 for no answer) and any `faults`. */
export class ApiError extends Error {
  constructor(status, problem) {
    const faults = problem.errors ?? [];
    super(faults.map((fault) => fault.detail).join("\n") || problem.detail);
    Object.assign(this, { status, faults });
  }
}

/** A template tag that escapes each value, so that an id or a name stays one path segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Returns the URL with a query string of those values that are set. */
export function withQuery(url, query) {
  const given = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value || value === 0),
  );
  return given.size ? `${url}?${given}` : url;
}

/** Stores the token for this tab or, with `remember`, for good. An empty one signs out. */
export function keepToken(value, remember) {
  [sessionStorage, localStorage].forEach((storage) => storage.removeItem(KEY));
  if (value) (remember ? localStorage : sessionStorage).setItem(KEY, value);
  token.set(value);
  needsToken.set(!value);
}

/** Returns the headers that carry the token, if there is one. */
export function authorization(value = token.get()) {
  // A header takes bytes, and the service compares those of UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(value ?? ""));
  return value ? { Authorization: `Bearer ${bytes}` } : {};
}

function failure(status, text) {
  if (status === 401) needsToken.set(true);
  try {
    return new ApiError(status, JSON.parse(text));
  } catch {
    const detail = status ? `The service answered ${status}.` : "The service cannot be reached.";
    return new ApiError(status, { detail });
  }
}

/** Sends a request with an optional JSON body, and returns its response or throws `ApiError`. */
export async function send(method, url, body, headers = {}) {
  const options = { method, headers: { ...authorization(), ...headers } };
  if (body !== undefined) {
    options.body = JSON.stringify(body);
    options.headers["Content-Type"] = "application/json";
  }
  const response = await fetch(url, options).catch(() => null);
  isOffline.set(!response || [502, 503, 504].includes(response.status));
  if (response?.ok || response?.status === 304) return response;
  throw failure(response?.status ?? 0, await response?.text());
}

/** Sends a request as `send` does, and returns its parsed JSON. */
export async function call(...request) {
  const response = await send(...request);
  return response.status === 204 ? null : response.json();
}

const keys = new Map();

/** POSTs with an idempotency key, so that a second try after a lost answer creates nothing more. */
export async function create(url, body) {
  const request = JSON.stringify([url, body]);
  if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await call("POST", url, body, { "Idempotency-Key": keys.get(request) });
  keys.delete(request);
  return made;
}

/** Uploads a file as a data set. It uses XMLHttpRequest, as `fetch` reports no upload progress. */
export function upload(file, onProgress) {
  return new Promise((resolve, reject) => {
    const [request, form] = [new XMLHttpRequest(), new FormData()];
    form.append("file", file);
    request.open("POST", "v1/datasets");
    Object.entries(authorization()).forEach((header) => request.setRequestHeader(...header));
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onloadend = () => {
      if (request.status === 201) resolve(JSON.parse(request.responseText));
      else reject(failure(request.status, request.responseText));
    };
    request.send(form);
  });
}

/** Saves a response as a file. A link cannot carry the token, so it goes through a blob. */
export async function download(url, name) {
  const href = URL.createObjectURL(await (await send("GET", url)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
