// Two layers: where time is spent, and how many cameras see each place.

const HEAT_CELLS = 400; // at most, along the longer side
const COVERAGE_CELLS = 900;
const FINEST_CELL_M = 0.08;
const HEAT_BLUR_M = 0.25;
const HEAT_TOP = 0.995; // the colours end at this quantile, so that one busy spot does not dim the rest
const HEAT_COLOURS = [[255, 214, 102, 0], [255, 196, 70, 150], [245, 130, 40, 205], [214, 50, 50, 225], [140, 15, 70, 240]];
const UNSEEN_COLOUR = [128, 128, 128, 90];
const COVERAGE_COLOURS = [[0, 0, 0, 0], [222, 84, 66, 70], [232, 184, 56, 115], [70, 176, 140, 135], [44, 110, 205, 145]];

const cssColour = ([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`;

class Cells {
  constructor(grid) {
    Object.assign(this, grid, { context: new OffscreenCanvas(grid.width, grid.height).getContext("2d", { willReadFrequently: true }) });
  }

  static over([low, high], most, finest_m) {
    const margin_m = 0.15 * Math.max(high[0] - low[0], high[1] - low[1]);
    const sides_m = [0, 1].map((axis) => high[axis] - low[axis] + 2 * margin_m);
    const cell_m = Math.max(finest_m, Math.max(...sides_m) / most);
    const [width, height] = sides_m.map((side) => Math.ceil(side / cell_m));
    return new Cells({ left: low[0] - margin_m, top: high[1] + margin_m, cell_m, width, height });
  }

  at([x, y]) {
    return [(x - this.left) / this.cell_m, (this.top - y) / this.cell_m];
  }

  picture(colours, shadeOf) {
    const pixels = this.context.createImageData(this.width, this.height);
    const palette = new Uint32Array(Uint8ClampedArray.from(colours.flat()).buffer);
    const painted = new Uint32Array(pixels.data.buffer);
    for (let cell = 0; cell < painted.length; cell++) painted[cell] = palette[Math.min(shadeOf(cell), palette.length - 1)];
    this.context.putImageData(pixels, 0, 0);
    const bottom = this.top - this.height * this.cell_m;
    return { image: this.context.canvas, edge_m: [[this.left, bottom], [this.left + this.width * this.cell_m, bottom]] };
  }
}

function blurred(values, stride, sigma) {
  const reach = Math.ceil(2.5 * sigma);
  const weights = Array.from({ length: 2 * reach + 1 }, (_, index) => Math.exp(-0.5 * ((index - reach) / sigma) ** 2));
  const total = sum(weights);
  const spread = new Float32Array(values.length);
  values.forEach((value, cell) => {
    if (value) weights.forEach((weight, index) => (spread[cell + (index - reach) * stride] += (value * weight) / total));
  });
  return spread;
}

function heatLayer(tracks, bounds_m) {
  const cells = Cells.over(bounds_m, HEAT_CELLS, FINEST_CELL_M);
  const sigma = Math.max(HEAT_BLUR_M / cells.cell_m, 1);
  const seconds = new Float32Array(cells.width * cells.height);
  for (const { first, last } of tracks.counted) {
    for (let row = first; row < last; row++) {
      const [x, y] = cells.at(tracks.place(row));
      const inside = x > 2.5 * sigma + 1 && x < cells.width - 2.5 * sigma - 1;
      if (inside) seconds[Math.floor(y) * cells.width + Math.floor(x)] += tracks.time(row + 1) - tracks.time(row);
    }
  }
  return heatPicture(cells, blurred(blurred(seconds, 1, sigma), cells.width, sigma), "Time spent");
}

// From a heat map of `stats`, whose rows go up.
function gridLayer({ corner_m: [left, bottom], cell_m, seconds, span_s }) {
  const cells = new Cells({ left, top: bottom + seconds.length * cell_m, cell_m, width: seconds[0].length, height: seconds.length });
  return heatPicture(cells, Float32Array.from(seconds.toReversed().flat(), (value) => value ?? NaN), `Time spent, ${stretchText(span_s)}`);
}

function heatPicture(cells, heat, title) {
  const warm = heat.filter((value) => value > 0).sort();
  const top = warm[Math.floor(HEAT_TOP * warm.length)] ?? 1;
  const shades = Array.from({ length: 256 }, (_, shade) => {
    const position = (shade / 256) * (HEAT_COLOURS.length - 1);
    const [from, to] = HEAT_COLOURS.slice(Math.floor(position));
    return from.map((value, channel) => value + (position % 1) * (to[channel] - value));
  });
  const ramp = html("span", { class: "ramp" });
  ramp.style.background = `linear-gradient(90deg, ${HEAT_COLOURS.map(cssColour)})`;
  const most_s = Number((top / cells.cell_m ** 2).toPrecision(2));
  const key = [title, "0", ramp, `${most_s < 7200 ? `${most_s.toLocaleString("en")} s` : `${Number((most_s / 3600).toPrecision(2))} h`} per m²`];
  if (heat.includes(NaN)) key.push(html("span", { class: "swatch", style: `background: ${cssColour(UNSEEN_COLOUR)}; padding-inline: 4px` }, "not seen"));
  const shadeOf = (cell) => (Number.isNaN(heat[cell]) ? 256 : Math.min(Math.floor((256 * heat[cell]) / top), 255));
  return { ...cells.picture([...shades, UNSEEN_COLOUR], shadeOf), key };
}

function coverageLayer(views, bounds_m) {
  const places = [...bounds_m, ...views.flat()];
  const corner = (end) => [0, 1].map((axis) => places.reduce((far, place) => end(far, place[axis]), places[0][axis]));
  const cells = Cells.over([Math.min, Math.max].map(corner), COVERAGE_CELLS, 0);
  const { context, width, height } = cells;
  Object.assign(context, { globalCompositeOperation: "lighter", fillStyle: "rgb(32 0 0)" });
  context.fillRect(0, 0, width, height);
  for (const floor_m of views) {
    context.beginPath();
    for (const place of floor_m) context.lineTo(...cells.at(place));
    context.fill();
  }
  const { data } = context.getImageData(0, 0, width, height);
  const most = COVERAGE_COLOURS.length - 1;
  const swatches = COVERAGE_COLOURS.slice(1, views.length + 1).map((colour, index) => {
    const swatch = html("span", { class: "swatch" }, index + 1 < most ? `${index + 1}` : `${most}+`);
    swatch.style.background = cssColour(colour);
    return swatch;
  });
  const picture = cells.picture(COVERAGE_COLOURS, (cell) => Math.round(data[4 * cell] / 32) - 1);
  return { ...picture, key: ["Cameras that see the floor", ...swatches] };
}
