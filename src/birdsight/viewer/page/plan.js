// Pinning the map to a floor plan, by pairs of clicks: one on the plan, and one on the map or in a video.

const UNITS_M = { "": 1, m: 1, metre: 1, meter: 1, cm: 0.01, mm: 0.001, ft: 0.3048, feet: 0.3048, foot: 0.3048, "'": 0.3048, in: 0.0254, inches: 0.0254, '"': 0.0254 };

// From "20", "20,5 m", "2050cm" or "67 ft 3 in". NaN for anything else.
function metresOf(text) {
  const plain = text.toLowerCase().replaceAll(",", ".").replace(/[’′]/g, "'").replace(/[”″]/g, '"').replace(/(metre|meter)s/g, "$1");
  const parts = [...plain.matchAll(/\s*(\d*\.?\d+)\s*([a-z'"]*)\s*/gy)];
  const whole = sum(parts.map(([part]) => part.length)) === plain.length && (parts.length === 1 || parts.every(([, , unit]) => unit));
  return whole ? sum(parts.map(([, number, unit]) => number * UNITS_M[unit])) : NaN;
}

// As a shell takes it, for a file of this machine.
function quoted(path) {
  const word = path.startsWith("-") ? `./${path}` : path;
  if (/^[\w./:-]+$/.test(word)) return word;
  return `'${word.replaceAll("'", navigator.platform.startsWith("Win") ? "''" : "'\\''")}'`;
}

// Places on the plan are in widths of its picture, from its lower left corner.
class PlanTool {
  constructor({ videos, maps: [{ drawing }], frame }, key, map, onChange) {
    Object.assign(this, { map, onChange, frame, about: drawing.birdsight, served: videos !== null, onPlan: [], onMap: [] });
    this.kept = new Kept("sessionStorage", `${key} plan`);
    this.viewport = new Viewport(byId("plan"), [[0, 0], [1, 1]], onChange, (place) => this.add(this.onPlan, place), [12, 12]);
    this.pen = new Pen(byId("plan"), this.viewport);
    byId("choose-plan").addEventListener("click", () => byId("plan-file").click());
    byId("plan-file").addEventListener("change", ({ target }) => target.files.length && this.open(target.files[0]));
    for (const id of ["plan-length", "plan-measure"]) byId(id).addEventListener("input", () => this.changed());
    byId("plan-pin").textContent = this.served ? "Pin the run to the plan" : "Download the points";
    byId("plan-pin").addEventListener("click", () => (this.served ? this.pin() : this.hand()));
    byId("plan-close").addEventListener("click", () => this.cancel());
  }

  get hint() {
    if (!this.image) return null;
    const [ahead, number] = [this.onPlan.length - this.onMap.length, this.pairs + 1];
    const onMap = this.served && !byId("videos").hidden ? "on the map or in a video" : "on the map";
    const text = ahead < 0 ? `Click point ${number} on the plan` : ahead ? `Click point ${number} ${onMap}` : `Click point ${number} on either side`;
    return [text, this.onPlan.length + this.onMap.length > 0 && ["Undo", () => this.undo()]];
  }

  get pairs() {
    return Math.min(this.onPlan.length, this.onMap.length);
  }

  get width_m() {
    const length_m = metresOf(byId("plan-length").value);
    const share = byId("plan-measure").value === "width" ? 1 : this.pairs >= 2 && apart(...this.onPlan);
    return length_m > 0 && share ? length_m / share : null;
  }

  async open(file) {
    const address = await new Promise((done) => {
      Object.assign(new FileReader(), { onloadend: ({ target }) => done(target.result) }).readAsDataURL(file);
    });
    byId("plan-file").value = "";
    await this.show({ name: file.name, address }, [], []);
  }

  // After a reload, the clicks go on where they were.
  async resume() {
    const [picture, clicks] = [this.kept.get("picture"), this.kept.get("clicks")];
    showDone(this.kept, "plan");
    if (!picture || !clicks) return;
    const move = moveBetween(clicks.about, this.about);
    [byId("plan-length").value, byId("plan-measure").value] = [clicks.length, clicks.measure];
    await this.show(picture, move ? clicks.onPlan : [], move ? clicks.onMap.map(move) : []);
    showTab("plan");
  }

  // The plan is for the level that is shown, whose pictures have just been loaded.
  follow(level) {
    Object.assign(this, { level, earlier: this.map.pictures.plan });
    if (level.map.group) this.cancel();
    else if (this.image) this.changed();
    byId("plan-apart").hidden = !level.map.group;
    byId("plan-start").hidden = Boolean(this.image || level.map.group);
  }

  async show({ name, address }, onPlan, onMap) {
    const image = await loadedImage(address).catch(() => null);
    if (!image) return (byId("plan-fault").textContent = `${name} cannot be read as a picture. Save the plan as PNG or JPEG.`);
    if (!this.image) this.earlier = this.map.pictures.plan;
    Object.assign(this, { image, name, onPlan, onMap });
    this.kept.set("picture", { name, address });
    this.changed();
    this.viewport.bounds_m = [[0, 0], [1, image.height / image.width]];
    this.viewport.fit();
    byId("panes").scrollIntoView({ block: "nearest" });
  }

  click(place) {
    this.add(this.onMap, place);
  }

  refuse(fault) {
    byId("plan-fault").textContent = fault;
  }

  // A second click on the same side moves its point.
  add(places, place) {
    places[this.pairs] = place;
    this.changed();
  }

  undo() {
    const kept = Math.max(this.onPlan.length, this.onMap.length) - 1;
    for (const places of [this.onPlan, this.onMap]) places.splice(Math.max(kept, 0));
    this.changed();
  }

  cancel() {
    Object.assign(this, { image: undefined, onPlan: [], onMap: [] });
    this.kept.set("picture", null);
    this.changed();
  }

  changed() {
    const { pairs, width_m, image, about } = this;
    const [length, measure] = ["plan-length", "plan-measure"].map((id) => byId(id).value);
    this.kept.set("clicks", image && { onPlan: this.onPlan, onMap: this.onMap, about, length, measure });
    const [onPlan, onMap] = [this.onPlan, this.onMap].map((places) => places.slice(0, pairs));
    const toMap = pairs >= 2 && fittedMove(onPlan, onMap);
    const edge_m = toMap && [toMap([0, 0]), toMap([1, 0])];
    const laid = edge_m && apart(...edge_m) > 0;
    this.map.setPicture("plan", laid ? { image, edge_m } : image ? undefined : this.earlier);
    const scale = laid && width_m ? width_m / apart(...edge_m) : 1;
    const errors_m = laid && pairs > 2 ? onPlan.map((place, index) => scale * apart(toMap(place), onMap[index])) : [];
    byId("plan-errors").replaceChildren(...errors_m.map((error_m, index) => html("li", {}, `Point ${index + 1} is off by ${fixed(error_m, 2)} m`)));
    byId("plan-state").textContent = [
      pairs < 2 && "Two pairs are needed. Choose spots on the floor that are far apart.",
      pairs === 2 && "Two pairs always fit. A third shows how right they are.",
      laid && width_m && `The map will be scaled by ${fixed(scale, 3)}.`,
      length.trim() ? !(metresOf(length) > 0) && "Write the length like 20.5 m, 2050 cm or 67 ft." : laid && "Give the length, to fix the scale.",
    ].filter(Boolean).join(" ");
    byId("plan-pin").disabled = !(laid && width_m);
    byId("plan-pane").hidden = byId("plan-steps").hidden = !image;
    byId("plan-start").hidden = Boolean(image);
    for (const id of ["plan-fault", "plan-how", "plan-command"]) setText(id, "");
    this.onChange();
  }

  // `map_frame` lets `pin` follow the pins that were made since this page was.
  table() {
    const row = (place, index) => [...this.onMap[index], ...place.map((value) => value * this.width_m)].map((value) => value.toFixed(3));
    const rows = this.onPlan.slice(0, this.pairs).map((place, index) => `${row(place, index)},${this.frame ?? ""}\n`);
    return `map_x_m,map_y_m,x_m,y_m,map_frame\n${rows.join("")}`;
  }

  async pin() {
    byId("plan-pin").disabled = true;
    try {
      const plan = { plan: this.image.src.split(",")[1], plan_width: this.width_m, plan_level: this.level.name, landmarks: this.about.landmarks };
      const { error_m } = await ask("/pin", "POST", { points: this.table(), ...plan });
      this.kept.set("done", this.pairs > 2 ? `Pinned. The error left is ${fixed(error_m, 2)} m.` : "Pinned.");
      this.cancel();
      location.reload();
    } catch (error) {
      byId("plan-fault").textContent = error.message;
      byId("plan-pin").disabled = false;
    }
  }

  hand() {
    download("pins.csv", this.table());
    const folder = location.protocol === "file:" && decodeURIComponent(new URL(".", location).pathname).replace(/^\/(?=\w:)/, "");
    const where = folder ? `the folder that holds pins.csv and ${this.name}` : `the run’s folder, with pins.csv and ${this.name} in it`;
    setText("plan-how", `Run this in ${where}:`);
    const level = this.level.map.levels.length > 1 ? ` --plan-level=${quoted(this.level.name)}` : "";
    setText("plan-command", `birdsight pin ${quoted(folder || ".")} pins.csv --plan ${quoted(this.name)} --plan-width ${this.width_m.toFixed(3)}${level}`);
  }

  draw(mapPen) {
    if (!this.image) return;
    this.viewport.measure();
    this.pen.clear();
    this.pen.lay({ image: this.image, edge_m: [[0, 0], [1, 0]] }, 1);
    drawNumbered(this.pen, this.onPlan);
    drawNumbered(mapPen, this.onMap);
  }
}
