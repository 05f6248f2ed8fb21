// Mouse, keys and fingers on a pane.
//
// A tool is a function of the pane and the press. It gives { move(event), end(event) }, both optional.

import { add, distance, subtract } from "./grid.js";

const CLICK_PIXELS = 4;
const placeOf = (event) => [event.clientX, event.clientY];

/** Calls `act(event)` if the pointer is lifted where it went down. */
export function onClick(press, act) {
  return { end: (event) => distance(placeOf(press), placeOf(event)) < CLICK_PIXELS && act(event) };
}

/** A straight line from the press, shown as it is drawn. `act` gets its two ends. */
export function onLine(pane, press, act, isRuler = true) {
  const start = pane.pointAt(press);
  const move = (event) => {
    pane.view.sketch = { axis: pane.plane.axis, index: pane.index, points: [start, pane.pointAt(event)], isRuler };
    pane.view.redraw();
  };
  pane.view.sketch = null;
  pane.view.redraw();
  return { move, end: (event) => distance(placeOf(press), placeOf(event)) >= CLICK_PIXELS && act(start, pane.pointAt(event)) };
}

/** A click moves the other panes there. A finger drags through the slices, and a mouse sets the window, as in PACS. */
function browse(pane, press) {
  const { view, index, plane: { axis } } = pane;
  const { level, width } = view;
  const usual = view.description.windows[0].width;
  const move = (event) => {
    const [right, down] = subtract(placeOf(event), placeOf(press));
    if (Math.hypot(right, down) < CLICK_PIXELS) return;
    if (event.pointerType !== "mouse") view.goTo(view.cursor.with(axis, index + (view.directionOf(axis) * down) / 8));
    else Object.assign(view, { level: level + (down * usual) / 400, width: Math.max(width + (right * usual) / 200, usual / 20) });
    view.redraw();
  };
  return { move, ...onClick(press, (event) => view.goTo(pane.voxelAt(event))) };
}

function pan(pane, press) {
  const held = pane.pointAt(press);
  const move = (event) => {
    pane.view.centre = add(pane.view.centre, subtract(held, pane.pointAt(event)));
    pane.view.redraw();
  };
  return { move };
}

/** Two fingers zoom and pan. `fingers` has the latest event of each. */
function pinch(pane, fingers) {
  const measure = () => {
    const [one, other] = [...fingers.values()].map(placeOf);
    return { apart: distance(one, other) || 1, clientX: (one[0] + other[0]) / 2, clientY: (one[1] + other[1]) / 2 };
  };
  let last = measure();
  const dragging = pan(pane, last);
  const move = () => {
    const now = measure();
    pane.view.zoomBy(now.apart / last.apart, pane.pointAt(last));
    dragging.move((last = now));
  };
  return { move };
}

export const TOOLS = { browse, pan, ruler: (pane, press) => onLine(pane, press, () => {}) };

/** `toolInUse()` gives the tool for a plain press. */
export function listenTo(pane, toolInUse) {
  const { element, view } = pane;
  const pointers = new Map();
  let gesture;
  const dropSketch = () => {
    gesture = view.sketch = null;
    view.redraw();
  };

  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    if (pointers.size > 1) dropSketch();
    if (pointers.size === 2) gesture = pinch(pane, pointers);
    else if (pointers.size === 1) gesture = (event.button || event.shiftKey ? pan : toolInUse())(pane, event);
  });
  element.addEventListener("pointermove", (event) => {
    if (pointers.has(event.pointerId)) pointers.set(event.pointerId, event);
    gesture?.move?.(event);
    for (const each of view.panes) each.plane.axis === pane.plane.axis && each.showValueAt(shifted(event, pane, each));
  });
  element.addEventListener("pointerup", (event) => gesture?.end?.(event));
  element.addEventListener("pointercancel", dropSketch);
  element.addEventListener("lostpointercapture", (event) => {
    pointers.delete(event.pointerId);
    gesture = null;
  });
  element.addEventListener("pointerleave", () => view.panes.forEach((each) => each.showValueAt(null)));
  element.addEventListener("contextmenu", (event) => event.preventDefault());

  let turned = 0; // a touchpad sends many small steps
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaMode ? event.deltaY * 40 : event.deltaY;
    if (event.ctrlKey) return view.zoomBy(2 ** (-pixels / 300), pane.pointAt(event));
    turned += pixels;
    if (Math.abs(turned) < 30 || gesture) return;
    view.scroll(pane.plane.axis, Math.sign(turned));
    turned = 0;
  }, { passive: false });

  element.addEventListener("keydown", (event) => {
    const all = view.grid.size[pane.plane.axis];
    const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10, Home: -all, End: all };
    const zooms = { "+": 1.25, "=": 1.25, "-": 0.8 };
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") dropSketch();
    else if (event.key in steps && !gesture) view.scroll(pane.plane.axis, steps[event.key]);
    else if (event.key in zooms) view.zoomBy(zooms[event.key]);
    else return;
    event.preventDefault();
  });
}

/** The same place in another pane of the same plane. */
function shifted({ clientX, clientY }, from, to) {
  const [one, other] = [from, to].map((pane) => pane.canvas.getBoundingClientRect());
  return { clientX: clientX + other.left - one.left, clientY: clientY + other.top - one.top };
}
