// Puts the page together.

const PICK_PX = 22;

const run = JSON.parse(byId("run").textContent);
const tracks = await Tracks.from(run.tracks);
const state = { layers: bindLayers(redraw), picked: {} };
let drawing = false;

const viewport = new Viewport(byId("map"), run.bounds_m, redraw, (place) => (activeTool() ? activeTool().click(place) : pickAt(place)));
const map = new FloorMap(byId("floor"), byId("map"), viewport, run.cameras, tracks);
const timeline = new Timeline(tracks, redraw);
const cameraList = new CameraList(run.cameras, pickCamera);
const graph = new CameraGraph(run.cameras, run.links, pickCamera);
const [zoneTool, planTool] = [new ZoneTool(run, viewport, redraw), new PlanTool(run, map, redraw)];
const videos = new Videos(run, tracks, { onChange: redraw, onCamera: pickCamera, onClick: clickVideo });

function activeTool() {
  return [zoneTool, planTool].find((tool) => tool.hint);
}

function redraw() {
  if (!drawing) requestAnimationFrame(draw);
  drawing = true;
}

function draw(now_ms) {
  timeline.advance(now_ms);
  const { time_s } = timeline;
  const people = tracks.at(time_s);
  videos.show(time_s, timeline.playing, state);
  map.draw(time_s, people, state, [zoneTool, planTool]);
  cameraList.show(time_s, state.picked.camera);
  graph.show(state.picked.camera);
  showHint(activeTool()?.hint);
  offerLayers({ floor: run.floor, plan: map.pictures.plan, videos: run.videos?.length, coverage: run.reference !== null });
  const length_m = viewport.roundLength(SCALE_BAR_PX);
  byId("scale-bar").style.width = `${length_m * viewport.px_per_m}px`;
  setText("scale-length", `${Number(length_m.toPrecision(1))} m`);
  setText("clock", clockText(time_s));
  setText("present", counted(people.length, "person", "people"));
  setText("picked", personText(state.picked.person, people));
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
  if (camera.stays.length) viewport.reveal(poseAt(camera, timeline.time_s).stay.place_m);
}

function pickAt(place) {
  const cameras = run.cameras.filter((camera) => camera.stays.length);
  const choices = [
    ...tracks.at(timeline.time_s).map((each) => [{ person: each.person }, each.place]),
    ...cameras.map((camera) => [{ camera }, poseAt(camera, timeline.time_s).stay.place_m]),
  ];
  let [nearest, least_m] = [{}, PICK_PX / viewport.px_per_m];
  for (const [choice, at] of choices) if (apart(at, place) < least_m) [nearest, least_m] = [choice, apart(at, place)];
  pick(nearest);
}

function pickNextPerson() {
  const people = tracks.at(timeline.time_s);
  const next = people.find(({ person }) => person > (state.picked.person ?? -1)) ?? people[0];
  pick({ person: next?.person });
  if (next) viewport.reveal(next.place);
}

// While a tool is in use, a click in a video is one on the floor that it shows.
async function clickVideo(person, floorAt) {
  if (!activeTool()) return pick({ camera: state.picked.camera, person });
  const fault = byId(activeTool() === zoneTool ? "zones-fault" : "plan-fault");
  await floorAt().then((place) => activeTool()?.click(place), (error) => (fault.textContent = error.message));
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
  const origin = run.origin_deg?.map((degrees) => fixed(degrees, 6));
  byId("origin").textContent = origin ? `North is up, and (0, 0) is at latitude ${origin[0]}, longitude ${origin[1]}.` : "";
  if (run.videos && sessionStorage.pinned) {
    byId("plan-done").textContent = sessionStorage.pinned;
    delete sessionStorage.pinned;
    showTab("plan");
  }
}

bindTabs();
bindKeys(timeline, { map: viewport, plan: planTool.viewport }, {
  n: pickNextPerson,
  N: pickNextPerson,
  Backspace: () => activeTool()?.undo(),
  Escape: () => (byId("layers").open ? (byId("layers").open = false) : zoneTool.draft ? zoneTool.cancel() : pick({})),
});
byId("map").addEventListener("pointermove", () => zoneTool.draft && redraw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

describeRun();
timeline.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
for (const name of ["floor", "plan"].filter((each) => run[each])) {
  map.setPicture(name, { image: await loadedImage(run[name].address), edge_m: run[name].edge_m });
  redraw();
}
