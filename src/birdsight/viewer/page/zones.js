// Zones and lines: drawing them, naming them, and their figures.

const SNAP_PX = 9; // a click this near the first or last corner finishes the shape
const SIDE_PX = 13;
const LEAST_CORNERS = { Polygon: 3, LineString: 2 };

const isLine = ({ type }) => type.endsWith("LineString");
const pathsOf = ({ type, coordinates }) =>
  ({ LineString: [coordinates], MultiPolygon: coordinates.flat() })[type] ?? coordinates;

function crossesItself(ring) {
  const side = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
  const edges = ring.slice(1).map((end, index) => [ring[index], end]);
  const parts = ([a, b], [c, d]) => side(a, b, c) * side(a, b, d) < 0;
  return edges.some((one) => edges.some((other) => parts(one, other) && parts(other, one)));
}

function figuresText(row) {
  if (row.line !== undefined) return `${counted(row.crossings, "crossing", "crossings")} · ${row.left_to_right} L→R · ${row.right_to_left} R→L`;
  if (!row.visits) return "No visits";
  const dwell = row.median_dwell_s < 10 ? `${fixed(row.median_dwell_s, 1)} s` : durationText(row.median_dwell_s);
  return `${counted(row.visits, "visit", "visits")} · median ${dwell} · peak ${row.most_present}`;
}

class ZoneTool {
  constructor({ drawing, figures, videos }, viewport, onChange) {
    Object.assign(this, { drawing, viewport, onChange, served: videos !== null, saving: Promise.resolve() });
    byId("draw-zone").addEventListener("click", () => this.start("Polygon"));
    byId("draw-line").addEventListener("click", () => this.start("LineString"));
    byId("download-zones").addEventListener("click", () => download("zones.geojson", JSON.stringify(this.drawing)));
    byId("zones-how").textContent = this.served
      ? "They are saved in the run’s folder, where birdsight stats finds them."
      : "This page cannot save. Download them into the run’s folder, and birdsight stats counts them.";
    this.figures = new WeakMap();
    this.list(figures);
  }

  get hint() {
    if (!this.draft) return null;
    const { type, corners, fault } = this.draft;
    const text = fault ?? (type === "Polygon" ? "Click the zone’s corners" : "Click the line’s ends");
    const finish = corners.length >= LEAST_CORNERS[type] && ["Finish", () => this.finish()];
    return [text, finish, corners.length > 0 && ["Undo", () => this.undo()], ["Cancel", () => this.cancel()]];
  }

  start(type) {
    this.draft = { type, corners: [] };
    byId("map").focus({ preventScroll: true });
    byId("stage").scrollIntoView({ block: "nearest" });
    this.onChange();
  }

  click(place) {
    const { corners } = this.draft;
    const near = (corner) => corner && apart(corner, place) * this.viewport.px_per_m < SNAP_PX;
    if (near(corners.at(-1)) || (this.draft.type === "Polygon" && near(corners[0]))) return this.finish();
    corners.push(place.map((value) => Number(value.toFixed(3))));
    this.draft.fault = undefined;
    this.onChange();
  }

  undo() {
    this.draft.corners.pop();
    this.draft.fault = undefined;
    this.onChange();
  }

  cancel() {
    this.draft = undefined;
    this.onChange();
  }

  finish() {
    const { type, corners } = this.draft;
    if (corners.length < LEAST_CORNERS[type]) return;
    const ring = [...corners, corners[0]];
    if (type === "Polygon" && crossesItself(ring)) {
      this.draft.fault = "The outline crosses itself";
      return this.onChange();
    }
    const [geometry, word] = [{ type, coordinates: type === "Polygon" ? [ring] : corners }, type === "Polygon" ? "Zone" : "Line"];
    let number = 1;
    while (this.named(`${word} ${number}`)) number++;
    this.drawing.features.push({ type: "Feature", properties: { name: `${word} ${number}` }, geometry });
    this.draft = undefined;
    this.changed();
  }

