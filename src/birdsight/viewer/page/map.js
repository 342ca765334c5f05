// Draws one instant: the floor, the cameras and their views, and the people.

const TRAIL_S = 4;
const TRAIL_PARTS = 4; // each fainter than the one before
const MOST_FADING = 100; // in a larger crowd a trail is one faint line, which is far quicker to draw
const PERSON_M = 0.22;
const SCALE_BAR_PX = 110; // at most; the grid has the same step
// With more than these in view, labels would hide the map. Zooming in brings them back.
const MOST_NAMES = 24;
const MOST_IDS = 60;
const CAMERA_SHAPE = [[-8, -5], [3, -5], [3, -2], [10, -6], [10, 6], [3, 2], [3, 5], [-8, 5]];

class FloorMap {
  constructor(floorCanvas, canvas, viewport, cameras, tracks) {
    Object.assign(this, { viewport, cameras, tracks, pictures: {} });
    [this.floorPen, this.pen] = [floorCanvas, canvas].map((each) => new Pen(each, viewport));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", viewport.onChange);
  }

  // Each of the tools draws its own marks under the people, and their names over them.
  draw(time_s, people, { layers, picked }, tools) {
    this.viewport.measure();
    this.pen.clear();
    this.radius = clamp(PERSON_M * this.viewport.px_per_m, 3.5, 14);
    const placed = this.cameras.filter((camera) => camera.stays.length);
    const posed = placed.map((camera) => ({ camera, ...poseAt(camera, time_s) }));
    this.drawFloor(posed.filter(({ lost }) => !lost), layers, picked);
    for (const tool of tools) tool.draw(this.pen);
    const parts = people.length > MOST_FADING ? 1 : TRAIL_PARTS;
    if (layers.trails) for (const person of people) this.drawTrail(person, time_s, parts);
    for (const person of people) this.drawPerson(person, person.person === picked.person);
    for (const { camera, stay, lost } of posed) this.drawCamera(stay, lost, camera === picked.camera);
    for (const tool of tools) tool.drawNames?.(this.pen);
    if (layers.labels) this.drawLabels(posed, people, picked);
    this.drawScale();
  }

  setPicture(name, picture) {
    this.pictures[name] = picture;
    this.floorContent = undefined;
  }

  // Without a `heatMap`, the heat is that of the tracks.
  setTracks(tracks, heatMap) {
    Object.assign(this, { tracks, heatMap });
    this.setPicture("heat", undefined);
  }

  async loadPictures(level) {
    if (level.key !== this.level?.key) this.pictures = {};
    this.level = level;
    const [plan, ...floors] = await Promise.all([level.plan, ...level.floors].map((each) => each && loadedPicture(each)));
    if (level !== this.level) return;
    this.setPicture("plan", plan);
    this.setPicture("floor", floors);
    this.viewport.onChange();
  }

  // What does not move lies on a canvas of its own, and is drawn again only when it changes.
  drawFloor(posed, layers, picked) {
    const { floorPen: pen, pictures } = this;
    const { centre, px_per_m, width, height, bounds_m } = this.viewport;
    const poses = JSON.stringify(posed.map(({ camera, stay }) => [camera.name, stay.place_m, stay.heading_deg]));
    const frame = [centre, px_per_m, width, height, devicePixelRatio, this.pen.colour("floor")];
    const content = JSON.stringify([this.level?.key, poses, layers, picked.camera?.name, picked.person, frame]);
    if (content === this.floorContent) return;
    this.floorContent = content;
    if (layers.heat) pictures.heat ??= this.heatMap ? gridLayer(this.heatMap) : heatLayer(this.tracks, bounds_m);
    if (layers.coverage && pictures.coverage?.poses !== poses) {
      pictures.coverage = { ...coverageLayer(posed.map(({ stay }) => stay.laid(stay.view.floor_m)), bounds_m), poses };
    }
    const [floors, plan, figures] = [["floor"], ["plan"], ["heat", "coverage"]].map(
      (names) => pictures[names.find((name) => layers[name])],
    );
    pen.clear();
    if (plan) pen.lay(plan, 0.75, pen.colour("plan-filter"));
    else this.drawGrid();
    for (const floor of floors ?? []) pen.lay(floor, plan || figures ? 0.35 : Number(pen.colour("floor-strength")));
    if (figures) pen.lay(figures, 1);
    for (const { camera, stay } of posed) {
      if ((layers.views && !figures) || camera === picked.camera) this.drawView(stay, camera === picked.camera);
    }
    if (picked.person !== undefined) this.drawWholePath(picked.person);
    byId("key").replaceChildren(...(figures?.key ?? []).map((part) => (part.nodeType ? part : html("span", {}, part))));
  }

  drawGrid() {
    const { viewport, floorPen: { context } } = this;
    const step_m = viewport.roundLength(SCALE_BAR_PX);
    const step_px = step_m * viewport.px_per_m;
    const [left, top] = viewport.toScreen(viewport.toFloor([0, 0]).map((value) => Math.round(value / step_m) * step_m));
    Object.assign(context, { fillStyle: this.pen.colour("grid"), globalAlpha: 1 });
    for (let x = left; x < viewport.width; x += step_px) context.fillRect(Math.round(x), 0, 1, viewport.height);
    for (let y = top; y < viewport.height; y += step_px) context.fillRect(0, Math.round(y), viewport.width, 1);
  }

