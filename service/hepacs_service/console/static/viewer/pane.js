// One plane of one phase on a canvas, with the outlines and what the pointer has drawn.

import { SLICE_AXIS, distance, dot, subtract } from "./grid.js";
import { ANALYSED_PHASE } from "./view.js";
import { NOT_SCANNED } from "./voxels.js";

const OPAQUE = 0xff000000;
const SKETCH = "#7dffb0";

export class Pane {
  #picture = document.createElement("canvas");
  #traced = {};

  constructor(view, element, planeName, phase) {
    Object.assign(this, { view, element, phase, plane: view.grid.plane(planeName) });
    this.canvas = element.querySelector("canvas");
    this.voxels = view.phases.get(phase);
    const [width, height] = [view.grid.size[this.plane.u], view.grid.size[this.plane.v]];
    Object.assign(this.#picture, { width, height });
    this.pixels = new ImageData(width, height);
    [element.querySelector(".left").textContent, element.querySelector(".top").textContent] = this.plane.sides;
  }

  get index() {
    return this.view.cursor[this.plane.axis];
  }

  get pixelsPerMm() {
    const { view, plane, canvas } = this;
    const extent = Math.max(view.extentOf(plane.u), view.extentOf(plane.v));
    return (view.zoom * Math.min(canvas.clientWidth, canvas.clientHeight)) / extent;
  }

  /** From the plane's voxels to the canvas, in CSS pixels. */
  get matrix() {
    const { view, plane, canvas, pixelsPerMm } = this;
    const onScreen = (offset) => [dot(offset, plane.right) * pixelsPerMm, dot(offset, plane.down) * pixelsPerMm];
    const [x, y] = onScreen(subtract(view.grid.pointOf([0, 0, 0].with(plane.axis, this.index)), view.centre));
    const steps = [plane.u, plane.v].flatMap((axis) => onScreen(view.grid.steps[axis]));
    return new DOMMatrix([...steps, x + canvas.clientWidth / 2, y + canvas.clientHeight / 2]);
  }

  /** The place under a pointer, as a voxel with fractions. */
  voxelAt({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const { x, y } = this.matrix.inverse().transformPoint({ x: clientX - left, y: clientY - top });
    return this.view.cursor.with(this.plane.u, x).with(this.plane.v, y);
  }

  pointAt(event) {
    return this.view.grid.pointOf(this.voxelAt(event));
  }

  showValueAt(event) {
    const { grid, description } = this.view;
    const place = event && this.voxelAt(event);
    const isInside = place && distance(place, grid.nearest(place)) < 1;
    const value = isInside ? this.voxels.valueAt(grid.nearest(place)) : null;
    const text = value === null ? "" : `${description.unit ? Math.round(value) : +value.toPrecision(4)} ${description.unit}`;
    this.element.querySelector(".probe").textContent = text;
  }

  draw() {
    const { canvas, view, plane } = this;
    this.voxels.load();
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const pen = canvas.getContext("2d", { alpha: false });
    const matrix = this.matrix;
    const isLoaded = this.#paintGrey();
    pen.resetTransform();
    pen.clearRect(0, 0, width, height);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.save();
    pen.transform(matrix.a, matrix.b, matrix.c, matrix.d, matrix.e, matrix.f);
    pen.drawImage(this.#picture, -0.5, -0.5);
    pen.restore();
    Object.assign(pen, { font: "600 13px system-ui, sans-serif", textAlign: "center", lineJoin: "round" });
    const locate = (voxel) => matrix.transformPoint({ x: voxel[plane.u], y: voxel[plane.v] });
    if (view.outlines && view.opacity) this.#drawOutlines(pen, matrix);
    if (view.panes.length > 1) drawCrosshair(pen, locate(view.cursor));
    const { sketch } = view;
    if (sketch?.axis === plane.axis && sketch.index === this.index) {
      drawSketch(pen, sketch, sketch.points.map((point) => locate(view.grid.voxelOf(point))), this.pixelsPerMm);
    }
    this.#describe(isLoaded);
  }

  /** Gives whether all of the plane's voxels are here. */
  #paintGrey() {
    const { grid, level, width } = this.view;
    const pixels = new Uint32Array(this.pixels.data.buffer);
    let isLoaded = true;
    grid.eachRun(this.plane, this.index, (index, from, stride, count, at) => {
      const slice = this.voxels.slices[index];
      isLoaded &&= Boolean(slice);
      if (!slice) return pixels.fill(OPAQUE, at, at + count);
      const { values } = slice;
      const gain = (255 * slice.factor) / width;
      const offset = 128 - (255 * level) / width;
      for (const end = at + count; at < end; at++, from += stride) {
        const grey = values[from] === NOT_SCANNED ? 0 : values[from] * gain + offset;
        pixels[at] = OPAQUE | (0x010101 * (grey < 0 ? 0 : grey > 255 ? 255 : grey | 0));
      }
    });
    this.#picture.getContext("2d").putImageData(this.pixels, 0, 0);
    return isLoaded;
  }

  #drawOutlines(pen, { a, b, c, d, e, f }) {
    const { outlines, opacity } = this.view;
    if (this.#traced.outlines !== outlines || this.#traced.index !== this.index) {
      this.#traced = { outlines, index: this.index, contours: outlines.contours(this.plane, this.index) };
    }
    pen.save();
    pen.globalAlpha = opacity;
    for (const [number, ends] of [...this.#traced.contours].sort(([one], [other]) => one - other)) {
      let top = { y: Infinity };
      pen.beginPath();
      for (let at = 0; at < ends.length; at += 2) {
        const [x, y] = [a * ends[at] + c * ends[at + 1] + e, b * ends[at] + d * ends[at + 1] + f];
        if (at % 4) pen.lineTo(x, y);
        else pen.moveTo(x, y);
        if (y < top.y) top = { x, y };
      }
      Object.assign(pen, { strokeStyle: outlines.colourOf(number), lineWidth: number ? 2 : 1.25 });
      pen.stroke();
      if (number) write(pen, `${number}${outlines.doubtful.has(number) ? "?" : ""}`, top, outlines.colourOf(number));
    }
    pen.restore();
  }

  #describe(isLoaded) {
    const { view, plane, phase, element, voxels } = this;
    const isOwn = phase === ANALYSED_PHASE;
    const phaseName = view.phases.size > 1 && (isOwn ? phase : `${phase}, registered`);
    const position = `${isOwn || plane.axis !== SLICE_AXIS ? "" : "at arterial "}${view.positionOn(plane.axis)}`;
    const text = [phaseName, plane.title, position, !isLoaded && (voxels.problem ?? "loading…")].filter(Boolean).join(" · ");
    if (element.ariaLabel !== text) element.ariaLabel = element.querySelector(".corner").textContent = text;
    element.dataset.loaded = isLoaded;
  }
}

function write(pen, text, { x, y }, colour) {
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 3, fillStyle: colour });
  pen.strokeText(text, x, y - 7);
  pen.fillText(text, x, y - 7);
}

function drawCrosshair(pen, { x, y }) {
  Object.assign(pen, { strokeStyle: "#fffb", lineWidth: 1 });
  pen.beginPath();
  for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    pen.moveTo(x + 7 * right, y + 7 * down);
    pen.lineTo(x + 18 * right, y + 18 * down);
  }
  pen.stroke();
}

function drawSketch(pen, { points, radius, isRuler }, places, pixelsPerMm) {
  pen.save();
  Object.assign(pen, { strokeStyle: SKETCH, lineCap: "round", lineWidth: radius ? 2 * radius * pixelsPerMm : 1.5 });
  if (radius) pen.globalAlpha = 0.45;
  pen.beginPath();
  for (const { x, y } of [places[0], ...places]) pen.lineTo(x, y);
  pen.stroke();
  if (isRuler) write(pen, `${distance(points[0], points.at(-1)).toFixed(1)} mm`, places.at(-1), SKETCH);
  pen.restore();
}
