// Zones and lines: their cards, with names and figures, and their outlines on the map.

const SIDE_PX = 13;
const WHOLLY = 0.98; // watched: a short recording's cameras start a few frames apart

const dwellText = (length_s) => (length_s < 10 ? `${fixed(length_s, 1)} s` : durationText(length_s));

const ROLES = {
  zone: { "": "Any zone", queue: "Queue", service: "Where a queue is served", staff: "Staff only" },
  line: { "": "Any line", in_on_left: "Entrance, with the inside on L", in_on_right: "Entrance, with the inside on R" },
};

// From a row of `stats`, or the like.
function totalsText({ people, visits, left_to_right, right_to_left, mean_dwell_s, median_dwell_s, most_present }) {
  const who = counted(people ?? 0, "person", "people");
  if (left_to_right !== undefined) {
    const ways = `${left_to_right.toLocaleString("en")} L→R · ${right_to_left.toLocaleString("en")} R→L`;
    return `${counted(left_to_right + right_to_left, "crossing", "crossings")} · ${ways}`;
  }
  if (!visits) return "No visits";
  const more = median_dwell_s === undefined ? ["", ""] : [` · at most ${most_present} at once`, ` · median ${dwellText(median_dwell_s)}`];
  return `${who} · ${counted(visits, "visit", "visits")}${more[0]}\nMean dwell ${dwellText(mean_dwell_s)}${more[1]}`;
}

// With what a role adds, and for how much of the time the shape was watched.
function watchedText(row) {
  const { coverage, footfall_in, footfall_out, joined, served, gave_up, mean_wait_s } = row;
  if (row.people === null) return "Not watched";
  const footfall = footfall_in != null && `Footfall ${footfall_in.toLocaleString("en")} in · ${footfall_out.toLocaleString("en")} out`;
  const waits = joined > 0 && `${served} served${mean_wait_s === null ? "" : ` after ${dwellText(mean_wait_s)}`} · ${gave_up} gave up`;
  return [totalsText(row), footfall, waits, coverage > 0 && coverage < WHOLLY && `Watched ${percentText(coverage)} of the time`].filter(Boolean).join("\n");
}

