// Puts the report together.

const BETWEEN_FRAMES_S = 0.5;
const MOST_BLIND_NAMES = 4;

const run = JSON.parse(byId("run").textContent);
const [main] = run.maps; // the others are the groups that are not joined to it
const key = run.key ?? location.pathname;
if (run.clock) useClock(run.clock);
for (const each of run.maps) {
  each.cameras = each.cameras.map(withStays);
  for (const level of each.levels) level.map = each;
}
const layers = bindLayers(redraw);
const levels = new LevelSelector(key, showLevel);
levels.offer(run.maps.flatMap((each) => each.levels));
const firstTracks = await unpackedStretch(run.stretch);
let [drawing, tracks, cameraList, graph, asked] = [false, undefined, undefined, undefined, undefined];

const viewport = new Viewport(byId("map"), levels.chosen.bounds_m, redraw, (place) => (activeTool() ?? picker).click(place));
const map = new FloorMap(byId("floor"), byId("map"), viewport);
const picker = new Picker(map, redraw);
const timeline = new Timeline(redraw, () => run.videos && calendar.step(1, { play: true }));
const calendar = new Calendar(run, goTo);
const pickCamera = (camera) => picker.camera(camera);
for (const each of run.maps) {
  const query = each.group && `?group=${encodeURIComponent(each.group)}`;
  const about = { key: key + query, refresh: (answer) => refreshZones(each, answer) };
  Object.assign(each, { frame: each.drawing.birdsight, zoneTool: new ZoneTool({ ...about, describe: describeShape }, viewport, redraw) });
}
const zoneTool = () => levels.chosen.map.zoneTool;
const planTool = new PlanTool(run, key, map, redraw);
const [joinTool, maskTool] = [new JoinTool(run, key, map, levels, redraw), new MaskTool(run, key, redraw)];
const corrector = new Corrector(run, { picker, timeline, levels, showMoment, refresh: () => goTo(calendar.shown, { keep: true }) });
const figures = new Figures(run, levels, { calendar, showMoment, onHeat });
const onDrag = (...drag) => maskTool.dragVideo(...drag);
const videos = new Videos(run, { onChange: redraw, onCamera: pickCamera, onClick: clickVideo, onDrag, isCurrent, tools: [maskTool, joinTool] });

function unpackedStretch(stretch) {
  return Promise.all(levels.levels.map((level) => Tracks.from(stretch.levels[level.key], stretch)));
}

// From now on, the page has these rows. Whoever is picked stays so.
function hold(stretch, unpacked) {
  const person = stretch.ids.indexOf(run.stretch.ids[picker.picked.person]);
  picker.picked.person = person < 0 ? undefined : person;
  run.stretch = stretch;
  levels.levels.forEach((level, index) => Object.assign(level, { tracks: unpacked[index], estimates: new Map() }));
  for (const each of run.maps) {
    for (const camera of each.cameras) {
      const moved = stretch.cameras.find(({ name }) => name === camera.name);
      if (moved && camera.stays.length) Object.assign(camera, withStays(moved), { travels: true });
    }
    const query = new URLSearchParams({ group: each.group, ...spanQuery(stretch.span_s) });
    if (run.videos) each.zoneTool.edits.path = `/zones?${query}`;
    each.figures = stretch.figures?.[each.group] ?? each.figures;
  }
  videos.follow(stretch.ids);
  setText("zones-stretch", stretch.span_s ? `These figures are for ${stretchText(stretch.span_s)}.` : "");
}

function spanQuery(span_s) {
  return span_s ? { start_s: span_s[0], end_s: span_s[1] } : {};
}

// Shows a stretch of a long recording, or with none all of a short one. `keep` stays at the same moment.
async function goTo(span_s, { time_s, keep, play } = {}) {
  if (run.videos) {
    const own = (asked = ask(`/stretch?${new URLSearchParams(spanQuery(span_s))}`));
    calendar.say("Loading…");
    try {
      const stretch = await own;
      if (stretch.edition !== run.edition || levels.levels.some((level) => !stretch.levels[level.key])) {
        byId("changed").hidden = false;
        throw new Error("The run has changed. Reload this page.");
      }
      const unpacked = await unpackedStretch(stretch);
      if (asked !== own) return;
      const isCorrected = run.revision !== stretch.revision;
      [run.revision, span_s] = [stretch.revision, span_s && stretch.span_s];
      hold(stretch, unpacked);
      if (isCorrected) {
        corrector.list();
        figures.forget();
      }
    } catch (error) {
      return asked === own && calendar.say(error.message);
    } finally {
      if (asked === own) asked = undefined;
    }
  }
  cover(span_s, keep ? timeline.time_s : time_s);
  for (const each of run.maps) each.zoneTool.list();
  showTracks();
  if (play) timeline.play(true);
}

async function showMoment(time_s) {
  const span_s = calendar.around(time_s);
  timeline.play(false);
  if (span_s === calendar.shown) return timeline.seek(time_s);
  await goTo(span_s, { time_s });
  if (calendar.shown[0] === span_s[0] && calendar.shown[1] <= time_s) await goTo([time_s, span_s[1]], { time_s }); // in a crowd
}

