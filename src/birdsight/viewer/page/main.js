// Puts the page together.

const ZOOM_STEP = 1.5;
const PAN_PX = 60;
const PICK_PX = 22;

const run = JSON.parse(byId("run").textContent);
const tracks = await Tracks.from(run.tracks);
const state = { layers: { views: true, trails: true, labels: true }, picked: {} };
let drawing = false;

const viewport = new Viewport(byId("map"), run.bounds_m, redraw, pickAt);
const map = new FloorMap(byId("floor"), byId("map"), viewport, run.cameras, tracks);
const timeline = new Timeline(tracks, redraw);
const cameraList = new CameraList(run.cameras, pickCamera);
const graph = new CameraGraph(run.cameras, run.links, pickCamera);

function redraw() {
  if (!drawing) requestAnimationFrame(draw);
  drawing = true;
}

function draw(now_ms) {
  timeline.advance(now_ms);
  const { time_s } = timeline;
  const people = tracks.at(time_s);
  map.draw(time_s, people, state);
  cameraList.show(time_s, state.picked.camera);
  graph.show(state.picked.camera);
  const length_m = viewport.roundLength(SCALE_BAR_PX);
  byId("scale-bar").style.width = `${length_m * viewport.px_per_m}px`;
  byId("scale-length").textContent = `${Number(length_m.toPrecision(1))} m`;
  byId("clock").textContent = clockText(time_s);
  byId("present").textContent = counted(people.length, "person", "people");
  byId("picked").hidden = state.picked.person === undefined;
  byId("picked").textContent = personText(state.picked.person, people);
  drawing = false;
  if (timeline.playing) redraw();
}

function personText(person, people) {
  if (person === undefined) return "";
  const found = people.find((each) => each.person === person);
  if (!found) return `Person ${tracks.ids[person]} · not here now`;
  return [
    `Person ${found.id}`,
    `(${found.place.map((value) => fixed(value, 2)).join(", ")}) m`,
    found.heading_deg !== null && `facing ${fixed(((found.heading_deg + 540) % 360) - 180, 0)}°`,
    found.speed_m_s !== null && `${fixed(found.speed_m_s, 1)} m/s`,
  ].filter(Boolean).join(" · ");
}

function pick(picked) {
  state.picked = picked;
  redraw();
}

function pickCamera(camera) {
  pick(camera === state.picked.camera ? {} : { camera });
  viewport.reveal(poseAt(camera, timeline.time_s).stay.place_m);
}

function pickAt([x, y]) {
  const cameras = run.cameras.filter((camera) => camera.stays.length);
  const choices = [
    ...tracks.at(timeline.time_s).map(({ person, place }) => [{ person }, place]),
    ...cameras.map((camera) => [{ camera }, poseAt(camera, timeline.time_s).stay.place_m]),
  ];
  let [nearest, least_px] = [{}, PICK_PX];
  for (const [choice, place] of choices) {
    const [choice_x, choice_y] = viewport.toScreen(place);
    const apart_px = Math.hypot(choice_x - x, choice_y - y);
    if (apart_px < least_px) [nearest, least_px] = [choice, apart_px];
  }
  pick(nearest);
}

function pickNextPerson() {
  const people = tracks.at(timeline.time_s);
  const next = people.find(({ person }) => person > (state.picked.person ?? -1)) ?? people[0];
  pick({ person: next?.person });
  if (next) viewport.reveal(next.place);
}

function describeRun() {
  const unplaced = run.cameras.filter((camera) => toneOf(camera) === "bad").length;
  const people = tracks.ids.length ? `${counted(tracks.ids.length, "person", "people")} tracked` : "nobody tracked";
  const cameras = run.cameras.length && counted(run.cameras.length, "camera", "cameras");
  const length = tracks.ids.length && durationText(tracks.end_s - tracks.start_s);
  byId("summary").textContent = [cameras, people, length].filter(Boolean).join(" · ");
  Object.assign(byId("alarm"), { hidden: !unplaced, textContent: `${counted(unplaced, "camera", "cameras")} not placed` });
  [byId("scale-hint").textContent, byId("scale-source").textContent] = scaleTexts(run.scale);
  const day = tracks.start_s > UNIX_TIME_S ? `, in UTC from ${new Date(1000 * tracks.start_s).toISOString().slice(0, 10)}` : "";
  byId("clock-source").textContent = `Times are those of ${run.reference === null ? "the input" : `camera ${run.reference}`}${day}.`;
}

const step = (seconds) => () => timeline.seek(timeline.time_s + seconds);
const panning = (right, down) => () => viewport.pan(right * PAN_PX, down * PAN_PX);
const KEYS = {
  " ": () => timeline.play(!timeline.playing),
  ",": step(-1),
  ".": step(1),
  "+": () => viewport.zoom(ZOOM_STEP),
  "=": () => viewport.zoom(ZOOM_STEP),
  "-": () => viewport.zoom(1 / ZOOM_STEP),
  0: () => viewport.fit(),
  n: pickNextPerson,
  N: pickNextPerson,
  Escape: () => pick({}),
};
const KEYS_WITH_FOCUS = {
  map: { ArrowLeft: panning(1, 0), ArrowRight: panning(-1, 0), ArrowUp: panning(0, 1), ArrowDown: panning(0, -1) },
  time: { ArrowLeft: step(-1), ArrowRight: step(1), ArrowDown: step(-1), ArrowUp: step(1) },
};

document.addEventListener("keydown", (event) => {
  const taken = event.target.matches(event.key === " " ? "button, select" : "select");
  const action = KEYS_WITH_FOCUS[event.target.id]?.[event.key] ?? KEYS[event.key];
  if (!action || taken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["fit", 0]]) byId(id).addEventListener("click", KEYS[key]);
for (const button of byId("layers").children) {
  button.addEventListener("click", () => {
    state.layers[button.dataset.layer] = !state.layers[button.dataset.layer];
    button.setAttribute("aria-pressed", state.layers[button.dataset.layer]);
    redraw();
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

describeRun();
timeline.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
