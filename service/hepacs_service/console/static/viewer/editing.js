// Correcting the outlines. The edits are a list in the Review form, and the service applies them to the version shown.

import { Refusal, api } from "../api.js";
import { onClick, onLine } from "./gestures.js";
import { SLICE_AXIS, distance } from "./grid.js";
import { Outlines } from "./outlines.js";

const rounded = (point) => point.map((each) => Number(each.toFixed(2)));

class History {
  edits = [];
  #undone = [];
  #queue = Promise.resolve();
  #waiting = 0;

  /** `report(problem)` is called whenever there is something new to show. */
  constructor(view, field, report) {
    Object.assign(this, { view, field, report, stored: view.outlines });
  }

  get isBusy() {
    return this.#waiting > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  add(edit) {
    this.#inTurn(() => [[...this.edits, edit], []]);
  }

  undo() {
    this.#inTurn(() => [this.edits.slice(0, -1), [...this.edits.slice(-1), ...this.#undone]]);
  }

  redo() {
    this.#inTurn(() => [[...this.edits, ...this.#undone.slice(0, 1)], this.#undone.slice(1)]);
  }

  replace(edits) {
    this.#inTurn(() => [edits, []]);
  }

  /** The form only ever holds edits whose outlines are on the screen. */
  #inTurn(next) {
    const { view, field, stored } = this;
    const { sketch } = view;
    this.#waiting++;
    this.report("");
    this.#queue = this.#queue.then(async () => {
      const [edits, undone] = next();
      let problem = "";
      try {
        const answer = edits.length && (await api(`POST ${view.path}/outlines`, { edits }));
        view.outlines = answer ? new Outlines(view.grid, answer, stored) : stored;
        [this.edits, this.#undone] = [edits, undone];
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        problem = Object.values(error.fields).join(" ") || error.message;
      }
      field.value = this.edits.length ? JSON.stringify(this.edits) : "";
      field.dispatchEvent(new Event("input", { bubbles: true }));
      if (view.sketch === sketch) view.sketch = null;
      this.#waiting--;
      this.report(problem);
      view.redraw();
    });
  }
}

function toolsFor(history, controls, say) {
  const { view } = history;
  const click = (tool) => (pane, press) =>
    onClick(press, (event) => history.add({ tool, point: rounded(pane.pointAt(event)), phase: pane.phase }));

  const stroke = (tool) => (pane, press) => {
    const radius = controls.radius.valueAsNumber;
    const points = [];
    const move = (event) => {
      const point = rounded(pane.pointAt(event));
      if (!points.length || distance(point, points.at(-1)) > Math.max(radius / 3, 1)) points.push(point);
      view.redraw();
    };
    view.sketch = { axis: pane.plane.axis, index: pane.index, points, radius };
    move(press);
    const axis = controls.depth.value === "ball" ? null : SLICE_AXIS - pane.plane.axis;
    return { move, end: () => history.add({ tool, points, radius_mm: radius, structure: controls.structure.value, axis }) };
  };

  let first; // Two clicks, as the lesions may lie on different slices.
  const join = (pane, press) =>
    onClick(press, (event) => {
      const number = view.outlines.lesionAt(view.grid.nearest(pane.voxelAt(event)));
      if (!number) return say("Click inside a lesion.");
      if (first?.outlines === view.outlines) {
        history.add({ tool: "join", lesions: [first.number, number] });
        first = null;
      } else {
        first = { number, outlines: view.outlines };
        say(`Now click the lesion to join to lesion ${number}.`);
      }
    });

  const line = (tool, more) => (pane, press) =>
    onLine(pane, press, (start, end) => history.add({ tool, start: rounded(start), end: rounded(end), ...more(pane) }), tool === "diameter");

  return {
    diameter: line("diameter", ({ phase }) => ({ phase })),
    split: line("split", ({ plane }) => ({ towards: plane.normal })),
    include: click("include"),
    exclude: click("exclude"),
    brush: stroke("brush"),
    erase: stroke("erase"),
    join,
  };
}

/** Gives the tools. */
export function startEditing(viewer, view, controls) {
  const form = document.getElementById("changes");
  const field = form.elements.lesion_edits;
  const note = viewer.querySelector(".note");
  const say = (text, className = "") => Object.assign(note, { textContent: text, className: `note ${className}` });
  const history = new History(view, field, (problem) => {
    const { edits, isBusy, canRedo } = history;
    const doubtful = [...view.outlines.doubtful];
    const left = doubtful.length ? ` Confirm or reject lesion${doubtful.length > 1 ? "s" : ""} ${doubtful.join(", ")} too.` : "";
    if (problem) say(problem, "bad");
    else say(isBusy ? "Outlining…" : edits.length ? `${edits.length} change${edits.length > 1 ? "s" : ""}, not saved.${left}` : "");
    controls.undo.disabled = !edits.length;
    controls.redo.disabled = !canRedo;
    viewer.toggleAttribute("data-corrected", edits.length > 0);
    // Nothing is saved while the screen lags behind the edits.
    for (const button of form.elements) if (button.type === "submit") button.disabled = isBusy;
  });

  controls.undo.addEventListener("click", () => history.undo());
  controls.redo.addEventListener("click", () => history.redo());
  viewer.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
    event.preventDefault();
    history[event.shiftKey ? "redo" : "undo"]();
  });
  viewer.addEventListener("click", ({ target }) => {
    const { verdict } = target.dataset;
    if (verdict) history.add({ tool: verdict, lesion: Number(target.closest("[data-number]").dataset.number) });
    if (target.form === form) location.replace("#review"); // where the preview or a refusal will show
  });
  view.addEventListener("draw", () => (controls.radiusValue.value = `${2 * controls.radius.value} mm`));
  form.addEventListener("reset", () => history.replace([]));
  if (field.value) history.replace(JSON.parse(field.value));
  return toolsFor(history, controls, say);
}
