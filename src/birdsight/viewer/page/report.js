// Puts the report together.

const run = JSON.parse(byId("run").textContent);
const [main] = run.maps; // the others are the groups that are not joined to it
run.ids = run.stretch.ids;
const key = run.key ?? location.pathname;
for (const each of run.maps) {
  each.cameras = each.cameras.map(withStays);
  for (const level of each.levels) Object.assign(level, { map: each, tracks: await Tracks.from(run.stretch.levels[level.key], run.ids), estimates: new Map() });
}
const layers = bindLayers(redraw);
const levels = new LevelSelector(key, showLevel);
levels.offer(run.maps.flatMap((each) => each.levels));
const trodden = levels.levels.map((level) => level.tracks).filter(({ pieces }) => pieces.length);
const span_s = trodden.length ? [Math.min(...trodden.map(({ start_s }) => start_s)), Math.max(...trodden.map(({ end_s }) => end_s))] : [0, 0];
let [drawing, tracks, cameraList, graph] = [false, undefined, undefined, undefined];

const viewport = new Viewport(byId("map"), levels.chosen.bounds_m, redraw, (place) => (activeTool() ?? picker).click(place));
const map = new FloorMap(byId("floor"), byId("map"), viewport);
const picker = new Picker(map, redraw);
const timeline = new Timeline(span_s, redraw);
const pickCamera = (camera) => picker.camera(camera);
for (const each of run.maps) {
  const query = each.group && `?group=${encodeURIComponent(each.group)}`;
  const about = { key: key + query, path: run.videos && `/zones${query}`, refresh: (answer) => refreshZones(each, answer) };
  Object.assign(each, { frame: each.drawing.birdsight, zoneTool: new ZoneTool({ ...about, describe: describeShape }, viewport, redraw) });
}
const zoneTool = () => levels.chosen.map.zoneTool;
const planTool = new PlanTool(run, key, map, redraw);
const [joinTool, maskTool] = [new JoinTool(run, key, map, levels, redraw), new MaskTool(run, key, redraw)];
const onDrag = (...drag) => maskTool.dragVideo(...drag);
const videos = new Videos(run, { onChange: redraw, onCamera: pickCamera, onClick: clickVideo, onDrag, isCurrent, tools: [maskTool, joinTool] });

async function showLevel() {
  const level = levels.chosen;
  const cameras = level.map.cameras.filter((camera) => isOn(camera, level));
  [tracks, cameraList, graph] = [level.tracks, new CameraList(cameras, pickCamera), new CameraGraph(cameras, level.map.links, pickCamera)];
  Object.assign(map, { cameras, tracks });
  picker.pick({ person: picker.picked.person });
  timeline.showCrowd(tracks);
  for (const each of run.maps) each.zoneTool.show(each === level.map ? level.name : undefined);
  joinTool.follow();
  if (!joinTool.movable) Object.assign(viewport, { bounds_m: level.bounds_m }).fit();
  showFrame(level.map);
  const day = span_s[0] > UNIX_TIME_S ? `, in UTC from ${new Date(1000 * span_s[0]).toISOString().slice(0, 10)}` : "";
  setText("clock-source", `Times are those of ${level.map.reference === null ? "the input" : `camera ${level.map.reference}`}${day}.`);
  await map.loadPictures(level);
  if (level === levels.chosen) planTool.follow(level);
}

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
  return [zoneTool().sketch, maskTool, joinTool, planTool].find((tool) => tool.hint);
}

function isCurrent(edition) {
  if (edition !== run.edition) byId("changed").hidden = false;
  return edition === run.edition;
}

function describeShape({ savedName, geometry }) {
  const { map: { figures }, estimates } = levels.chosen;
  const row = figures.find(({ zone, line }) => savedName !== undefined && (zone ?? line) === savedName);
  if (row) return { text: totalsText(row) };
  const text = JSON.stringify(geometry);
  if (!estimates.has(text)) estimates.set(text, countedRow(tracks, geometry, run.counting));
  return { text: `${totalsText(estimates.get(text))}\nEstimated by this page` };
}

