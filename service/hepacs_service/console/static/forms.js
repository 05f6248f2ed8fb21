// A form with data-api="METHOD /path" is sent to the API as JSON, and stays as typed if that is refused.
//
//   name="a.b"          nests; an empty control, or a radio button left as it was, is not sent
//   data-json           on a control, sends its value as the JSON that it is
//   data-confirm="..."  asks first
//   data-unsaved="..."  is what other actions ask first while this one has been edited; see also drafts.js
//   data-changes-only   sends only what was changed, so a stale page undoes nobody's work
//   data-then="/path"   is where to go afterwards; by default the page is loaded again
//   data-answer         inside the form, shows the answer's `detail` in place instead
//   data-html           inside the form, shows the answer's `html` in place instead
//   data-api            on a button, makes another call with the same fields

import { Refusal, api, goOn, toast } from "./api.js";
import { forget, isChanged } from "./drafts.js";

const ENDS_IN_UNIT = /(\p{L}|%|m[23²³])[.\])\s]*$/u;

export function fieldsOf(form) {
  const body = {};
  const put = (name, value) => {
    const [outer, inner] = name.split(".");
    if (inner) (body[outer] ??= {})[inner] = value;
    else body[outer] = value;
  };
  for (const control of form.elements) {
    const { name, type, value } = control;
    if ("changesOnly" in form.dataset && !isChanged(control)) continue;
    if (control.dataset.withdraws && control.checked) {
      if (!form.elements[control.dataset.withdraws].value) put(control.dataset.withdraws, null);
    } else if (name && type === "checkbox") put(name, control.checked);
    else if (name && type === "radio") {
      if (control.checked && !control.defaultChecked) put(name, value);
    } else if (value && "json" in control.dataset) put(name, JSON.parse(value));
    else if (name && value !== "") {
      // A unit that was typed counts before the one in the list.
      const unit = control.nextElementSibling;
      const isBare = unit?.matches("select.unit") && /\p{Nd}/u.test(value) && !ENDS_IN_UNIT.test(value);
      put(name, isBare ? `${value.trim()} ${unit.value}` : value);
    }
  }
  return body;
}

function clearFaults(form) {
  for (const fault of form.querySelectorAll("[data-fault]")) fault.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

function fault(className, textContent) {
  const element = Object.assign(document.createElement("p"), { className, textContent });
  element.dataset.fault = "";
  return element;
}

function showFaults(form, refusal) {
  const said = [refusal.message];
  for (const [name, cause] of Object.entries(refusal.fields)) {
    const quoted = CSS.escape(name);
    const control =
      form.querySelector(`[name="${quoted}"]:checked`) ??
      form.querySelector(`[name="${quoted}"], [data-field="${quoted}"]`);
    const field = control?.closest(".field");
    if (!field) {
      said.push(`${name}: ${cause}`);
      continue;
    }
    const message = Object.assign(fault("fault", cause), { id: `fault-${name}` });
    field.append(message);
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", message.id);
    control.closest("details")?.setAttribute("open", "");
  }
  const actions = [...form.querySelectorAll(".actions")].pop();
  if (actions) actions.prepend(Object.assign(fault("notice bad", said.join(" ")), { role: "alert" }));
  else toast(said.join(" "), "bad");
  form.querySelector("[aria-invalid]")?.focus();
}

/** Do `work` unless the form is busy already, and mark what it refuses. */
export async function attempt(form, work) {
  if (form.getAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  clearFaults(form);
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    showFaults(form, error);
  } finally {
    form.removeAttribute("aria-busy");
  }
}

export function watchDrops(zone, onDrop) {
  for (const kind of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", kind === "dragover");
    });
  }
  // A file that misses the zone would take the page's place.
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    onDrop(event.dataTransfer);
  });
}

function ask(id, texts) {
  const dialog = document.getElementById(id);
  for (const [selector, text] of Object.entries(texts)) dialog.querySelector(selector).textContent = text;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function send(form, button) {
  const otherCall = button?.dataset.api;
  const unsaved = "draft" in form.dataset ? [] : [...document.querySelectorAll("[data-unsaved][data-edited]")];
  const question = [...unsaved.map((other) => other.dataset.unsaved), form.dataset.confirm ?? ""].join(" ").trim();
  if (question && !otherCall) {
    const texts = { p: question, ".primary": button.firstChild.textContent };
    if (!(await ask("confirm", texts))) return;
  }
  const answer = await api(otherCall ?? form.dataset.api, fieldsOf(form));
  const output = form.querySelector("[data-answer]");
  if (output) {
    Object.assign(output, { textContent: answer.detail, className: answer.answered ? "good" : "bad" });
  } else if (answer.html) {
    const place = form.querySelector("[data-html]");
    place.innerHTML = answer.html; // from the server's templates, which escape all text
    place.scrollIntoView({ block: "nearest" });
  } else if (answer.secret) {
    await ask("secret", { p: answer.detail, pre: answer.secret });
    goOn();
  } else {
    forget(form);
    if ("signsOut" in form.dataset) sessionStorage.clear();
    goOn(answer.detail, form.dataset.then);
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  attempt(form, () => send(form, event.submitter));
});

document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.dataset.api) return;
  if (!("unsaved" in form.dataset)) form.dataset.edited = "";
  form.querySelector("[data-html]")?.replaceChildren(); // it showed the effect of other values
});
