// What is typed and not yet saved is not lost.
//
//   data-unsaved   on a form: the browser asks before the page is left with entries in it
//   data-draft     on such a form, with an id: its entries are put back when this tab returns to the page,
//                  so nothing is asked within the console. Its value is the version that lesions are numbered by

const user = document.querySelector('meta[name="user"]')?.content;
const keyOf = (form) => `draft ${user} ${location.pathname} ${form.id}`;
const isTicked = (control) => control.matches("[type=checkbox], [type=radio]");
let mayLeave = false;

function nameOf(control) {
  if (control.matches("select.unit")) return `${control.previousElementSibling.name} unit`;
  if (control.dataset.withdraws) return `${control.dataset.withdraws} withdrawn`;
  return control.type === "radio" ? `${control.name} ${control.value}` : control.name;
}

export function isChanged(control) {
  if (isTicked(control)) return control.checked !== control.defaultChecked;
  if (!control.options) return control.value !== control.defaultValue;
  return control.selectedIndex !== Math.max([...control.options].findIndex((each) => each.defaultSelected), 0);
}

const controlsOf = (form) => [...form.querySelectorAll("input:not([type=hidden], [type=file]), select")];

function store(form) {
  const entries = controlsOf(form).filter(isChanged);
  const values = entries.map((control) => [nameOf(control), isTicked(control) ? control.checked : control.value]);
  form.toggleAttribute("data-edited", entries.length > 0);
  if (!("draft" in form.dataset)) return;
  if (!entries.length) sessionStorage.removeItem(keyOf(form));
  else sessionStorage.setItem(keyOf(form), JSON.stringify({ version: form.dataset.draft, values }));
}

function restore(form) {
  const draft = JSON.parse(sessionStorage.getItem(keyOf(form)));
  if (!draft) return;
  const values = new Map(draft.values);
  for (const control of controlsOf(form)) {
    const name = nameOf(control);
    const isOutdated = draft.version !== form.dataset.draft && name.includes("lesion") && !name.startsWith("values.");
    if (values.has(name) && !isOutdated) {
      control[isTicked(control) ? "checked" : "value"] = values.get(name);
      control.closest("details")?.setAttribute("open", "");
    }
  }
  store(form);
  if (!("edited" in form.dataset)) return;
  const notice = Object.assign(document.createElement("p"), { className: "notice warn pair" });
  const discard = Object.assign(document.createElement("button"), { type: "button", className: "small" });
  discard.textContent = "Discard them";
  discard.onclick = () => (form.reset(), store(form), notice.remove());
  notice.append("Your earlier entries are back in this form. They are not saved yet.", discard);
  form.prepend(notice);
}

/** The form's entries are saved. */
export function forget(form) {
  delete form.dataset.edited;
  sessionStorage.removeItem(keyOf(form));
}

/** The console itself is about to load another page. */
export function leave() {
  mayLeave = true;
}

document.querySelectorAll("form[data-draft]").forEach(restore);
document.addEventListener("input", ({ target: { form } }) => form?.matches("[data-unsaved]") && store(form));
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='/']:not([target], [download])");
  mayLeave = Boolean(link) && !document.querySelector("[data-unsaved][data-edited]:not([data-draft])");
});
addEventListener("beforeunload", (event) => {
  if (!mayLeave && document.querySelector("[data-unsaved][data-edited]")) event.preventDefault();
});