  named(name) {
    return this.drawing.features.find(({ properties }) => properties.name === name);
  }

  rename(feature, field) {
    const name = field.value.trim().normalize();
    const taken = this.named(name) && this.named(name) !== feature;
    if (name && !taken) feature.properties.name = name;
    field.value = feature.properties.name;
    if (taken) byId("zones-fault").textContent = `Another shape is named ${name}.`;
    else this.changed();
  }

  remove(feature) {
    this.drawing.features.splice(this.drawing.features.indexOf(feature), 1);
    byId("draw-zone").focus();
    this.changed();
  }

  changed() {
    byId("zones-fault").textContent = "";
    this.list([]);
    this.onChange();
    if (!this.served) return;
    this.saving = this.saving
      .then(() => ask("/zones", "PUT", this.drawing))
      .then((figures) => this.list(figures), (error) => (byId("zones-fault").textContent = error.message));
  }

  // Cards are kept, so that figures that arrive do not take the focus from a name that is being typed.
  list(figures) {
    for (const row of figures) if (this.named(row.zone ?? row.line)) this.figures.set(this.named(row.zone ?? row.line), row);
    this.cards ??= new Map();
    for (const [feature, card] of this.cards) if (!this.drawing.features.includes(feature)) card.remove();
    for (const feature of this.drawing.features) {
      if (!this.cards.has(feature)) this.cards.set(feature, byId("zone-list").appendChild(this.card(feature)));
      const row = this.figures.get(feature);
      this.cards.get(feature).lastChild.textContent = row ? figuresText(row) : "";
    }
    byId("download-zones").hidden = byId("zones-how").hidden = !this.drawing.features.length;
    byId("zones-empty").hidden = this.drawing.features.length > 0;
  }

  card(feature) {
    const kind = isLine(feature.geometry) ? "line" : "zone";
    const field = html("input", { "aria-label": `Name of the ${kind}`, value: feature.properties.name, spellcheck: false });
    const remove = html("button", { class: "quiet", "aria-label": `Delete the ${kind}` }, "Delete");
    field.addEventListener("change", () => this.rename(feature, field));
    remove.addEventListener("click", () => this.remove(feature));
    return html("li", { class: "card" }, html("div", { class: "title" }, field, remove), html("p", { class: "note" }));
  }

  draw(pen) {
    const colour = pen.colour("zone");
    for (const { geometry, properties } of this.drawing.features) {
      const paths = pathsOf(geometry);
      pen.trace(...paths);
      if (!isLine(geometry)) pen.fill(colour, 0.13);
      pen.stroke(pen.colour("floor"), isLine(geometry) ? 5 : 3.5, 0.6);
      pen.stroke(colour, isLine(geometry) ? 3 : 1.5);
      if (isLine(geometry)) this.drawSides(pen, paths[0], colour);
      const top = paths[0].reduce((a, b) => (b[1] > a[1] ? b : a));
      const across = paths[0].map(([x]) => x);
      const middle = isLine(geometry) ? top[0] : (Math.min(...across) + Math.max(...across)) / 2;
      pen.label(shortened(properties.name, 24), [middle, top[1]], -11, colour);
    }
    if (!this.draft) return;
    const { corners, type } = this.draft;
    pen.trace([...corners, this.viewport.toFloor(this.viewport.pointer)]);
    if (type === "Polygon") pen.fill(colour, 0.1);
    pen.stroke(colour, 2, 1, [5, 4]);
    for (const corner of corners) pen.dot(corner, 4, colour);
  }

  drawSides(pen, path, colour) {
    const [from, to] = path.slice(Math.floor((path.length - 2) / 2));
    const reach = SIDE_PX / this.viewport.px_per_m / apart(from, to);
    for (const [letter, side] of [["L", reach], ["R", -reach]]) {
      const place = [(from[0] + to[0]) / 2 - side * (to[1] - from[1]), (from[1] + to[1]) / 2 + side * (to[0] - from[0])];
      pen.label(letter, place, 0, colour);
    }
  }
}
