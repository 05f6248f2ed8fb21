// What every page has: forms, live updates, tabs, copying, and the message of the page before.

import { toast } from "./api.js";
import "./forms.js";
import "./live.js";

if (sessionStorage.getItem("message")) toast(...JSON.parse(sessionStorage.getItem("message")));
sessionStorage.removeItem("message");

// After signing out, Back must not bring a patient's page out of the browser's memory.
addEventListener("pageshow", (event) => event.persisted && location.reload());

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  try {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
    toast("Copied.");
  } catch {
    toast("The browser does not allow copying. Select the text instead.", "bad");
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector('input[type="search"]');
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

const tabs = [...document.querySelectorAll('[role="tab"]')];

function showTab() {
  const shown = document.getElementById(`tab-${location.hash.slice(1)}`) ?? tabs[0];
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === shown);
    tab.tabIndex = tab === shown ? 0 : -1;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== shown;
  }
}

tabs.forEach((tab, place) => {
  tab.addEventListener("click", () => location.replace(`#${tab.id.slice("tab-".length)}`));
  tab.addEventListener("keydown", ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    const next = step && tabs.at((place + step) % tabs.length);
    if (next) next.focus(), next.click();
  });
});
addEventListener("hashchange", showTab);
showTab();
