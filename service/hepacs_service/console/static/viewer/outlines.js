// The liver and the lesions. A voxel's code is 0 outside, 1 in the liver, and a lesion's number plus 1.

export const COLOURS = { liver: "#56b4e9", lesion: "#ff6a28", doubtful: "#f0e442" }; // as in the report

function decoded(runs, area) {
  const codes = new Uint16Array(area);
  for (let place = 0, at = 0; place < runs.length; at += runs[place + 1], place += 2) {
    if (runs[place]) codes.fill(runs[place], at, at + runs[place + 1]);
  }
  return codes;
}

// Marching squares. For each pattern of a cell's corners, the pairs of its edges that the outline joins.
const [TOP, RIGHT, BOTTOM, LEFT] = [[0.5, 0], [1, 0.5], [0.5, 1], [0, 0.5]];
const CROSSINGS = [
  [], [LEFT, TOP], [TOP, RIGHT], [LEFT, RIGHT], [LEFT, BOTTOM], [TOP, BOTTOM], [TOP, RIGHT, LEFT, BOTTOM], [RIGHT, BOTTOM],
];

export class Outlines {
  /** From the service's answer. With `base`, that holds only the slices that differ from it. */
  constructor(grid, { runs, lesions, doubtful }, base) {
    Object.assign(this, { grid, lesions, doubtful: new Set(doubtful), slices: [...(base?.slices ?? [])] });
    for (const [index, each] of Object.entries(runs)) this.slices[index] = decoded(each, grid.size[0] * grid.size[1]);
  }

  /** The number of the lesion in a voxel, or 0. */
  lesionAt([column, row, index]) {
    return Math.max((this.slices[index]?.[row * this.grid.size[0] + column] ?? 0) - 1, 0);
  }

  colourOf(number) {
    return number ? COLOURS[this.doubtful.has(number) ? "doubtful" : "lesion"] : COLOURS.liver;
  }

  /** By lesion number, with 0 for the whole liver: the ends of the outline's pieces, as u, v, u, v in the plane's voxels. */
  contours(plane, index) {
    const [width, height] = [this.grid.size[plane.u], this.grid.size[plane.v]];
    const side = width + 2; // A border closes the outlines at the scan's edge.
    const codes = new Uint16Array(side * (height + 2));
    this.grid.eachRun(plane, index, (slice, from, stride, count, at) => {
      const source = this.slices[slice];
      for (let row = at / width; source && row < (at + count) / width; row++) {
        for (let to = (row + 1) * side + 1, end = to + width; to < end; to++, from += stride) codes[to] = source[from];
      }
    });
    const found = new Map();
    const trace = (number, cell, inside) => {
      const pattern = inside.reduce((bits, isIn, corner) => bits | (isIn << corner), 0);
      if (!found.has(number)) found.set(number, []);
      for (const [right, down] of CROSSINGS[Math.min(pattern, 15 - pattern)]) {
        found.get(number).push((cell % side) - 1 + right, Math.floor(cell / side) - 1 + down);
      }
    };
    for (let cell = 0; cell < codes.length - side - 1; cell++) {
      const code = codes[cell];
      if (code === codes[cell + 1] && code === codes[cell + side] && code === codes[cell + side + 1]) continue;
      const corners = [code, codes[cell + 1], codes[cell + side], codes[cell + side + 1]];
      trace(0, cell, corners.map(Boolean));
      for (const own of new Set(corners)) if (own > 1) trace(own - 1, cell, corners.map((each) => each === own));
    }
    return found;
  }
}
