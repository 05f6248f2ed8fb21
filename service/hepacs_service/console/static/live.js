// Keeps a page current by fetching it again.
//
//   data-live     on an element with an id: it is replaced when the server's has changed
//   #stale        is shown when its data-state has changed; with data-reload the page is loaded again
//                 instead, unless somebody is typing in it
//   data-filter   on a form: its fields become the page's query as they are typed

import { api, toLogin } from "./api.js";

const BACKGROUND = { "X-Background": "1" }; // does not count as use of the session
const regions = () => [...document.querySelectorAll("[data-live]")];
const served = new Map(regions().map((region) => [region.id, region.outerHTML]));
const stale = document.getElementById("stale");
let latest = 0;

function replace(region, fresh) {
  const key = (element) => element.getAttribute("href") ?? element.form?.outerHTML;
  const focused = region.contains(document.activeElement) && key(document.activeElement);
  served.set(region.id, fresh.outerHTML);
  region.replaceWith(fresh);
  const same = focused && [...fresh.querySelectorAll("a, button")].find((each) => key(each) === focused);
  if (same) same.focus({ preventScroll: true });
}

function isInUse(region) {
  const selection = getSelection();
  return region.querySelector("[aria-busy]") || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

async function refresh(headers) {
  const turn = ++latest;
  const response = await fetch(location.href, { headers }).catch(() => null);
  if (response?.redirected) return toLogin();
  if (response?.status === 403 || response?.status === 404) return location.reload();
  const text = response?.ok && (await response.text());
  document.getElementById("offline").hidden = Boolean(response) && response.status < 500;
  if (!text || turn !== latest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    region.classList.toggle("gone", !fresh);
    if (fresh && fresh.outerHTML !== served.get(region.id) && !isInUse(region)) replace(region, fresh);
  }
  if (stale && stale.dataset.state !== page.getElementById("stale").dataset.state) {
    const typing = document.querySelector("[data-edited], [aria-busy], dialog[open]");
    if ("reload" in stale.dataset && !typing) location.reload();
    else stale.hidden = false;
  }
}

async function follow() {
  const isLive = stale || served.size;
  const eager = document.querySelector(".working") ? 1 : 3;
  const seconds = isLive && !document.hidden ? (regions()[0]?.dataset.seconds ?? eager) : 30;
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  // A page with nothing to update still has to leave the screen when its session ends.
  await (isLive ? refresh(BACKGROUND) : api("GET /api/v1/session", null, { ...BACKGROUND })).catch(() => {});
  follow();
}

for (const form of document.querySelectorAll("[data-filter]")) {
  let timer;
  const apply = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!form.checkValidity()) return;
      const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
      history.replaceState(null, "", `${location.pathname}?${query}`);
      refresh({});
    }, 200);
  };
  form.addEventListener("input", apply);
  form.addEventListener("submit", apply);
}

if (document.body.matches(".with-menu")) follow();
