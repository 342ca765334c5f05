// Puts the report together.

const run = JSON.parse(byId("run").textContent);
run.cameras = run.cameras.map(withStays);
const tracks = await Tracks.from(run.tracks);
const layers = bindLayers(redraw);
let drawing = false;

const viewport = new Viewport(byId("map"), run.bounds_m, redraw, (place) => (activeTool() ?? picker).click(place));
const map = new FloorMap(byId("floor"), byId("map"), viewport, run.cameras, tracks);
const picker = new Picker(map, redraw);
const timeline = new Timeline(tracks, redraw);
const pickCamera = (camera) => picker.camera(camera);
const cameraList = new CameraList(run.cameras, pickCamera);
const graph = new CameraGraph(run.cameras, run.links, pickCamera);
const [key, frame] = [run.key ?? location.pathname, run.drawing.birdsight];
const zoneTool = new ZoneTool({ key, path: run.videos && "/zones", describe: describeShape, refresh: refreshZones }, viewport, redraw);
const planTool = new PlanTool(run, key, map, redraw);
const videos = new Videos(run, tracks, { onChange: redraw, onCamera: pickCamera, onClick: clickVideo, isCurrent });
const estimates = new Map();
let figures = [];

function showDetection() {
  const total = (key) => sum(run.detection.map((camera) => camera[key]));
  const [general, student] = [total("general_detector"), total("student")].map((count) => counted(count, "picture", "pictures"));
  const boxes = total("audited_boxes");
  const agreed = boxes ? `, and they agreed on ${fixed((100 * total("agreed_boxes")) / boxes, 0)} % of ${counted(boxes, "box", "boxes")}` : "";
  const audit = `The general detector checked ${total("audited").toLocaleString("en")} of the student’s most doubtful pictures${agreed}.`;
  byId("detection").hidden = !run.detection.length;
  setText("detection-shares", total("student") ? `The student did ${student}, and the general detector ${general}. ${audit}` : `The general detector did all ${general}.`);
}
showDetection();

function activeTool() {
  return [zoneTool.sketch, planTool].find((tool) => tool.hint);
}

function isCurrent(edition) {
  if (edition !== run.edition) byId("changed").hidden = false;
  return edition === run.edition;
}

function describeShape({ savedName, geometry }) {
  const row = figures.find(({ zone, line }) => savedName !== undefined && (zone ?? line) === savedName);
  if (row) return { text: totalsText(row) };
  const text = JSON.stringify(geometry);
  if (!estimates.has(text)) estimates.set(text, countedRow(tracks, geometry, run.counting));
  return { text: `${totalsText(estimates.get(text))}\nEstimated by this page` };
}

function showZones(answer) {
  isCurrent(answer.edition);
  [figures, zoneTool.fault] = [answer.figures, answer.zones_fault ?? ""];
  zoneTool.follow(answer.drawing, frame);
}

// Another tab or program may have changed them. An answer that a save has overtaken is out of date.
async function refreshZones(answer) {
  if (answer || !run.videos) return answer && showZones(answer);
  const { answers } = zoneTool.edits;
  const found = await ask("/zones").catch(() => null);
  if (found && answers === zoneTool.edits.answers) showZones(found);
}

function redraw() {
  if (!drawing) requestAnimationFrame(draw);
  drawing = true;
}

function draw(now_ms) {
  timeline.advance(now_ms);
  const { time_s } = timeline;
  const [people, state] = [tracks.at(time_s), { layers, picked: picker.picked }];
  videos.show(time_s, timeline.playing, state);
  map.draw(time_s, people, state, [zoneTool, planTool]);
  cameraList.show(time_s, state.picked.camera);
  graph.show(time_s, state.picked.camera);
  showHint(activeTool()?.hint);
  offerLayers({ floor: run.floor, plan: map.pictures.plan, videos: run.videos?.length, coverage: run.reference !== null });
  setText("clock", clockText(time_s));
  setText("present", counted(people.length, "person", "people"));
  picker.show(time_s, people);
  drawing = false;
  if (timeline.playing) redraw();
}

// While a tool is in use, a click in a video is one on the floor that it shows.
async function clickVideo(person, floorAt) {
  if (!activeTool()) return picker.pick({ camera: picker.picked.camera, person });
  try {
    const { place_m, landmarks } = await floorAt();
    const move = moveBetween({ landmarks }, frame);
    if (move) activeTool()?.click(move(place_m));
    else activeTool()?.refuse("The run has changed. Reload this page.");
  } catch (error) {
    activeTool()?.refuse(error.message);
  }
}

function describeRun() {
  const unplaced = run.cameras.filter((camera) => toneOf(camera) === "bad").length;
  const people = tracks.ids.length ? `${counted(tracks.ids.length, "person", "people")} tracked` : "nobody tracked";
  const cameras = run.cameras.length && counted(run.cameras.length, "camera", "cameras");
  const length = tracks.ids.length && durationText(tracks.end_s - tracks.start_s);
  byId("summary").textContent = [cameras, people, length].filter(Boolean).join(" · ");
  Object.assign(byId("alarm"), { hidden: !unplaced, textContent: `${counted(unplaced, "camera", "cameras")} not placed` });
  showFrame(run);
  byId("zones-how").textContent = run.videos
    ? "They are saved in the run’s folder, where birdsight stats finds them."
    : "This page cannot save, so this browser keeps your changes. Download them into the run’s folder, and birdsight stats counts them.";
  const day = tracks.start_s > UNIX_TIME_S ? `, in UTC from ${new Date(1000 * tracks.start_s).toISOString().slice(0, 10)}` : "";
  byId("clock-source").textContent = `Times are those of ${run.reference === null ? "the input" : `camera ${run.reference}`}${day}.`;
}

const step = (seconds) => () => timeline.seek(timeline.time_s + seconds);
bindTabs();
bindKeys(
  { map: viewport, plan: planTool.viewport },
  { " ": () => timeline.play(!timeline.playing), ",": step(-1), ".": step(1), ...toolKeys(picker, zoneTool, activeTool) },
  { ArrowLeft: step(-1), ArrowRight: step(1), ArrowDown: step(-1), ArrowUp: step(1) },
);

describeRun();
showZones(run);
addEventListener("focus", () => refreshZones());
byId("changed").addEventListener("click", () => location.reload());
timeline.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
await map.loadPictures(run);
await planTool.resume();
