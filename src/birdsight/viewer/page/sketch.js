// The zone or line that is being drawn. It outlasts a reload, and follows the map's frame.

const SNAP_PX = 9; // a click this near the first or last corner finishes the shape
const LEAST_CORNERS = { Polygon: 3, LineString: 2 };
const SHORTEST_M = 0.1;
const NARROWEST_M = 0.02;

const isLine = ({ type }) => type.endsWith("LineString");
const pathsOf = ({ type, coordinates }) =>
  ({ LineString: [coordinates], MultiPolygon: coordinates.flat() })[type] ?? coordinates;
const edgesOf = (path) => path.slice(1).map((end, index) => [path[index], end]);
const leftOf = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
const lengthOf = (path) => sum(edgesOf(path).map((edge) => apart(...edge)));
const areaOf = (ring) => Math.abs(sum(edgesOf(ring).map((edge) => leftOf(ring[0], ...edge)))) / 2;

function distanceTo([a, b], place) {
  const along = ((place[0] - a[0]) * (b[0] - a[0]) + (place[1] - a[1]) * (b[1] - a[1])) / (apart(a, b) ** 2 || 1);
  return apart(place, between(a, b, clamp(along, 0, 1)));
}

// Why these corners make no shape.
function flawOf(geometry) {
  const [path] = pathsOf(geometry);
  if (isLine(geometry)) return lengthOf(path) < SHORTEST_M && "The line is too short";
  const edges = edgesOf(path);
  const parts = ([a, b], [c, d]) => leftOf(a, b, c) * leftOf(a, b, d) < 0;
  if (edges.some((one) => edges.some((other) => parts(one, other) && parts(other, one)))) return "The outline crosses itself";
  if (areaOf(path) < (NARROWEST_M * lengthOf(path)) / 2) return "The outline encloses nothing";
  return edges.some((edge) => path.some((corner) => !edge.includes(corner) && distanceTo(edge, corner) < 0.002)) && "The outline touches itself";
}

class Sketch {
  constructor(key, viewport, onChange, onFinish) {
    Object.assign(this, { viewport, onChange, onFinish, kept: new Kept("sessionStorage", key) });
    byId("map").addEventListener("pointermove", () => this.draft && onChange());
  }

  get hint() {
    if (!this.draft) return null;
    const { type, corners } = this.draft;
    const text = this.fault || (type === "Polygon" ? "Click the zone’s corners" : "Click the line’s ends");
    return [text, this.canFinish && ["Finish", () => this.finish()], corners.length > 0 && ["Undo", () => this.undo()], ["Cancel", () => this.cancel()]];
  }

  get canFinish() {
    return this.draft?.corners.length >= LEAST_CORNERS[this.draft?.type];
  }

  follow(frame) {
    const draft = this.draft ?? this.kept.get("draft");
    const move = draft && moveBetween(draft.frame, frame);
    this.frame = frame;
    if (draft && !Object.keys(frame.landmarks).length && Object.keys(draft.frame.landmarks).length) return; // the map is starting
    this.set(move ? { ...draft, frame, corners: draft.corners.map(move) } : undefined, this.fault);
  }

  set(draft, fault) {
    Object.assign(this, { draft, fault });
    this.kept.set("draft", draft?.corners.length > 0 && draft);
    this.onChange();
  }

  start(type) {
    this.set({ type, corners: [], frame: this.frame });
    byId("map").focus({ preventScroll: true });
    byId("stage").scrollIntoView({ block: "nearest" });
  }

  click(place) {
    const { corners, type } = this.draft;
    const near = (corner) => corner && apart(corner, place) * this.viewport.px_per_m < SNAP_PX;
    if (near(corners.at(-1)) || (type === "Polygon" && near(corners[0]))) return this.finish();
    this.set({ ...this.draft, corners: [...corners, place] });
  }

  refuse(fault) {
    this.set(this.draft, fault);
  }

  undo() {
    this.set({ ...this.draft, corners: this.draft.corners.slice(0, -1) });
  }

  cancel() {
    this.set(undefined);
  }

  finish() {
    if (!this.canFinish) return;
    const { type } = this.draft, corners = this.draft.corners.map((place) => place.map((value) => Number(value.toFixed(3))));
    const geometry = { type, coordinates: type === "Polygon" ? [[...corners, corners[0]]] : corners };
    const flaw = flawOf(geometry);
    if (flaw) return this.refuse(flaw);
    this.onFinish(geometry);
    this.cancel();
  }

  draw(pen) {
    if (!this.draft) return;
    const [{ corners, type }, colour] = [this.draft, pen.colour("zone")];
    const pointing = byId("map").matches(":hover, .aiming");
    pen.trace([...corners, ...(pointing ? [this.viewport.toFloor(this.viewport.pointer)] : [])]);
    if (type === "Polygon") pen.fill(colour, 0.1);
    pen.stroke(colour, 2, 1, [5, 4]);
    for (const corner of corners) pen.dot(corner, 4, colour);
  }
}