// By default, it begins when somebody is there.
function cover(span_s, time_s) {
  const trodden = levels.levels.map((level) => level.tracks).filter(({ pieces }) => pieces.length);
  const rows_s = trodden.length ? [Math.min(...trodden.map(({ start_s }) => start_s)), Math.max(...trodden.map(({ end_s }) => end_s))] : [0, 0];
  const [start_s, end_s] = span_s ?? rows_s;
  const comings_s = trodden.flatMap(({ pieces, margin_s }) => pieces.filter(({ to_s }) => to_s > start_s).map(({ from_s }) => from_s + margin_s));
  const first_s = comings_s.reduce((a, b) => Math.min(a, b), end_s);
  timeline.cover([start_s, end_s], time_s ?? (first_s < end_s ? first_s : start_s));
  calendar.show(span_s);
  describeRun();
}

// Of the level's cameras, those that gave no picture then, and whether any did or may have.
function blindAt(time_s) {
  const placed = map.cameras.filter(({ stays }) => stays.length);
  const isOff = ({ name }) => run.stretch.recorded_s[name]?.every(([from_s, to_s]) => time_s < from_s - BETWEEN_FRAMES_S || time_s > to_s + BETWEEN_FRAMES_S);
  const off = placed.filter(isOff).map(({ name }) => shortened(name, 20));
  return { off, isRecorded: !off.length || off.length < placed.length };
}

function onHeat(isOn) {
  const box = byId("layers").querySelector("[name=heat]");
  if (isOn !== undefined && box.checked !== isOn) box.click();
  showTracks();
}

function showTracks() {
  map.setTracks((tracks = levels.chosen.tracks), figures.heatMap);
  timeline.showCrowd(tracks, (time_s) => blindAt(time_s).isRecorded);
  redraw();
}

async function showLevel() {
  const level = levels.chosen;
  const cameras = level.map.cameras.filter((camera) => isOn(camera, level));
  [cameraList, graph] = [new CameraList(cameras, pickCamera), new CameraGraph(cameras, level.map.links, pickCamera)];
  map.cameras = cameras;
  picker.pick({ person: picker.picked.person });
  showTracks();
  figures.fetch();
  for (const each of run.maps) each.zoneTool.show(each === level.map ? level.name : undefined);
  joinTool.follow();
  if (!joinTool.movable) Object.assign(viewport, { bounds_m: level.bounds_m }).fit();
  showFrame(level.map);
  const source = level.map.reference === null ? "the input" : `camera ${level.map.reference}`;
  setText("clock-source", `Times are those of ${source}${run.clock ? `, in the time zone ${run.clock.timezone}` : ""}.`);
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

// Whether an answer's ids are this page's. After another page's correction, the tracks are fetched again.
function isCurrent({ edition, revision }) {
  if (edition !== run.edition) byId("changed").hidden = false;
  else if (revision !== run.revision && !asked) goTo(calendar.shown, { keep: true });
  return edition === run.edition && revision === run.revision;
}

function describeShape({ savedName, geometry }) {
  const { map: own, estimates } = levels.chosen;
  const row = own.figures.find(({ zone, line }) => savedName !== undefined && (zone ?? line) === savedName);
  if (row) return { text: watchedText(row) };
  if (run.videos && savedName !== undefined && !own.figures.length) return { text: "Counting…" };
  const text = JSON.stringify(geometry);
  if (!estimates.has(text)) estimates.set(text, countedRow(tracks, geometry, run.counting));
  return { text: `${totalsText(estimates.get(text))}\nEstimated by this page` };
}

function showZones(each, answer) {
  isCurrent(answer);
  if (`${answer.span_s}` === `${run.stretch.span_s}`) each.figures = answer.figures;
  each.zoneTool.fault = answer.zones_fault ?? "";
  if (JSON.stringify(answer.drawing.features) !== JSON.stringify((each.zoneTool.drawing ?? answer.drawing).features)) figures.forget();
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
  setText("date", local ? local(time_s).date : "");
  const { off, isRecorded } = blindAt(time_s);
  const names = off.length > MOST_BLIND_NAMES ? counted(off.length, "camera", "cameras") : listed(off);
  setText("present", isRecorded || people.length ? counted(people.length, "person", "people") : "not recorded");
  setText("blind", !off.length ? "" : isRecorded ? `No picture from ${names}` : "Nothing was recorded at this time");
  corrector.show();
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
  const { ids } = run.stretch;
  const people = !run.days && (ids.length ? `${counted(ids.length, "person", "people")} tracked` : "nobody tracked");
  const cameras = main.cameras.length && counted(main.cameras.length, "camera", "cameras");
  const length = run.days ? calendar.text : ids.length && durationText(timeline.end_s - timeline.start_s);
  const apart = run.maps.length > 1 && `${counted(run.maps.length - 1, "group", "groups")} not joined`;
  byId("summary").textContent = [cameras, people, length, apart].filter(Boolean).join(" · ");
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
  { " ": () => timeline.play(!timeline.playing), ",": step(-1), ".": step(1), ...toolKeys(picker, zoneTool, activeTool, corrector) },
  { ArrowLeft: step(-1), ArrowRight: step(1), ArrowDown: step(-1), ArrowUp: step(1) },
);

hold(run.stretch, firstTracks);
cover(calendar.first);
const shown = showLevel();
for (const each of run.maps) showZones(each, { ...run, ...each, span_s: run.stretch.span_s, zones_fault: run.zones_faults?.[each.group] });
corrector.list();
addEventListener("focus", () => run.maps.forEach((each) => refreshZones(each)));
byId("changed").addEventListener("click", () => location.reload());
timeline.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
await shown;
if (run.videos && run.stretch.span_s) for (const each of run.maps) refreshZones(each);
await planTool.resume();
