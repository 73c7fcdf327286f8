// Calls to the public API. Paths are relative, so that a proxy may serve it under any prefix.
import { currentToken, needsToken } from "./session.js";

const POLL_TIMEOUT = 10_000;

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

/** Returns the headers that carry the token, if there is one. */
function authorization(token) {
  // A header takes bytes, and the service compares those of UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  return token ? { Authorization: `Bearer ${bytes}` } : {};
}

function failure(status, text, token) {
  if (status === 401 && token === currentToken()) needsToken.set(true);
  try {
    const problem = JSON.parse(text);
    if (problem.detail) return new ApiError(status, problem);
  } catch {
    // A proxy's page, or no answer at all.
  }
  const detail = status ? `The service answered ${status}.` : "The service did not answer.";
  return new ApiError(status, { detail });
}

/**
 * Sends a request with an optional JSON body, and returns `{response, content}` or throws
 * `ApiError`. `as` says how to read the content. A GET gives up after `timeout` milliseconds.
 */
export async function send(method, url, body, options = {}) {
  const { headers, token = currentToken(), as = "json" } = options;
  const { timeout = method === "GET" && POLL_TIMEOUT } = options;
  const request = { method, headers: { ...authorization(token), ...headers } };
  if (timeout) request.signal = AbortSignal.timeout(timeout);
  if (body !== undefined) {
    request.body = JSON.stringify(body);
    request.headers["Content-Type"] = "application/json";
  }
  let response, text;
  try {
    response = await fetch(url, request);
    if ([204, 304].includes(response.status)) return { response, content: null };
    if (response.ok) return { response, content: await response[as]() };
    text = await response.text();
  } catch {
    throw failure(0);
  }
  throw failure(response.status, text, token);
}

/** Sends a request as `send` does, and returns its content. */
export const call = async (...request) => (await send(...request)).content;

const keys = new Map();

/** POSTs with an idempotency key, so that a second try after a lost answer creates nothing more. */
export async function create(url, body) {
  const request = JSON.stringify([url, body]);
  if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await call("POST", url, body, { headers: { "Idempotency-Key": keys.get(request) } });
  keys.delete(request);
  return made;
}

/** Uploads a file as a data set. It uses XMLHttpRequest, as `fetch` reports no upload progress. */
export function upload(file, onProgress) {
  return new Promise((resolve, reject) => {
    const [request, form, token] = [new XMLHttpRequest(), new FormData(), currentToken()];
    form.append("file", file);
    request.open("POST", "v1/datasets");
    Object.entries(authorization(token)).forEach((header) => request.setRequestHeader(...header));
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onloadend = () => {
      if (request.status === 201) resolve(JSON.parse(request.responseText));
      else reject(failure(request.status, request.responseText, token));
    };
    request.send(form);
  });
}

/** Saves a response as a file. A link cannot carry the token, so it goes through a blob. */
export async function download(url, name) {
  const href = URL.createObjectURL(await call("GET", url, undefined, { as: "blob", timeout: 0 }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
