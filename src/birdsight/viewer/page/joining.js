// Joining a group to the map: by dragging and turning it, or by pairs of clicks in a camera's video and on the map.

const FEWEST_FLOOR_POINTS = 4;
const GRIP_PX = 16;
const WATCHED_M = 5; // a joined group is taken to reach this far ahead of its cameras
const MOST_GHOST_ROWS = 5000;
const POSE_FIELDS = ["join-x", "join-y", "join-turn", "join-scale"];

const numberIn = (id) => Number(byId(id).value.replace(",", ".").replace("−", "-"));
const boundsOf = (places) => [Math.min, Math.max].map((end) => [0, 1].map((axis) => end(...places.map((place) => place[axis]))));
const cornersOf = ([[left, bottom], [right, top]]) => [[left, bottom], [right, bottom], [right, top], [left, top]];
const landmarksOf = ({ drawing }, cameras) =>
  Object.fromEntries(Object.entries(drawing.birdsight.landmarks).filter(([name]) => cameras.some((camera) => camera.name === name)));

// What can be put on the map: each group, joined or not, and each camera that is placed nowhere.
function movablesOf([main, ...groups]) {
  const apart = groups.map((map) => ({ group: map.group, map, level: map.levels[0], cameras: map.cameras, state: "Not joined" }));
  const joined = [...Map.groupBy(main.cameras.filter(({ group, stays }) => group && stays.length), ({ group }) => group)].map(
    ([group, cameras]) => ({ group, map: main, level: main.levels.find((level) => isOn(cameras[0], level)), cameras, state: "Joined" }),
  );
  const lone = main.cameras.filter(({ name, stays }) => !stays.length && !apart.some(({ cameras }) => cameras.some((each) => each.name === name)));
  return [...apart, ...joined, ...lone.map((camera) => ({ group: camera.name, cameras: [camera], state: "Not placed" }))];
}

class JoinTool {
  // `levels` is the page's selector.
  constructor({ maps, videos }, key, map, levels, onChange) {
    Object.assign(this, { main: maps[0], map, levels, onChange, kept: new Kept("sessionStorage", `${key} join`) });
    const movables = movablesOf(maps);
    if (!movables.length) dropTab("groups");
    byId("group-list").append(...movables.map((each) => this.card(each, videos)));
    setText("groups-how", videos ? "" : "To join them, open the run with birdsight view, or give their places to birdsight pin.");
    byId("level-names").append(...this.main.levels.filter(({ name }) => name).map(({ name }) => html("option", {}, name)));
    byId("join-steps").addEventListener("input", ({ target }) => {
      const known = target.id === "join-level" && this.main.levels.find(({ name }) => name === target.value.trim());
      if (known) byId("join-height").value = known.height_m;
      this.changed();
    });
    byId("join").addEventListener("click", () => this.join());
    byId("join-close").addEventListener("click", () => this.cancel());
    map.viewport.grab = (place) => this.grab(place);
    showDone(this.kept, "groups");
  }

  card(movable, videos) {
    const { group, cameras, state, level } = movable;
    const button = (words, camera) => Object.assign(html("button", {}, words), { onclick: () => this.start(movable, camera) });
    const drags = videos && level && button(state === "Joined" ? "Move it" : "Drag it onto the map");
    const filmed = cameras.filter(({ name, moves }) => videos?.includes(name) && !moves.length);
    return html(
      "li",
      { class: `card ${state === "Joined" ? "good" : "bad"}` },
      html("div", { class: "title" }, html("span", { class: "name" }, `${level ? "Group" : "Camera"} ${group}`), html("span", { class: "badge" }, state)),
      level && html("p", { class: "note" }, listed(cameras.map(({ name }) => name)), level.name && ` · ${level.name}`),
      html("p", { class: "row" }, drags, ...filmed.map((camera) => button(`Click floor points in ${camera.name}`, camera))),
    );
  }