class ZoneTool {
  // `key` and `path` are those of `Edits`. `describe` gives a shape's `text` for its card and `count` for its label.
  // `refresh` asks the server for its drawing. Of a page's tools, the one that has a `level` is in use.
  constructor({ key, path, describe, refresh }, viewport, onChange) {
    Object.assign(this, { describe, viewport, onChange, editable: true, shapes: [], cards: new Map(), fault: "", remark: "" });
    this.sketch = new Sketch(key, viewport, onChange, (geometry) => this.add(geometry));
    this.edits = new Edits(key, path, () => this.changed(), (answer) => {
      this.remark = answer.conflict ?? this.remark;
      refresh(answer.drawing && answer);
    });
    const actions = {
      "draw-zone": () => this.sketch.start("Polygon"),
      "draw-line": () => this.sketch.start("LineString"),
      undo: () => this.undo(),
      "download-zones": () => this.download(),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", () => this.level !== undefined && action());
    byId("unsaved").addEventListener("click", () => showTab("zones"));
  }

  // Takes the drawing as it is saved, and the frame that the page shows.
  follow(drawing, frame) {
    Object.assign(this, { drawing, frame });
    this.sketch.follow(frame);
    this.changed();
    this.edits.start();
  }

  show(level) {
    this.level = level;
    this.list();
  }

  named(name) {
    return this.shapes.find((shape) => shape.name === name);
  }

  add(geometry) {
    const word = isLine(geometry) ? "Line" : "Zone";
    let number = 1;
    while (this.named(`${word} ${number}`)) number++;
    showTab("zones");
    this.edit(null, { name: `${word} ${number}`, level: this.level, geometry });
  }

  rename(card, field) {
    const [{ shape }, name] = [card, field.value.trim().normalize()];
    if (name && !this.named(name)) {
      this.cards.delete(shape.name);
      this.cards.set(name, card);
      return this.edit(shape, { ...shape, name });
    }
    this.remark = name && name !== shape.name ? `Another shape is named ${name}.` : "";
    field.value = shape.name;
    this.list();
  }

  edit(before, after) {
    this.remark = "";
    this.edits.make(before && featureOf(before), after && featureOf(after), this.frame, before?.chain);
  }

  undo() {
    this.remark = "";
    this.edits.undo();
  }

  download() {
    const features = this.shapes.filter(({ astray }) => !astray).map(featureOf);
    download("zones.geojson", JSON.stringify({ type: "FeatureCollection", birdsight: this.frame, features }));
  }

  changed() {
    if (!this.drawing) return;
    this.shapes = this.edits.applied(this.drawing, this.frame);
    this.unsaved = [...new Set(this.edits.pending.map(({ chain }) => chain))];
    this.list();
    this.onChange();
  }

  // Cards are kept, so that figures that arrive do not take the focus from a name that is being typed.
  list() {
    const [old, { faults, path, made }] = [this.cards, this.edits];
    this.cards = new Map();
    for (const shape of this.shapes.filter(({ level }) => level === this.level)) {
      const key = this.cards.has(shape.name) ? `${shape.name}\n${shape.chain}` : shape.name;
      const card = old.get(key) ?? byId("zone-list").appendChild(this.card());
      old.delete(key);
      this.cards.set(key, card);
      this.fill(card, shape, path && !faults.has(shape.chain) ? "Saving" : "Not saved");
    }
    for (const card of old.values()) card.remove();
    if (this.level === undefined) return;
    const causes = (this.unsaved ?? []).map((chain) => faults.get(chain)).filter(Boolean);
    const waiting = path ? causes.length : this.unsaved?.length;
    byId("unsaved").hidden = !waiting;
    setText("unsaved", `${counted(waiting ?? 0, "change", "changes")} not saved`);
    const promise = causes.length > 0 && "What is not saved is kept in this browser, and is saved as soon as it can be.";
    setText("zones-fault", [...new Set([this.fault, this.remark, ...causes, promise])].filter(Boolean).join(" "));
    byId("draw-zone").hidden = byId("draw-line").hidden = !this.editable;
    byId("undo").hidden = !this.editable || !made.length;
    byId("download-zones").hidden = byId("zones-how").hidden = !this.shapes.length;
    byId("zones-empty").hidden = this.cards.size > 0;
  }

  card() {
    const [field, remove] = [html("input", { spellcheck: false }), html("button", { class: "quiet" }, "Delete")];
    const title = html("div", { class: "title" }, field, html("span", { class: "badge warn" }), remove);
    const role = html("select", {});
    const card = html("li", { class: "card" }, title, role, html("p", { class: "note" }));
    role.addEventListener("change", () => this.edit(card.shape, { ...card.shape, role: role.value }));
    field.addEventListener("change", () => this.rename(card, field));
    remove.addEventListener("click", ({ detail }) => {
      if (detail > 1) return; // of a double click, on the card that has moved up
      byId("map").focus({ preventScroll: true });
      this.edit(card.shape, null);
    });
    return card;
  }

  fill(card, shape, mark) {
    const [[field, badge, remove], kind] = [card.firstChild.children, isLine(shape.geometry) ? "line" : "zone"];
    if (card.shape?.name !== shape.name) field.value = shape.name;
    if (card.shape !== shape) [field.ariaLabel, remove.ariaLabel] = [`Name of the ${kind}`, `Delete the ${kind}`];
    const role = card.children[1];
    if (role.ariaLabel !== `Role of the ${kind}`) {
      role.ariaLabel = `Role of the ${kind}`;
      role.replaceChildren(...Object.entries(ROLES[kind]).map(([value, words]) => html("option", { value }, words)));
    }
    if (role.value !== (shape.role ?? "")) role.value = shape.role ?? "";
    role.disabled = !this.editable;
    card.shape = shape;
    shape.figures = shape.astray ? { text: "It was drawn on a map whose cameras stood elsewhere." } : this.describe(shape);
    field.readOnly = remove.hidden = !this.editable;
    badge.hidden = !shape.unsaved;
    write(badge, shape.unsaved ? mark : "");
    write(card.lastChild, shape.figures.text);
  }

  get drawn() {
    return this.shapes.filter(({ astray, level }) => !astray && level === this.level);
  }

  draw(pen) {
    const colour = pen.colour("zone");
    for (const { geometry, unsaved } of this.drawn) {
      pen.trace(...pathsOf(geometry));
      if (!isLine(geometry)) pen.fill(colour, 0.13);
      pen.stroke(pen.colour("floor"), isLine(geometry) ? 5 : 3.5, 0.6);
      pen.stroke(colour, isLine(geometry) ? 3 : 1.5, 1, unsaved ? [9, 4] : []);
    }
    this.sketch.draw(pen);
  }

  drawNames(pen) {
    for (const { geometry, name, figures: { count } } of this.drawn) {
      const [path] = pathsOf(geometry);
      if (isLine(geometry)) this.drawSides(pen, path, pen.colour("zone"));
      const top = path.reduce((a, b) => (b[1] > a[1] ? b : a));
      const across = path.map(([x]) => x);
      const middle = isLine(geometry) ? top[0] : (Math.min(...across) + Math.max(...across)) / 2;
      pen.label(shortened(name, 24) + (count === undefined ? "" : ` · ${count ?? "?"}`), [middle, top[1]], -11, pen.colour("zone"));
    }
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
