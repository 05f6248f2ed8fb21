// What all panes share, which is what links them: the place in the scan, the zoom, the window and the outlines.

import { Grid, SLICE_AXIS, add, clamp, distance, middle, scaled, subtract } from "./grid.js";
import { PhaseVoxels } from "./voxels.js";

export const ANALYSED_PHASE = "arterial";
const MOST_ZOOM = 16;

/** Its event "draw" comes once a frame after any change. */
export class View extends EventTarget {
  panes = [];
  outlines = null;
  /** What the pointer has drawn: { axis, index, points } with a `radius` for a brush, and `isRuler` to show its length. */
  sketch = null;
  #frame = 0;

  constructor(path, description) {
    super();
    Object.assign(this, { path, description, grid: new Grid(description) });
    this.phases = new Map(description.phases.map((phase) => [phase, new PhaseVoxels(this, phase)]));
    this.cursor = this.grid.nearest([this.grid.size[0] / 2, this.grid.size[1] / 2, description.widest]);
    this.fit();
  }

  shows(phase) {
    return this.panes.some((pane) => pane.phase === phase);
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      for (const pane of this.panes) pane.draw();
      this.dispatchEvent(new Event("draw"));
    });
  }

  /** Slices are counted as PACS numbers them, so that the wheel turns the same way in both. */
  directionOf(axis) {
    const { numbers } = this.description;
    return axis === SLICE_AXIS && numbers[0] > numbers.at(-1) ? -1 : 1;
  }

  positionOn(axis) {
    const { numbers, numbered_by: kind } = this.description;
    const index = this.cursor[axis];
    return axis === SLICE_AXIS ? `${kind} ${numbers[index]}` : `${index + 1} / ${this.grid.size[axis]}`;
  }

  goTo(voxel) {
    this.cursor = this.grid.nearest(voxel);
    this.redraw();
  }

  scroll(axis, steps) {
    this.goTo(this.cursor.with(axis, this.cursor[axis] + steps * this.directionOf(axis)));
  }

  showLesion({ long_axis: line }) {
    this.goTo([...middle(line.start, line.end), line.slice_index]);
    if (this.zoom > 1) this.centre = this.grid.pointOf(this.cursor);
  }

  fit() {
    this.zoom = 1;
    this.centre = this.grid.pointOf(this.grid.size.map((count) => (count - 1) / 2));
    this.redraw();
  }

  /** The length of the scan along one of its axes. */
  extentOf(axis) {
    return distance(this.grid.steps[axis], [0, 0, 0]) * this.grid.size[axis];
  }

  /** `fixed` stays where it is on the screen. */
  zoomBy(factor, fixed = this.grid.pointOf(this.cursor)) {
    const zoom = clamp(this.zoom * factor, 0.5, MOST_ZOOM);
    this.centre = add(fixed, scaled(subtract(this.centre, fixed), this.zoom / zoom));
    this.zoom = zoom;
    this.redraw();
  }
}
