// Calling the JSON API, and telling the user how it went.

const csrfToken = document.querySelector('meta[name="csrf-token"]')?.content;

export class Refusal extends Error {
  constructor(detail, fields = {}, status = 0) {
    super(detail);
    Object.assign(this, { fields, status });
  }
}

export function toLogin() {
  location.replace(`/login?next=${encodeURIComponent(location.pathname)}`);
}

/** `call` is a method and a path, such as "POST /api/v1/users". A body is an object or a file. */
export async function api(call, body, headers = {}) {
  const [method, path] = call.split(" ");
  if (csrfToken) headers["X-CSRF-Token"] = csrfToken;
  if (body && !(body instanceof Blob)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Refusal("The service does not answer. Check whether this was done before you try again.");
  });
  if (response.status === 401 && csrfToken) toLogin();
  const answer = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  if (!response.ok) throw new Refusal(answer.detail, answer.fields, response.status);
  return answer;
}

let toastTimer;

export function toast(text, tone = "") {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: text, className: tone });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), tone ? 12000 : 5000);
}

/** Load `path`, or this page again, and show `message` there. */
export function goOn(message, path) {
  if (message) sessionStorage.setItem("message", message);
  if (path) history.replaceState(null, "", path);
  location.reload();
}
