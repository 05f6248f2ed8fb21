// Calling the JSON API, and telling the user how it went.

import { leave } from "./drafts.js";

const NO_ANSWER = "The service does not answer. Check whether this was done before you try again.";
const csrfToken = document.querySelector('meta[name="csrf-token"]')?.content;

export class Refusal extends Error {
  constructor(detail, fields = {}, status = 0) {
    super(detail);
    Object.assign(this, { fields, status });
  }
}

export function toLogin() {
  leave();
  location.replace(`/login?next=${encodeURIComponent(location.pathname)}`);
}

const jsonOf = (response) => response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));

/** `call` is a method and a path, such as "POST /api/v1/users". Gives the answer's JSON, or throws a Refusal. */
export const api = (call, body, headers) => request(call, body, headers).then(jsonOf);

/** The same for an answer of any type. Gives the response. */
export async function request(call, body, headers = {}) {
  const [method, path] = call.split(" ");
  if (csrfToken) headers["X-CSRF-Token"] = csrfToken;
  if (body) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Refusal(NO_ANSWER);
  });
  if (response.status === 401 && csrfToken) toLogin();
  if (response.ok) return response;
  const { detail, fields } = await jsonOf(response);
  throw new Refusal(detail, fields, response.status);
}

/** Add a file to an upload. `onProgress` gets the number of bytes sent since its last call, which fetch cannot tell. */
export function sendFile(upload, file, onProgress = () => {}, signal = undefined) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    const abort = () => request.abort();
    let sent = 0;
    request.open("POST", `/api/v1/uploads/${upload}/files`);
    request.setRequestHeader("X-CSRF-Token", csrfToken);
    request.setRequestHeader("X-File-Name", encodeURIComponent((file.webkitRelativePath || file.name).slice(-200).toWellFormed()));
    request.upload.onprogress = ({ loaded }) => (onProgress(loaded - sent), (sent = loaded));
    request.onloadend = () => {
      signal?.removeEventListener("abort", abort);
      if (request.status === 401) toLogin();
      if (request.status === 200) resolve();
      else reject(new Refusal(request.response?.detail ?? NO_ANSWER, {}, request.status));
    };
    signal?.addEventListener("abort", abort);
    request.send(file);
  });
}

let toastTimer;

export function toast(text, tone = "") {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: text, className: tone });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), tone ? 12000 : 5000);
}

/** Load `path`, or this page again, and show `message` there. */
export function goOn(message, path, tone = "") {
  if (message) sessionStorage.setItem("message", JSON.stringify([message, tone]));
  leave();
  if (path) history.replaceState(null, "", path);
  location.reload();
}
