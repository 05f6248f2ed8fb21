// Where voxels lie. A voxel is [column, row, slice], and a point is in patient coordinates (LPS, mm).

export const add = (a, b) => a.map((each, axis) => each + b[axis]);
export const subtract = (a, b) => a.map((each, axis) => each - b[axis]);
export const scaled = (a, factor) => a.map((each) => each * factor);
export const dot = (a, b) => a.reduce((sum, each, axis) => sum + each * b[axis], 0);
export const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];
export const distance = (a, b) => Math.hypot(...subtract(a, b));
export const middle = (a, b) => scaled(add(a, b), 0.5);
export const unit = (a) => scaled(a, 1 / Math.hypot(...a));
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

// The patient's axis that each faces, the directions of the picture's right and down, and the sides at its left and top.
const PLANES = {
  axial: { facing: 2, right: [1, 0, 0], down: [0, 1, 0], sides: "RA" },
  coronal: { facing: 1, right: [1, 0, 0], down: [0, 0, -1], sides: "RH" },
  sagittal: { facing: 0, right: [0, 1, 0], down: [0, 0, -1], sides: "AH" },
};
const STRAIGHT = Math.cos((15 * Math.PI) / 180);
export const SLICE_AXIS = 2;

export class Grid {
  constructor({ shape, affine }) {
    const column = (place) => affine.slice(0, 3).map((row) => row[place]);
    this.size = [...shape].reverse();
    this.steps = [0, 1, 2].map(column);
    this.origin = column(3);
    this.normals = [0, 1, 2].map((axis) => unit(cross(this.steps[(axis + 1) % 3], this.steps[(axis + 2) % 3])));
  }

  pointOf(voxel) {
    return voxel.reduce((point, count, axis) => add(point, scaled(this.steps[axis], count)), this.origin);
  }

  voxelOf(point) {
    const offset = subtract(point, this.origin);
    return this.normals.map((normal, axis) => dot(offset, normal) / dot(this.steps[axis], normal));
  }

  nearest(voxel) {
    return voxel.map((each, axis) => clamp(Math.round(each), 0, this.size[axis] - 1));
  }

  /** The grid's own plane that is nearest to the named one. Nothing is resampled, so a tilted scan stays tilted. */
  plane(name) {
    const { facing, right, down, sides } = PLANES[name];
    const shares = this.normals.map((normal) => Math.abs(normal[facing]));
    const axis = shares.indexOf(Math.max(...shares));
    const normal = this.normals[axis];
    const across = unit(subtract(right, scaled(normal, dot(normal, right))));
    const below = cross(normal, across);
    const [u, v] = [0, 1, 2].filter((each) => each !== axis);
    const title = `${shares[axis] < STRAIGHT ? "oblique " : ""}${name}${axis === SLICE_AXIS ? "" : " reformat"}`;
    return { axis, u, v, normal, title, sides, right: across, down: scaled(below, Math.sign(dot(below, down))) };
  }

  /** Calls `take(slice, first, stride, count, at)` for each run of voxels in a plane; `at` is its place in the picture. */
  eachRun({ axis }, index, take) {
    const [columns, rows, slices] = this.size;
    if (axis === SLICE_AXIS) return take(index, 0, 1, columns * rows, 0);
    const [first, stride, count] = axis === 1 ? [index * columns, 1, columns] : [index, columns, rows];
    for (let slice = 0; slice < slices; slice++) take(slice, first, stride, count, slice * count);
  }
}
