// Draws one instant: the grid, the cameras and their views, and the people.

const TRAIL_S = 4;
const TRAIL_PARTS = 4; // each fainter than the one before
const PERSON_M = 0.22;
const SCALE_BAR_PX = 110; // at most; the grid has the same step
// With more than these in view, labels would hide the map. Zooming in brings them back.
const MOST_NAMES = 24;
const MOST_IDS = 60;
const FONT = "600 11.5px system-ui, sans-serif";

class FloorMap {
  constructor(floorCanvas, canvas, viewport, cameras, tracks) {
    Object.assign(this, { floorCanvas, canvas, viewport, cameras, tracks });
  }

  draw(time_s, people, { layers, picked }) {
    this.prepare();
    const placed = this.cameras.filter((camera) => camera.stays.length);
    const posed = placed.map((camera) => ({ camera, ...poseAt(camera, time_s) }));
    this.drawFloor(posed, layers, picked);
    this.useCanvas(this.canvas);
    if (layers.trails) for (const person of people) this.drawTrail(person, time_s);
    for (const person of people) this.drawPerson(person, person.person === picked.person);
    for (const { camera, stay, lost } of posed) this.drawCamera(stay, lost, camera === picked.camera);
    if (layers.labels) this.drawLabels(posed, people, picked);
  }

  drawLabels(posed, people, picked) {
    const crowded = (places, most) => places.filter((place) => this.viewport.shows(place)).length > most;
    const manyCameras = crowded(posed.map(({ stay }) => stay.place_m), MOST_NAMES);
    for (const { camera, stay, lost } of posed) {
      if (manyCameras && !lost && camera !== picked.camera) continue;
      const text = shortened(camera.name, 20) + (lost ? " (moved)" : "");
      const side = Math.sin((stay.heading_deg * Math.PI) / 180) > 0 ? 1 : -1;
      this.drawLabel(text, stay.place_m, side * 19, this.colour(lost ? "warn" : "text"));
    }
    const manyPeople = crowded(people.map(({ place }) => place), MOST_IDS);
    for (const { id, place, person } of people) {
      if (this.pen.measureText(id).width / 2 + 2 < this.radius && this.radius > 8) {
        this.pen.fillStyle = this.colour("floor");
        this.pen.fillText(id, ...this.viewport.toScreen(place));
      } else if (!manyPeople) this.drawLabel(id, place, -this.radius - 11, this.personColour(person));
    }
  }

  // What does not move lies on a canvas of its own, and is drawn again only when it changes.
  drawFloor(posed, layers, picked) {
    const { centre, px_per_m, width, height } = this.viewport;
    const views = posed.filter(({ camera, lost }) => !lost && (layers.views || camera === picked.camera));
    const shown = [views.map(({ camera, stay }) => [camera.name, stay.start_s]), picked.camera?.name, picked.person];
    const content = JSON.stringify([shown, centre, px_per_m, width, height, devicePixelRatio, this.colour("floor")]);
    if (content === this.floorContent) return;
    this.floorContent = content;
    this.useCanvas(this.floorCanvas);
    this.drawGrid();
    for (const { camera, stay } of views) this.drawView(stay, camera === picked.camera);
    if (picked.person !== undefined) this.drawWholePath(picked.person);
  }

  prepare() {
    this.viewport.measure();
    this.style = getComputedStyle(this.canvas);
    this.colours = {};
    this.radius = clamp(PERSON_M * this.viewport.px_per_m, 3.5, 16);
    this.labelled = [];
  }

  useCanvas(canvas) {
    const { width, height } = this.viewport;
    const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    this.pen = canvas.getContext("2d");
    this.pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.pen.clearRect(0, 0, width, height);
    Object.assign(this.pen, { font: FONT, textAlign: "center", textBaseline: "middle", lineJoin: "round" });
  }

  colour(name) {
    return (this.colours[name] ??= this.style.getPropertyValue(`--${name}`));
  }

  personColour(person) {
    return `oklch(${this.colour("person-lightness")} 0.15 ${(25 + person * 137.5) % 360})`;
  }

  trace(places) {
    this.pen.beginPath();
    for (const place of places) this.pen.lineTo(...this.viewport.toScreen(place));
  }

  stroke(strokeStyle, lineWidth, globalAlpha = 1) {
    Object.assign(this.pen, { strokeStyle, lineWidth, globalAlpha }).stroke();
  }

  fill(fillStyle, globalAlpha = 1) {
    Object.assign(this.pen, { fillStyle, globalAlpha }).fill();
  }