  // With a `camera`, by clicks in its video.
  async start(movable, camera) {
    const isJoined = movable.map === this.main;
    if (isJoined || this.levels.chosen.map !== this.main) this.levels.choose(isJoined ? movable.level : this.main.levels[0]);
    Object.assign(this, { movable, camera, inVideo: [], onMap: [], floors: [] });
    this.follow();
    const { bounds_m, plan } = this.levels.chosen;
    const inView = [...bounds_m, ...(plan?.edge_m ?? []), ...(this.map.pictures.plan ? [topLeftOf(this.map.pictures.plan)] : [])];
    if (!camera) {
      const watched = movable.cameras.flatMap(({ stays: [stay] }) => stay?.laid([[0, 0], [WATCHED_M, 0]]) ?? []);
      this.bounds_m = isJoined ? boundsOf(watched.flatMap(([x, y]) => [[x - 1, y - 1], [x + 1, y + 1]])) : movable.level.bounds_m;
      const [low, high] = this.bounds_m;
      const beside = [bounds_m[1][0] + 0.6 * (high[0] - low[0]), centreOf(bounds_m)[1]];
      this.set(...(isJoined ? centreOf(this.bounds_m) : beside), 0, 1);
      inView.push(...[...this.bounds_m, this.grip].map((place) => this.moved(place)));
    }
    this.map.viewport.bounds_m = boundsOf(inView);
    this.map.viewport.fit();
    this.changed();
    const floors = await Promise.all((camera ? [] : movable.level.floors.filter(({ group }) => !isJoined || group === movable.group)).map(loadedPicture));
    if (movable === this.movable) this.floors = floors;
    this.onChange();
  }

  // The level that is shown is the one that is offered.
  follow() {
    const { map, name, height_m } = this.levels.chosen;
    [byId("join-level").value, byId("join-height").value] = [name, height_m];
    if (map !== this.main) this.cancel();
  }

  cancel() {
    this.movable = this.camera = undefined;
    this.changed();
  }

  get hint() {
    if (!this.movable) return null;
    if (!this.camera) return [`Drag group ${this.movable.group} to its place, and turn it by its handle`];
    const ahead = this.inVideo.length - this.onMap.length;
    const where = ahead < 0 ? "in the video" : ahead ? "on the map" : "in the video or on the map";
    return [`Click floor point ${this.pairs + 1} ${where}`, this.inVideo.length + this.onMap.length > 0 && ["Undo", () => this.undo()]];
  }

  get pairs() {
    return Math.min(this.inVideo.length, this.onMap.length);
  }

  // The group's pose is what its fields say, so that it can be typed too.
  set(...pose) {
    POSE_FIELDS.forEach((id, index) => (byId(id).value = Number(pose[index].toFixed([2, 2, 1, 3][index]))));
    this.changed();
  }

  get pose() {
    return POSE_FIELDS.map(numberIn);
  }

  moved(place) {
    const [[x, y, turn_deg, scale], middle] = [this.pose, centreOf(this.bounds_m)];
    return new Stay([0, 0, x, y, 0, turn_deg]).laid([place.slice(0, 2).map((value, axis) => scale * (value - middle[axis]))])[0];
  }

  // The handle, in the group's frame.
  get grip() {
    const [low, high] = this.bounds_m;
    return [(low[0] + high[0]) / 2, high[1] + 0.12 * (high[1] - low[1])];
  }

  // Gives what a drag from that place does, unless it moves the map.
  grab(from) {
    if (!this.movable || this.camera) return undefined;
    const [x, y, turn_deg, scale] = this.pose;
    if (apart(from, this.moved(this.grip)) * this.map.viewport.px_per_m < GRIP_PX) {
      return ([u, v]) => this.set(x, y, (Math.atan2(x - u, v - y) * 180) / Math.PI, scale);
    }
    const outline = cornersOf(this.bounds_m).map((place) => this.moved(place));
    if (edgesOf([...outline, outline[0]]).some((edge) => leftOf(...edge, from) < 0)) return undefined;
    return ([u, v]) => this.set(x + u - from[0], y + v - from[1], turn_deg, scale);
  }

  // A second click on the same side moves its point.
  click(place, side = this.onMap) {
    if (this.camera) side[this.pairs] = place;
    this.changed();
  }

