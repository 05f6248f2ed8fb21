// Meshes on a canvas, with WebGL2. A drag turns them, the wheel zooms, and a click finds the nearest.

import { onClick } from "./gestures.js";
import { clamp, cross, dot, subtract } from "./grid.js";

const VERTEX_SHADER = `#version 300 es
layout(location = 0) in vec3 point;
layout(location = 1) in vec3 normal;
uniform mat3 turn;
uniform vec3 centre, scale;
out vec3 facing;
void main() {
  facing = normal * turn;
  gl_Position = vec4((point - centre) * turn * scale, 1);
}`;

// A translucent surface is denser where it is seen edge-on, which shows its shape.
const FRAGMENT_SHADER = `#version 300 es
precision mediump float;
in vec3 facing;
uniform vec4 colour;
out vec4 pixel;
void main() {
  vec3 normal = normalize(facing);
  float light = 0.35 + 0.7 * abs(dot(normal, normalize(vec3(-0.3, 0.4, 1))));
  pixel = vec4(colour.rgb * light, mix(colour.a, min(2.5 * colour.a, 1.0), pow(1.0 - abs(normal.z), 2.0)));
}`;

const pointIn = (vertices, index) => [vertices[3 * index], vertices[3 * index + 1], vertices[3 * index + 2]];

function normalsOf({ vertices, faces }) {
  const normals = new Float32Array(vertices.length);
  for (let at = 0; at < faces.length; at += 3) {
    const corners = faces.slice(at, at + 3);
    const [a, b, c] = corners.map((index) => pointIn(vertices, index));
    cross(subtract(b, a), subtract(c, a)).forEach((part, axis) => corners.forEach((index) => (normals[3 * index + axis] += part)));
  }
  return normals;
}

export class Scene {
  /** Each is { mesh, colour, opacity }. */
  shown = [];
  #uploaded = new Map();
  #frame = 0;

  /** Null where the browser has no WebGL2. `meshes` are kept in view, and `onPick` gets each click. */
  static on(canvas, meshes, onPick) {
    const gl = canvas.getContext("webgl2", { alpha: false, preserveDrawingBuffer: true });
    return gl && new Scene(canvas, gl, meshes, onPick);
  }

  constructor(canvas, gl, meshes, onPick) {
    const points = meshes.flatMap(({ vertices }) => Array.from({ length: vertices.length / 3 }, (_, index) => pointIn(vertices, index)));
    const end = (pick, axis) => points.reduce((found, point) => pick(found, point[axis]), points[0][axis]);
    const centre = [0, 1, 2].map((axis) => (end(Math.min, axis) + end(Math.max, axis)) / 2);
    const radius = points.reduce((most, point) => Math.max(most, Math.hypot(...subtract(point, centre))), 1);
    Object.assign(this, { canvas, gl, centre, radius, yaw: 0, pitch: 0, zoom: 1 });
    this.#prepare();
    this.#listen(onPick);
  }