  drawGrid() {
    const { viewport, pen } = this;
    const step_m = viewport.roundLength(SCALE_BAR_PX);
    const step_px = step_m * viewport.px_per_m;
    const [left, top] = viewport.toScreen(viewport.toFloor([0, 0]).map((value) => Math.round(value / step_m) * step_m));
    Object.assign(pen, { fillStyle: this.colour("grid"), globalAlpha: 1 });
    for (let x = left; x < viewport.width; x += step_px) pen.fillRect(Math.round(x), 0, 1, viewport.height);
    for (let y = top; y < viewport.height; y += step_px) pen.fillRect(0, Math.round(y), viewport.width, 1);
  }

  drawView(stay, picked) {
    const [x, y] = this.viewport.toScreen(stay.place_m);
    const fading = this.pen.createRadialGradient(x, y, 0, x, y, stay.reach_m * this.viewport.px_per_m);
    fading.addColorStop(0.35, this.colour("accent"));
    fading.addColorStop(1, `${this.colour("accent")}00`);
    const strength = picked ? 2.5 : Math.min(1, 2.5 / Math.sqrt(this.cameras.length));
    this.trace(stay.floor_m);
    this.pen.closePath();
    this.fill(fading, 0.06 * strength);
    this.stroke(fading, 1, 0.35 * strength);
    if (!picked && this.cameras.length > MOST_NAMES) return;
    this.trace([stay.near_corners_m[0], stay.place_m, stay.near_corners_m[1]]);
    this.pen.setLineDash([2, 4]);
    this.stroke(fading, 1, 0.4 * strength);
    this.pen.setLineDash([]);
  }

  drawCamera(stay, lost, picked) {
    const { pen } = this;
    pen.save();
    pen.translate(...this.viewport.toScreen(stay.place_m));
    pen.rotate((-stay.heading_deg * Math.PI) / 180);
    if (this.cameras.length > MOST_NAMES && !picked) pen.scale(0.7, 0.7);
    pen.beginPath();
    for (const corner of [[-8, -5], [3, -5], [3, -2], [10, -6], [10, 6], [3, 2], [3, 5], [-8, 5]]) pen.lineTo(...corner);
    pen.closePath();
    this.stroke(this.colour(lost ? "warn" : "floor"), 3);
    this.fill(this.colour(lost ? "floor" : picked ? "accent" : "text"));
    pen.restore();
  }

  places(first, last) {
    return Array.from({ length: last - first + 1 }, (_, index) => this.tracks.place(first + index));
  }

  drawTrail({ piece, row, place, person }, time_s) {
    let [last, tip] = [row, [place]];
    for (let part = 1; part <= TRAIL_PARTS; part++) {
      const first = this.tracks.rowAt(piece, time_s - (part * TRAIL_S) / TRAIL_PARTS);
      this.trace([...this.places(first, last), ...tip]);
      this.stroke(this.personColour(person), clamp(this.radius / 3, 1.5, 3), 0.75 * (1 - (part - 0.8) / TRAIL_PARTS));
      [last, tip] = [first, []];
    }
  }

  drawWholePath(person) {
    for (const piece of this.tracks.pieces.filter((each) => each.person === person)) {
      this.trace(this.places(piece.first, piece.last));
      this.stroke(this.personColour(person), 1.25, 0.7);
    }
  }

  // A drop that points the way the person faces, or a disc where that is unknown.
  drawPerson({ place, heading_deg, person }, picked) {
    const { pen, radius } = this;
    const [x, y] = this.viewport.toScreen(place);
    const turn = (-heading_deg * Math.PI) / 180;
    const opening = heading_deg === null ? 0 : 1;
    pen.beginPath();
    pen.arc(x, y, radius, turn + opening, turn + 2 * Math.PI - opening);
    if (opening) pen.lineTo(x + 1.85 * radius * Math.cos(turn), y + 1.85 * radius * Math.sin(turn));
    pen.closePath();
    this.stroke(this.colour(picked ? "text" : "floor"), picked ? 5 : 3);
    this.fill(this.personColour(person));
  }

  // A label that would cover an earlier one is left out.
  drawLabel(text, place, down_px, colour) {
    const { pen } = this;
    const [middle, level] = this.viewport.toScreen(place);
    if (!this.viewport.shows(place)) return;
    const half = pen.measureText(text).width / 2 + 2;
    const [x, y] = [clamp(middle, half, this.viewport.width - half), level + down_px];
    if (this.labelled.some((other) => Math.abs(other.y - y) < 11 && Math.abs(other.x - x) < other.half + half)) return;
    this.labelled.push({ x, y, half });
    Object.assign(pen, { strokeStyle: this.colour("floor"), lineWidth: 3, fillStyle: colour, globalAlpha: 1 });
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}
