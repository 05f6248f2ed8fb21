// The viewer of the case page: its layouts and controls.

import { Refusal, api } from "../api.js";
import { startEditing } from "./editing.js";
import { TOOLS, listenTo } from "./gestures.js";
import { Outlines } from "./outlines.js";
import { Pane } from "./pane.js";
import { startPlanning } from "./planning.js";
import { ANALYSED_PHASE, View } from "./view.js";

const viewer = document.querySelector(".viewer");
const part = (selector) => viewer.querySelector(selector);
const controls = part("form").elements;
const tools = { ...TOOLS };
let planning;

function arrange(view) {
  const [layout, phase] = [controls.layout.value, controls.phase.value];
  const layouts = {
    planes: ["axial", "coronal", "sagittal"].map((plane) => [plane, phase]),
    phases: [...view.phases.keys()].map((each) => [viewer.dataset.plane ?? "axial", each]),
    "3d": [],
  };
  if (layout === "3d") planning ??= startPlanning(viewer, view.path, controls);
  if (!(layout in layouts)) viewer.dataset.plane = layout;
  viewer.dataset.layout = layout;
  controls.phase.hidden = view.phases.size < 2 || ["phases", "3d"].includes(layout);
  view.panes = (layouts[layout] ?? [[layout, phase]]).map(([plane, shown]) => {
    const pane = new Pane(view, part(".pane-parts").content.firstElementChild.cloneNode(true), plane, shown);
    pane.voxels.problem = null; // Choosing a layout tries again.
    listenTo(pane, () => tools[controls.tool.value]);
    return pane;
  });
  part(".panes").replaceChildren(...view.panes.map((pane) => pane.element));
  view.redraw();
}

function connectWindow(view) {
  const { preset, level, width, opacity } = controls;
  const { windows } = view.description;
  const [usual] = windows;
  Object.assign(level, { min: usual.level - 1.5 * usual.width, max: usual.level + 1.5 * usual.width });
  Object.assign(width, { min: usual.width / 20, max: Math.max(3 * usual.width, ...windows.map((each) => each.width)) });
  preset.append(...windows.map((each) => new Option(each.name)));
  const usePreset = () => ({ level: view.level, width: view.width } = windows[preset.selectedIndex]);
  preset.addEventListener("input", usePreset);
  usePreset();
  view.opacity = opacity.valueAsNumber;
  for (const slider of [level, width, opacity]) {
    slider.addEventListener("input", () => (view[slider.name] = slider.valueAsNumber));
  }
  part(".screen").addEventListener("keydown", ({ key, ctrlKey }) => {
    if (key.toLowerCase() !== "o" || ctrlKey) return;
    view.opacity = view.opacity ? 0 : Number(opacity.defaultValue);
    view.redraw();
  });
  view.addEventListener("draw", () => {
    for (const slider of [level, width, opacity]) slider.value = view[slider.name];
    for (const name of ["level", "width"]) controls[`${name}Value`].value = view[name].toFixed(usual.width < 20 ? 2 : 0);
  });
}

function connectPosition(view) {
  const { slice, position, zoomIn, zoomOut, fit } = controls;
  const place = (axis) => (view.directionOf(axis) > 0 ? view.cursor[axis] : view.grid.size[axis] - 1 - view.cursor[axis]);
  slice.addEventListener("input", () => {
    const { axis } = view.panes[0].plane;
    view.scroll(axis, slice.valueAsNumber - place(axis));
  });
  view.addEventListener("draw", () => {
    const axis = view.panes[0]?.plane.axis;
    if (axis === undefined) return;
    slice.max = view.grid.size[axis] - 1;
    slice.value = place(axis);
    position.value = slice.ariaValueText = view.positionOn(axis);
  });
  zoomIn.addEventListener("click", () => view.zoomBy(1.5));
  zoomOut.addEventListener("click", () => view.zoomBy(1 / 1.5));
  fit.addEventListener("click", () => view.fit());
}

function connectLesions(view) {
  let listed;
  view.addEventListener("draw", () => {
    if (listed === view.outlines) return;
    listed = view.outlines;
    part(".jumps").replaceChildren(...listed.lesions.map(lesionRow));
  });
  document.addEventListener("click", ({ target }) => {
    const lesion = view.outlines?.lesions.find((each) => each.number === Number(target.dataset.lesion));
    if (!lesion) return;
    if (!view.panes.length) part('[value="axial"]').click();
    view.showLesion(lesion);
    part(".screen").scrollIntoView({ block: "nearest" });
  });
}

function lesionRow({ number, doubtful, provenance, long_axis_mm: length, volume_ml: volume }) {
  const row = part(".lesion-parts").content.firstElementChild.cloneNode(true);
  const jump = row.querySelector(".jump");
  row.dataset.number = jump.dataset.lesion = number;
  jump.textContent = `${number}${doubtful ? "?" : ""}`;
  jump.ariaLabel = `Show lesion ${number}`;
  jump.classList.toggle("doubtful", doubtful);
  for (const button of row.querySelectorAll("[data-verdict]")) button.ariaLabel = `${button.textContent} lesion ${number}`;
  const origin = doubtful ? "doubtful" : provenance;
  row.querySelector("span").textContent = [`${length.toFixed(0)} mm`, `${volume.toFixed(volume < 10 ? 1 : 0)} mL`, origin].filter(Boolean).join(" · ");
  return row;
}

async function start() {
  const { result: path, start: first } = viewer.dataset;
  const view = new View(path, await api(`GET ${path}/volume`));
  if (first) view.goTo(view.cursor.with(2, Number(first)));
  controls.phase.append(...[...view.phases.keys()].map((phase) => new Option(phase)));
  controls.phase.value = ANALYSED_PHASE;
  connectWindow(view);
  connectPosition(view);
  arrange(view);
  view.phases.get(ANALYSED_PHASE).load();
  viewer.addEventListener("input", ({ target }) => {
    if (["layout", "phase"].includes(target.name)) arrange(view);
    if (target.name === "tool") [viewer.dataset.tool, part(".hint").textContent] = [target.value, target.dataset.hint];
    view.redraw();
  });
  new ResizeObserver(() => {
    viewer.style.setProperty("--height", `${viewer.offsetHeight}px`);
    view.redraw();
  }).observe(viewer);

  view.outlines = new Outlines(view.grid, await api(`GET ${path}/outlines`));
  connectLesions(view);
  const index = view.outlines.lesions.find((each) => each.is_index) ?? view.outlines.lesions[0];
  if (index) view.showLesion(index);
  if (controls.undo) Object.assign(tools, startEditing(viewer, view, controls));
  part(".message").hidden = true;
  part("fieldset").disabled = false;
  view.redraw();
}

start().catch((error) => {
  if (!(error instanceof Refusal)) throw error;
  part(".message").textContent = error.message;
});