  drawView(stay, picked) {
    const pen = this.floorPen;
    const [x, y] = this.viewport.toScreen(stay.place_m);
    const fading = pen.context.createRadialGradient(x, y, 0, x, y, stay.view.reach_m * this.viewport.px_per_m);
    fading.addColorStop(0.35, pen.colour("accent"));
    fading.addColorStop(1, `${pen.colour("accent")}00`);
    const strength = picked ? 2.5 : Math.min(1, 2.5 / Math.sqrt(this.cameras.length));
    const [floor_m, near_m] = [stay.view.floor_m, stay.view.near_corners_m].map((places) => stay.laid(places));
    pen.trace([...floor_m, floor_m[0]]);
    pen.fill(fading, 0.05 * strength);
    pen.stroke(fading, 1, 0.35 * strength);
    if (!picked && this.cameras.length > MOST_NAMES) return;
    pen.trace([near_m[0], stay.place_m, near_m[1]]);
    pen.stroke(fading, 1, 0.4 * strength, [2, 4]);
  }

  drawCamera(stay, lost, picked) {
    const { pen, pen: { context } } = this;
    context.save();
    context.translate(...this.viewport.toScreen(stay.place_m));
    context.rotate((-stay.heading_deg * Math.PI) / 180);
    if (this.cameras.length > MOST_NAMES && !picked) context.scale(0.7, 0.7);
    context.beginPath();
    for (const corner of CAMERA_SHAPE) context.lineTo(...corner);
    context.closePath();
    pen.stroke(pen.colour(lost ? "warn" : "floor"), 3);
    pen.fill(pen.colour(lost ? "floor" : picked ? "accent" : "text"));
    context.restore();
  }

  colourOf({ person, isStaff }) {
    return isStaff ? this.pen.colour("muted") : this.pen.personColour(person);
  }

  drawTrail(person, time_s, parts) {
    const colour = this.colourOf(person);
    for (let part = 0; part < parts; part++) {
      const [from_s, to_s] = [part + 1, part].map((end) => time_s - (end * TRAIL_S) / parts);
      this.pen.trace([...this.tracks.path(person, from_s, to_s), ...(part ? [] : [person.place])]);
      this.pen.stroke(colour, parts > 1 ? clamp(this.radius / 3, 1.5, 3) : 1, 0.9 * (1 - (part + 0.4) / parts));
    }
  }

  drawWholePath(person) {
    this.floorPen.trace(...this.tracks.wholePath(person));
    this.floorPen.stroke(this.pen.personColour(person), 1.25, 0.8);
  }

  drawScale() {
    const length_m = this.viewport.roundLength(SCALE_BAR_PX);
    byId("scale-bar").style.width = `${length_m * this.viewport.px_per_m}px`;
    setText("scale-length", `${Number(length_m.toPrecision(1))} m`);
  }

  // A drop that points the way the person faces, or a disc where that is unknown.
  drawPerson(person, picked) {
    const { place, heading_deg } = person;
    const { pen, pen: { context }, radius } = this;
    const [x, y] = this.viewport.toScreen(place);
    const turn = (-heading_deg * Math.PI) / 180;
    const opening = heading_deg === null ? 0 : 1;
    context.beginPath();
    context.arc(x, y, radius, turn + opening, turn + 2 * Math.PI - opening);
    if (opening) context.lineTo(x + 1.85 * radius * Math.cos(turn), y + 1.85 * radius * Math.sin(turn));
    context.closePath();
    pen.stroke(pen.colour(picked ? "text" : "floor"), picked ? 5 : 3);
    pen.fill(this.colourOf(person));
  }

  drawLabels(posed, people, picked) {
    const { pen } = this;
    const crowded = (places, most) => places.filter((place) => this.viewport.shows(place)).length > most;
    const manyCameras = crowded(posed.map(({ stay }) => stay.place_m), MOST_NAMES);
    for (const { camera, stay, lost } of posed) {
      if (manyCameras && !lost && camera !== picked.camera) continue;
      const text = shortened(camera.name, 20) + (lost ? " (lost)" : "");
      const side = Math.sin((stay.heading_deg * Math.PI) / 180) > 0 ? 1 : -1;
      pen.label(text, stay.place_m, side * 19, pen.colour(lost ? "warn" : "text"));
    }
    const manyPeople = crowded(people.map(({ place }) => place), MOST_IDS);
    for (const { id, place, person, isStaff } of people) {
      const fits = this.radius > 8 && pen.context.measureText(id).width / 2 + 2 < this.radius;
      if (fits) pen.write(id, this.viewport.toScreen(place), pen.colour("floor"));
      else if (!manyPeople || person === picked.person) pen.label(id, place, -this.radius - 11, this.colourOf({ person, isStaff }));
    }
  }
}
