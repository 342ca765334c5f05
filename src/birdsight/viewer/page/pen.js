// Drawing on a canvas, in the floor's coordinates and the page's colours.

const FONT = "600 11.5px system-ui, sans-serif";

class Pen {
  constructor(canvas, viewport) {
    Object.assign(this, { canvas, viewport, context: canvas.getContext("2d") });
  }

  clear() {
    const { canvas, context } = this;
    const { width, height } = this.viewport;
    const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    Object.assign(context, { font: FONT, textAlign: "center", textBaseline: "middle", lineJoin: "round" });
    Object.assign(this, { style: getComputedStyle(canvas), colours: {}, labelled: [] });
  }

  colour(name) {
    return (this.colours[name] ??= this.style.getPropertyValue(`--${name}`));
  }

  personColour(person) {
    return `oklch(${this.colour("person-lightness")} 0.15 ${(25 + person * 137.5) % 360})`;
  }

  trace(...paths) {
    this.context.beginPath();
    for (const path of paths) {
      path.forEach((place, index) => this.context[index ? "lineTo" : "moveTo"](...this.viewport.toScreen(place)));
    }
  }

  stroke(strokeStyle, lineWidth, globalAlpha = 1, dashes = []) {
    this.context.setLineDash(dashes);
    Object.assign(this.context, { strokeStyle, lineWidth, globalAlpha }).stroke();
  }

  fill(fillStyle, globalAlpha = 1) {
    Object.assign(this.context, { fillStyle, globalAlpha }).fill("evenodd");
  }

  write(text, [x, y], fillStyle) {
    Object.assign(this.context, { fillStyle, globalAlpha: 1 }).fillText(text, x, y);
  }

  // A picture whose lower corners lie at these two places.
  lay({ image, edge_m }, globalAlpha, filter = "none") {
    const [[left, bottom], [right, level]] = edge_m.map((place) => this.viewport.toScreen(place));
    const [along, down] = [(right - left) / image.width, (level - bottom) / image.width];
    this.context.save();
    this.context.transform(along, down, -down, along, left, bottom);
    Object.assign(this.context, { globalAlpha, filter, imageSmoothingQuality: "high" }).drawImage(image, 0, -image.height);
    this.context.restore();
  }

  dot(place, radius, colour, text = "") {
    const at = this.viewport.toScreen(place);
    this.context.beginPath();
    this.context.arc(...at, radius, 0, 2 * Math.PI);
    this.stroke(this.colour("floor"), 3);
    this.fill(colour);
    this.write(text, at, this.colour("floor"));
  }

  // A label that would cover an earlier one is left out.
  label(text, place, down_px, colour) {
    if (!this.viewport.shows(place)) return;
    const [middle, level] = this.viewport.toScreen(place);
    const half = this.context.measureText(text).width / 2 + 2;
    const [x, y] = [clamp(middle, half, this.viewport.width - half), level + down_px];
    if (this.labelled.some((other) => Math.abs(other.y - y) < 11 && Math.abs(other.x - x) < other.half + half)) return;
    this.labelled.push({ x, y, half });
    this.context.setLineDash([]);
    Object.assign(this.context, { strokeStyle: this.colour("floor"), lineWidth: 3, globalAlpha: 1 }).strokeText(text, x, y);
    this.write(text, [x, y], colour);
  }
}

async function loadedImage(address) {
  const image = Object.assign(new Image(), { src: address });
  await image.decode();
  return image;
}

const loadedPicture = async ({ address, edge_m }) => ({ image: await loadedImage(address), edge_m });

function drawNumbered(pen, places) {
  places.forEach((place, index) => {
    pen.dot(place, 3.5, pen.colour("bad"));
    pen.label(`${index + 1}`, place, -13, pen.colour("bad"));
  });
}
