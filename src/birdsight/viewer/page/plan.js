// Pinning the map to a floor plan, by pairs of clicks: one on the plan, and one on the map or in a video.

// The least-squares turn, scale and shift that take the first places to the second.
function fittedMove(from, to) {
  const [[x0, y0], [u0, v0]] = [centreOf(from), centreOf(to)];
  let [along, across, spread] = [0, 0, 0];
  from.forEach(([x, y], index) => {
    const [u, v] = to[index];
    along += (x - x0) * (u - u0) + (y - y0) * (v - v0);
    across += (x - x0) * (v - v0) - (y - y0) * (u - u0);
    spread += (x - x0) ** 2 + (y - y0) ** 2;
  });
  const [cos, sin] = [along / spread, across / spread];
  return ([x, y]) => [u0 + cos * (x - x0) - sin * (y - y0), v0 + sin * (x - x0) + cos * (y - y0)];
}

// Places on the plan are in widths of its picture, from its lower left corner.
class PlanTool {
  constructor({ videos }, map, onChange) {
    Object.assign(this, { map, onChange, served: videos !== null, onPlan: [], onMap: [] });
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
    const length_m = Number(byId("plan-length").value.replace(",", "."));
    const share = byId("plan-measure").value === "width" ? 1 : this.pairs >= 2 && apart(...this.onPlan);
    return length_m > 0 && share ? length_m / share : null;
  }

  async open(file) {
    const address = await new Promise((done) => {
      Object.assign(new FileReader(), { onloadend: ({ target }) => done(target.result) }).readAsDataURL(file);
    });
    byId("plan-file").value = "";
    const image = await loadedImage(address).catch(() => null);
    if (!image) return (byId("plan-fault").textContent = `${file.name} cannot be read as a picture. Save the plan as PNG or JPEG.`);
    if (!this.image) this.earlier = this.map.pictures.plan;
    Object.assign(this, { image, name: file.name, onPlan: [], onMap: [] });
    this.changed();
    this.viewport.bounds_m = [[0, 0], [1, image.height / image.width]];
    this.viewport.fit();
    byId("panes").scrollIntoView({ block: "nearest" });
  }

  click(place) {
    this.add(this.onMap, place);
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
    this.changed();
  }

  changed() {
    const { pairs, width_m, image } = this;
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
      laid && (width_m ? `The map will be scaled by ${fixed(scale, 3)}.` : "Give the length, to fix the scale."),
    ].filter(Boolean).join(" ");
    byId("plan-pin").disabled = !(laid && width_m);
    byId("plan-pane").hidden = byId("plan-steps").hidden = !image;
    byId("plan-start").hidden = Boolean(image);
    byId("plan-fault").textContent = byId("plan-command").textContent = "";
    this.onChange();
  }

  table() {
    const row = (place, index) => [...this.onMap[index], ...place.map((value) => value * this.width_m)].map((value) => value.toFixed(3));
    return `${["map_x_m,map_y_m,x_m,y_m", ...this.onPlan.slice(0, this.pairs).map(row)].join("\n")}\n`;
  }

  async pin() {
    byId("plan-pin").disabled = true;
    try {
      const { error_m } = await ask("/pin", "POST", { points: this.table(), plan: this.image.src.split(",")[1], plan_width: this.width_m });
      sessionStorage.pinned = this.pairs > 2 ? `Pinned. The error left is ${fixed(error_m, 2)} m.` : "Pinned.";
      location.reload();
    } catch (error) {
      byId("plan-fault").textContent = error.message;
      byId("plan-pin").disabled = false;
    }
  }

  hand() {
    download("pins.csv", this.table());
    const plan = /^[\w.-]+$/.test(this.name) ? this.name : "PLAN";
    byId("plan-command").textContent = `birdsight pin DIR pins.csv --plan ${plan} --plan-width ${this.width_m.toFixed(3)}`;
  }

  draw(mapPen) {
    if (!this.image) return;
    this.viewport.measure();
    this.pen.clear();
    this.pen.lay({ image: this.image, edge_m: [[0, 0], [1, 0]] }, 1);
    for (const [pen, places] of [[this.pen, this.onPlan], [mapPen, this.onMap]]) {
      places.forEach((place, index) => {
        pen.dot(place, 3.5, pen.colour("bad"));
        pen.label(`${index + 1}`, place, -13, pen.colour("bad"));
      });
    }
  }
}
