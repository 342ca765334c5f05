// Puts the live map together.

const PANEL_MS = 500; // figures that change faster cannot be read
const LAYOUT_MS = 1000; // between two requests for the layout
const NOTICES = {
  starting: ["warn", "Starting", "The map has not reported yet."],
  waiting: ["warn", "No map yet", "Let people walk through the cameras’ views."],
  blind: ["bad", "The map is blind", "No placed camera is running."],
  stalled: ["bad", "The map has stalled", ""],
  cut: ["bad", "No connection", "Trying again…"],
};

const layers = bindLayers(redraw);
const trails = new Trails();
const viewport = new Viewport(byId("map"), [[-2, -2], [2, 2]], redraw, (place) => (activeTool() ?? picker).click(place));
const map = new FloorMap(byId("floor"), byId("map"), viewport, [], trails);
const [picker, framing] = [new Picker(map, redraw), new Framing(viewport)];
const fleet = new Fleet((camera) => picker.camera(camera));
const zoneTool = new ZoneTool({ key: document.body.dataset.key, path: "api/v1/zones", describe: describeShape, refresh: refreshZones }, viewport, redraw);
const levels = new LevelSelector(document.body.dataset.key, () => {
  for (const each of [trails, framing]) each.forget();
  picker.pick({ person: picker.picked.person });
  showLevel();
});
let [state, layout, graph, fetching, listed_ms] = [undefined, undefined, undefined, false, -Infinity];
let [rows, current, fetched_ms] = [new Map(), false, -Infinity];

function activeTool() {
  return zoneTool.sketch.hint ? zoneTool.sketch : undefined;
}

const peopleShown = () => state.people.filter(({ level }) => level === levels.chosen?.name);

