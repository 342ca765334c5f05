// Each camera's poses, and its verdict as a card.

const LONG_LIST = 8;

// A stretch of time in which a camera has one pose.
class Stay {
  constructor([start_s, end_s, x, y, z, heading_deg, pitch_deg], view) {
    Object.assign(this, { start_s: start_s ?? -Infinity, end_s: end_s ?? Infinity, place_m: [x, y, z], heading_deg, pitch_deg, view });
  }

  // Places of its view, on the map.
  laid(places) {
    const [[x, y], turn] = [this.place_m, (this.heading_deg * Math.PI) / 180];
    const [cos, sin] = [Math.cos(turn), Math.sin(turn)];
    return places.map(([ahead, left]) => [x + ahead * cos - left * sin, y + ahead * sin + left * cos]);
  }
}

const withStays = (camera) => ({ ...camera, stays: camera.stays.map((row) => new Stay(row, camera.views[row.at(-1)])) });

// Where the camera stands at that time, or where it last stood if it is lost.
function poseAt({ stays }, time_s) {
  const stay = stays[lastBy(0, stays.length - 1, (index) => stays[index].start_s <= time_s)];
  return { stay, lost: time_s < stay.start_s || time_s >= stay.end_s };
}

const wasKnocked = ({ moves, travels }) => moves.length > 0 && !travels;
const toneOf = (camera) => (camera.verdict.status === "not placed" ? "bad" : wasKnocked(camera) ? "warn" : "good");
const isLost = (camera, time_s) => camera.stays.length > 0 && poseAt(camera, time_s).lost;
const toneAt = (camera, time_s) => (isLost(camera, time_s) ? "warn" : toneOf(camera));

function showTone(node, tone) {
  for (const each of ["good", "warn", "bad"]) node.classList.toggle(each, each === tone);
}

function poseText({ place_m: [x, y, z], heading_deg, pitch_deg }) {
  const tilt = `${fixed(Math.abs(pitch_deg), 0)}° ${pitch_deg < 0 ? "up" : "down"}`;
  return `At (${fixed(x, 2)}, ${fixed(y, 2)}) m, ${fixed(z, 2)} m up\nFacing ${fixed(heading_deg, 0)}°, looking ${tilt}`;
}

function makeText({ image_size, lens, time_offset_s }) {
  const field = lens && `${fixed(lens.field_deg, 0)}° ${lens.model === "fisheye" ? "fisheye" : "across"}`;
  const clock = Math.abs(time_offset_s) >= 0.005 && `clock ${time_offset_s > 0 ? "+" : ""}${fixed(time_offset_s, 2)} s`;
  return [image_size.join("×"), field, clock].filter(Boolean).join(" · ");
}

function movesText(camera) {
  const losses = camera.moves.filter(({ placed }) => !placed).length;
  if (!wasKnocked(camera)) return `it is ${losses ? `lost ${losses === 1 ? "once" : `${losses} times`}` : "never lost"} on its way`;
  return camera.moves.map(({ time_s, placed }) => `${placed ? "in a new pose" : "off the map"} from ${momentText(time_s)}`).join("; ");
}

function verdictText({ status, position_m, heading_deg }) {
  const bounds = [position_m !== null && `±${fixed(position_m, 2)} m`, heading_deg !== null && `±${fixed(heading_deg, 1)}°`];
  return [capital(status), ...bounds].filter(Boolean).join(" ");
}

function cameraCard(camera, onPick) {
  const { reason, advice } = camera.verdict;
  const name = html(camera.stays.length ? "button" : "span", { class: "name" }, camera.name);
  if (camera.stays.length) name.addEventListener("click", () => onPick(camera));
  return html(
    "li",
    { class: `card camera ${toneOf(camera)}` },
    html("div", { class: "title" }, name, html("span", { class: "badge" }, verdictText(camera.verdict))),
    reason && html("p", {}, sentence(reason)),
    (camera.travels || wasKnocked(camera)) && html("p", {}, sentence(movesText(camera))),
    advice && html("p", { class: "advice" }, sentence(advice)),
    html("p", { class: "note pose" }),
    html("p", { class: "note" }, makeText(camera)),
  );
}

class CameraList {
  constructor(cameras, onPick) {
    const urgency = (camera) => ["bad", "warn", "good"].indexOf(toneOf(camera));
    const ordered = [...cameras].sort((a, b) => urgency(a) - urgency(b));
    this.cards = new Map(ordered.map((camera) => [camera, cameraCard(camera, onPick)]));
    byId("camera-list").replaceChildren(...this.cards.values());
    byId("camera-list").classList.toggle("long", cameras.length > LONG_LIST);
    byId("cameras").hidden = !cameras.length;
    if (cameras.some((camera) => camera.verdict.position_m !== null)) {
      byId("bounds-note").textContent = "± is the 95 % bound on place and heading, with the map’s frame and scale aside.";
    }
  }

  show(time_s, picked) {
    for (const [camera, card] of this.cards) {
      card.classList.toggle("picked", camera === picked);
      if (!camera.stays.length) continue;
      const { stay, lost } = poseAt(camera, time_s);
      showTone(card, toneAt(camera, time_s));
      write(card.querySelector(".badge"), lost ? "Lost" : verdictText(camera.verdict));
      write(card.querySelector(".pose"), lost ? "No pose at this time" : poseText(stay));
    }
  }
}