function showZones(each, answer) {
  isCurrent(answer.edition);
  [each.figures, each.zoneTool.fault] = [answer.figures, answer.zones_fault ?? ""];
  each.zoneTool.follow(answer.drawing, each.frame);
}

// Another tab or program may have changed them. An answer that a save has overtaken is out of date.
async function refreshZones(each, answer) {
  if (answer || !run.videos) return answer && showZones(each, answer);
  const { answers, path } = each.zoneTool.edits;
  const found = await ask(path).catch(() => null);
  if (found && answers === each.zoneTool.edits.answers) showZones(each, found);
}

function redraw() {
  if (!drawing) requestAnimationFrame(draw);
  drawing = true;
}

function draw(now_ms) {
  timeline.advance(now_ms);
  const { time_s } = timeline;
  const [people, state] = [tracks.at(time_s), { layers, picked: picker.picked }];
  videos.show(time_s, timeline.playing, state, map.cameras, joinTool.camera);
  map.draw(time_s, people, state, [zoneTool(), joinTool, planTool]);
  cameraList.show(time_s, state.picked.camera);
  graph.show(time_s, state.picked.camera);
  showHint(activeTool()?.hint);
  offerLayers({ floor: levels.chosen.floors.length, plan: map.pictures.plan, videos: run.videos?.length, coverage: levels.chosen.map.reference !== null });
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
    const move = moveBetween({ landmarks }, levels.chosen.map.frame);
    if (move) activeTool()?.click(move(place_m));
    else activeTool()?.refuse("The run has changed. Reload this page.");
  } catch (error) {
    activeTool()?.refuse(error.message);
  }
}

function describeRun() {
  const unplaced = main.cameras.filter((camera) => toneOf(camera) === "bad").length;
  const people = run.ids.length ? `${counted(run.ids.length, "person", "people")} tracked` : "nobody tracked";
  const cameras = main.cameras.length && counted(main.cameras.length, "camera", "cameras");
  const length = run.ids.length && durationText(span_s[1] - span_s[0]);
  const apart = run.maps.length > 1 && `${counted(run.maps.length - 1, "group", "groups")} not joined`;
  byId("summary").textContent = [cameras, people, length, apart, run.stretch.span_s && "the last hour of a long recording"].filter(Boolean).join(" · ");
  Object.assign(byId("alarm"), { hidden: !unplaced, textContent: `${counted(unplaced, "camera", "cameras")} not placed` });
  byId("zones-how").textContent = run.videos
    ? "They are saved in the run’s folder, where birdsight stats finds them."
    : "This page cannot save, so this browser keeps your changes. Download them into the run’s folder, and birdsight stats counts them.";
}

const step = (seconds) => () => timeline.seek(timeline.time_s + seconds);
bindTabs();
// These two take over the videos and the map, so each ends with its tab.
for (const [tab, tool] of [["groups", joinTool], ["masks", maskTool]]) {
  new MutationObserver(() => byId(`${tab}-tab`).hidden && tool.cancel()).observe(byId(`${tab}-tab`), { attributeFilter: ["hidden"] });
}
bindKeys(
  { map: viewport, plan: planTool.viewport },
  { " ": () => timeline.play(!timeline.playing), ",": step(-1), ".": step(1), ...toolKeys(picker, zoneTool, activeTool) },
  { ArrowLeft: step(-1), ArrowRight: step(1), ArrowDown: step(-1), ArrowUp: step(1) },
);

const shown = showLevel();
describeRun();
for (const each of run.maps) showZones(each, { ...each, edition: run.edition, zones_fault: run.zones_faults?.[each.group] });
addEventListener("focus", () => run.maps.forEach((each) => refreshZones(each)));
byId("changed").addEventListener("click", () => location.reload());
timeline.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
await shown;
await planTool.resume();