  clickVideo(pixel) {
    if (this.camera) this.click(pixel, this.inVideo);
    return Boolean(this.camera);
  }

  undo() {
    const kept = Math.max(this.inVideo.length, this.onMap.length, 1) - 1;
    for (const side of [this.inVideo, this.onMap]) side.splice(kept);
    this.changed();
  }

  refuse(fault) {
    setText("join-fault", fault);
  }

  changed() {
    const { movable, camera } = this;
    byId("join-steps").hidden = !movable;
    byId("group-list").hidden = Boolean(movable);
    byId("join-pose").hidden = Boolean(camera);
    const lacking = camera && this.pairs < FEWEST_FLOOR_POINTS;
    const isSound = [...(camera ? [] : this.pose), numberIn("join-height")].every(Number.isFinite);
    setText("join-state", lacking ? `${FEWEST_FLOOR_POINTS} or more points are needed. Spread them over the floor that ${camera.name} sees.` : isSound ? "" : "Write plain numbers, like 3.5.");
    byId("join").disabled = lacking || !isSound;
    this.refuse("");
    this.onChange();
  }

  // The landmarks say which frames the places are in, since this page may be older than a pin.
  async join() {
    const { movable: { group, map, cameras }, camera, main } = this;
    const pairs = camera ? this.inVideo.slice(0, this.pairs).map((pixel, index) => [pixel, this.onMap[index]]) : this.bounds_m.map((place) => [place, this.moved(place)]);
    const frames = { landmarks: landmarksOf(main, main.cameras.filter((each) => !each.group)), group_landmarks: map ? landmarksOf(map, cameras) : {} };
    const level = { level: byId("join-level").value.trim().normalize(), level_height_m: numberIn("join-height") };
    byId("join").disabled = true;
    setText("join-state", "Tracking the people again…");
    try {
      const { error_m } = await ask("/join", "POST", { group, camera: camera?.name ?? "", pairs, ...frames, ...level });
      this.kept.set("done", `Group ${group} is on the map.${camera ? ` The error left is ${fixed(error_m, 2)} m.` : ""}`);
      this.levels.kept.set("key", levelKey(level.level));
      location.reload();
    } catch (error) {
      this.changed();
      this.refuse(error.message);
    }
  }

  draw(pen) {
    if (!this.movable) return;
    if (this.camera) return drawNumbered(pen, this.onMap);
    if (!this.pose.every(Number.isFinite)) return;
    const [colour, pose, { level: { tracks }, cameras, map }] = [pen.colour("warn"), this.pose, this.movable];
    const move = fittedMove(this.bounds_m, this.bounds_m.map((place) => this.moved(place)));
    for (const { image, edge_m } of this.floors) pen.lay({ image, edge_m: edge_m.map(move) }, 0.6);
    const stride = Math.ceil(tracks.columns.time.length / MOST_GHOST_ROWS);
    pen.trace(...(map === this.main ? [] : tracks.pieces).map(({ first, last }) => tracks.places(first, last, stride).map(move)));
    pen.stroke(colour, 1, 0.45);
    const outline = cornersOf(this.bounds_m).map(move);
    pen.trace([...outline, outline[0]], [centreOf(outline.slice(2)), move(this.grip)]);
    pen.fill(colour, 0.07);
    pen.stroke(colour, 1.5, 1, [6, 4]);
    pen.dot(move(this.grip), 9, colour, "↻");
    for (const { name, stays: [stay] } of cameras.filter(({ stays }) => stays.length)) {
      this.map.drawCamera({ place_m: move(stay.place_m), heading_deg: stay.heading_deg + pose[2] }, true, false);
      pen.label(shortened(name, 20), move(stay.place_m), -19, colour);
    }
  }

  marksIn(camera) {
    return camera.name === this.camera?.name ? this.inVideo : [];
  }

  drawIn(camera, pen) {
    drawNumbered(pen, this.marksIn(camera));
  }
}

function topLeftOf({ image, edge_m: [[x, y], [u, v]] }) {
  return [x - ((v - y) * image.height) / image.width, y + ((u - x) * image.height) / image.width];
}