  #prepare() {
    const { gl } = this;
    this.#uploaded.clear();
    this.program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    for (const feature of [gl.DEPTH_TEST, gl.BLEND, gl.CULL_FACE]) gl.enable(feature);
    gl.blendFunc(gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA);
    this.redraw();
  }

  /** The picture's right, its up, and the way to the viewer. At first the patient faces the viewer. */
  get axes() {
    const { yaw, pitch } = this;
    const right = [Math.cos(yaw), Math.sin(yaw), 0];
    const towards = [Math.sin(yaw) * Math.cos(pitch), -Math.cos(yaw) * Math.cos(pitch), Math.sin(pitch)];
    return [right, cross(towards, right), towards];
  }

  get pixelsPerMm() {
    return (this.zoom * Math.min(this.canvas.clientWidth, this.canvas.clientHeight)) / (2 * this.radius);
  }

  turnTo(yaw, pitch) {
    Object.assign(this, { yaw, pitch: clamp(pitch, -Math.PI / 2, Math.PI / 2) });
    this.redraw();
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.canvas.clientWidth) this.#draw();
    });
  }

  #draw() {
    const { gl, canvas, pixelsPerMm } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    const uniform = (name) => gl.getUniformLocation(this.program, name);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.depthMask(true);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.uniformMatrix3fv(uniform("turn"), false, this.axes.flat());
    gl.uniform3fv(uniform("centre"), this.centre);
    gl.uniform3f(uniform("scale"), (2 * pixelsPerMm) / width, (2 * pixelsPerMm) / height, -0.9 / this.radius);
    for (const { mesh, colour, opacity } of this.shown.toSorted((a, b) => b.opacity - a.opacity)) {
      gl.depthMask(opacity === 1);
      gl.uniform4f(uniform("colour"), ...colour.map((each) => each / 255), opacity);
      this.#bind(mesh);
      gl.drawElements(gl.TRIANGLES, mesh.faces.length, gl.UNSIGNED_INT, 0);
    }
    canvas.dispatchEvent(new Event("draw"));
  }

  #bind(mesh) {
    const { gl } = this;
    const isNew = !this.#uploaded.has(mesh);
    if (isNew) this.#uploaded.set(mesh, gl.createVertexArray());
    gl.bindVertexArray(this.#uploaded.get(mesh));
    if (!isNew) return;
    const upload = (target, values) => {
      gl.bindBuffer(target, gl.createBuffer());
      gl.bufferData(target, values, gl.STATIC_DRAW);
    };
    upload(gl.ELEMENT_ARRAY_BUFFER, new Uint32Array(mesh.faces));
    [new Float32Array(mesh.vertices), normalsOf(mesh)].forEach((values, place) => {
      upload(gl.ARRAY_BUFFER, values);
      gl.enableVertexAttribArray(place);
      gl.vertexAttribPointer(place, 3, gl.FLOAT, false, 0, 0);
    });
  }

  /** Of `meshes`, the one nearest to the viewer under the pointer. */
  meshAt({ clientX, clientY }, meshes) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const pointer = [clientX - left - width / 2, top + height / 2 - clientY, 0].map((each) => each / this.pixelsPerMm);
    const { axes } = this;
    let nearest = { depth: -Infinity };
    for (const mesh of meshes) {
      const placed = Array.from({ length: mesh.vertices.length / 3 }, (_, index) => {
        const offset = subtract(pointIn(mesh.vertices, index), this.centre);
        return subtract(axes.map((axis) => dot(axis, offset)), pointer);
      });
      for (let at = 0; at < mesh.faces.length; at += 3) {
        const [a, b, c] = mesh.faces.slice(at, at + 3).map((index) => placed[index]);
        const sides = [[a, b], [b, c], [c, a]].map(([from, to]) => from[0] * to[1] - from[1] * to[0]);
        if (sides.every((side) => side > 0) && a[2] > nearest.depth) nearest = { mesh, depth: a[2] };
      }
    }
    return nearest.mesh;
  }

  #listen(onPick) {
    const { canvas } = this;
    let grip;
    canvas.addEventListener("pointerdown", (press) => {
      canvas.setPointerCapture(press.pointerId);
      grip = { press, yaw: this.yaw, pitch: this.pitch, ...onClick(press, onPick) };
    });
    canvas.addEventListener("pointermove", ({ clientX, clientY }) => {
      if (grip) this.turnTo(grip.yaw - (clientX - grip.press.clientX) / 150, grip.pitch + (clientY - grip.press.clientY) / 150);
    });
    canvas.addEventListener("pointerup", (event) => grip?.end(event));
    canvas.addEventListener("lostpointercapture", () => (grip = null));
    canvas.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
      if (!step) return;
      event.preventDefault();
      this.turnTo(this.yaw + (step[0] * Math.PI) / 12, this.pitch + (step[1] * Math.PI) / 12);
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom = clamp(this.zoom * 1.1 ** -Math.sign(event.deltaY), 0.5, 6);
      this.redraw();
    }, { passive: false });
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault()); // so that it is restored
    canvas.addEventListener("webglcontextrestored", () => this.#prepare());
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }
}
