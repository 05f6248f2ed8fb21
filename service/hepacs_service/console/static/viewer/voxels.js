// The values of one phase. The slice in view comes first, and then the others, outwards from it.

import { Refusal, request } from "../api.js";

export const NOT_SCANNED = -32768;
const BATCH = 6;
const MOST_BYTES = 320e6; // Of a longer scan, the slices nearest to the one in view are held.

export class PhaseVoxels {
  /** By index: { values, factor }. */
  slices = [];
  #isLoading = false;

  constructor(view, phase) {
    Object.assign(this, { view, phase });
  }

  valueAt([column, row, index]) {
    const slice = this.slices[index];
    const stored = slice?.values[row * this.view.grid.size[0] + column] ?? NOT_SCANNED;
    return stored === NOT_SCANNED ? null : stored * slice.factor;
  }

  /** Loads what is missing, for as long as a pane shows this phase. */
  async load() {
    if (this.#isLoading || this.problem) return;
    this.#isLoading = true;
    try {
      for (let batch; this.view.shows(this.phase) && (batch = this.#nextBatch()); ) {
        await this.#fetch(...batch);
        this.view.redraw();
      }
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.problem = error.message;
      this.view.redraw();
    } finally {
      this.#isLoading = false;
    }
  }

  #nextBatch() {
    const [columns, rows, count] = this.view.grid.size;
    const here = this.view.cursor[2];
    const room = Math.max(Math.floor(MOST_BYTES / (2 * columns * rows)), BATCH);
    const byDistance = [...Array(count).keys()].sort((a, b) => Math.abs(a - here) - Math.abs(b - here));
    for (const index of byDistance.splice(room)) delete this.slices[index];
    const missing = new Set(byDistance.filter((index) => !this.slices[index]));
    const [nearest] = missing;
    if (nearest === undefined) return null;
    let [last, step] = [nearest, Math.sign(nearest - here)];
    while (step && missing.has(last + step) && Math.abs(last - nearest) + 1 < BATCH) last += step;
    return [Math.min(nearest, last), Math.abs(last - nearest) + 1];
  }

  async #fetch(start, count) {
    const query = new URLSearchParams({ phase: this.phase, start, count });
    const content = await request(`GET ${this.view.path}/voxels?${query}`).then((answer) => answer.arrayBuffer());
    const area = this.view.grid.size[0] * this.view.grid.size[1];
    new Float32Array(content, 0, count).forEach((factor, place) => {
      this.slices[start + place] = { factor, values: new Int16Array(content, 4 * count + 2 * area * place, area) };
    });
  }
}