function describeShape({ savedName, geometry }) {
  const row = rows.get(savedName);
  if (!row) return { text: "" };
  const [{ total, watched }, count] = [row, isLine(geometry) ? undefined : current ? row.count : null];
  const now = count === null || (isLine(geometry) && !(watched && current)) ? "Not watched now" : count !== undefined && `${counted(count, "person", "people")} now`;
  const since = total?.since_s && `Since ${new Date(1000 * total.since_s).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  const past = total ? [totalsText(total), since] : layout.recorded ? ["Counting the past…"] : isLine(geometry) ? [totalsText(row), "Since birdsight started"] : [];
  return { count, text: [now, ...past].filter(Boolean).join("\n") };
}

// After a save, its answer has the drawing. Any other change comes with the next layout.
function refreshZones(answer) {
  if (answer) zoneTool.follow(answer.drawing, zoneTool.frame);
}

function redraw() {
  redraw.asked ??= requestAnimationFrame(draw);
}

function draw() {
  redraw.asked = undefined;
  const [now_ms, { picked }] = [performance.now(), picker];
  const people = trails.at(now_ms);
  map.draw(trails.time_s, people, { layers, picked }, layout?.placed ? [zoneTool] : []);
  picker.show(trails.time_s, people);
  fleet.show(picked.camera);
  graph?.show(trails.time_s, picked.camera);
  showHint(zoneTool.sketch.hint);
  clearTimeout(redraw.timer);
  if (trails.gliding(now_ms)) redraw.timer = setTimeout(redraw, GLIDE_FRAME_MS);
}

function hear(news) {
  const [before, now_ms] = [state, performance.now()];
  state = news;
  // Places of another frame wait for its layout, so that the map never shows two frames at once.
  if (layout?.frame !== state.frame) fetchLayout(true);
  else if (fleet.move(state.cameras) || state.layout !== layout.layout) fetchLayout(false);
  if (layout?.frame === state.frame) trails.add(state.time_s ?? 0, peopleShown(), now_ms);
  else trails.forget();
  rows = new Map([...state.zones, ...state.lines].map((row) => [row.name, row]));
  zoneTool.fault = state.zones_fault;
  showStatus(state.status, state.waiting_for);
  const links = (each) => each?.cameras.map(({ link, pose }) => link + !pose).join();
  if (now_ms - listed_ms > PANEL_MS || links(before) !== links(state)) showPanel();
  redraw();
}

function showPanel() {
  listed_ms = performance.now();
  const isHere = ({ name }) => !fleet.cameras.has(name) || isOn(fleet.cameras.get(name), levels.chosen);
  fleet.list(state.cameras.filter((each) => isHere(each) || each.link !== "running"));
  const cameras = state.cameras.filter((each) => each.pose && isHere(each)).map(({ pose }) => [pose.x_m, pose.y_m]);
  const holds = zoneTool.sketch.draft && framing.seen.length; // still, under the pointer
  if (holds || layout?.frame !== state.frame) return;
  framing.follow([...peopleShown().map(({ x_m, y_m }) => [x_m, y_m]), ...cameras]);
}

function showStatus(status, detail) {
  const [tone, title, words] = NOTICES[status] ?? [];
  const stale = status === "cut" || status === "stalled";
  const clock = state?.time_s ? new Date(1000 * state.time_s).toLocaleTimeString() : "";
  document.body.classList.toggle("stale", stale);
  current = !stale;
  zoneTool.list();
  Object.assign(byId("notice"), { hidden: !title, className: tone ?? "" });
  setText("notice-title", title ?? "");
  const told = status === "stalled" || status === "blind" ? "" : detail && sentence(detail);
  setText("notice-words", [stale && clock && `This is the map as it was at ${clock}.`, told || words].filter(Boolean).join(" "));
  setText("waiting", status === "mapping" && detail ? sentence(detail) : "");
  byId("status").className = `badge ${tone ?? "good"}`;
  setText("status", { mapping: "Live", cut: "Offline" }[status] ?? capital(status));
  setText("clock", clock);

  const cameras = stale ? [] : state.cameras;
  const [down, unplaced] = [({ link }) => link !== "running", ({ pose }) => !pose].map((test) => cameras.filter(test).length);
  const alarm = `${counted(down || unplaced, "camera", "cameras")} not ${down ? "running" : "placed"}`;
  byId("alarm").hidden = !down && !(unplaced && status === "mapping");
  setText("alarm", alarm);
  byId("unrecorded").hidden = stale || !state.recording_fault;
  setText("recording-fault", stale ? "" : state.recording_fault);
  const running = cameras.length && `${down ? `${cameras.length - down} of ` : ""}${counted(cameras.length, "camera", "cameras")}`;
  const people = status === "mapping" && counted(state.people.length, "person", "people");
  const dropped = !stale && state.malformed_messages && counted(state.malformed_messages, "malformed message", "malformed messages");
  setText("summary", [people, running, dropped].filter(Boolean).join(" · "));
}

// If it fails, the next state asks again.
async function fetchLayout(urgent) {
  if (fetching || (!urgent && layout.cameras.length && performance.now() < fetched_ms + LAYOUT_MS)) return;
  fetching = true;
  const { answers } = zoneTool.edits;
  const found = await ask("page/layout").catch(() => null);
  [fetching, fetched_ms] = [false, performance.now()];
  if (!found || answers !== zoneTool.edits.answers) return;
  const frame = found.drawing.birdsight;
  const move = zoneTool.frame && moveBetween(zoneTool.frame, frame);
  const stays = move && layout.bounds_m.every((place) => apart(move(place), place) < SAME_PLACES_M);
  if (!stays) for (const each of [trails, framing]) each.forget();
  layout = found;
  const placed = (layout.placed = fleet.describe(layout).some(({ stays }) => stays.length));
  if (layout.frame === state.frame) fleet.move(state.cameras);
  picker.picked.camera &&= fleet.cameras.get(picker.picked.camera.name);
  levels.offer(layout.levels);
  zoneTool.editable = layout.editable && placed;
  // A map that is starting has no frame yet, and what is being drawn must keep its own.
  zoneTool.follow(layout.drawing, placed ? frame : zoneTool.frame ?? frame);
  setText("zones-how", layout.editable ? "They are saved in the map’s folder, and counted as birdsight stats counts them." : "To change them, edit their file.");
  showFrame(layout);
  byId("scale").hidden = byId("scale-source").parentNode.hidden = !placed;
  await showLevel();
}

async function showLevel() {
  const level = levels.chosen;
  map.cameras = [...fleet.cameras.values()].filter((camera) => isOn(camera, level));
  if (layout.frame === state.frame) trails.add(state.time_s ?? 0, peopleShown(), performance.now());
  graph = new CameraGraph(map.cameras, layout.links, (camera) => picker.camera(camera));
  zoneTool.show(level.name);
  framing.fixed = [...level.bounds_m, ...zoneTool.drawn.flatMap(({ geometry }) => pathsOf(geometry).flat())];
  offerLayers({ floor: level.floors.length, plan: level.plan, coverage: layout.placed });
  showPanel();
  await map.loadPictures(level);
}

useClock({ zero_s: 0 });
bindTabs();
bindKeys({ map: viewport }, toolKeys(picker, () => zoneTool, activeTool));
offerLayers({ videos: false, heat: false, floor: false, plan: false });
setText("clock-source", "Times are shown in this device’s time zone.");
new Stream(hear, (reason) => {
  if (layout) layout.frame = undefined; // another start counts its frames anew
  showStatus("cut", reason);
  redraw();
});
