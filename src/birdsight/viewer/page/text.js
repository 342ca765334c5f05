// Elements and wording. Strings only ever become text nodes, so no name can turn into markup.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
const setText = (id, text) => write(byId(id), text);

const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const centreOf = (places) => [0, 1].map((axis) => sum(places.map((place) => place[axis])) / places.length);
const between = (a, b, share) => [a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])];
const sum = (values) => values.reduce((a, b) => a + b, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fixed = (value, digits) => Number(value.toFixed(digits)).toFixed(digits).replace("-", "−");
const percentText = (share) => `${share && Math.max(Math.round(100 * share), 1)}\u00a0%`;
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const listed = (names) => new Intl.ListFormat("en-GB").format(names);
const shortened = (name, most) => ([...name].length > most ? `${[...name].slice(0, most - 1).join("")}…` : name);
const capital = (words) => words[0].toUpperCase() + words.slice(1);
const sentence = (words) => capital(words) + (/[.!?]$/.test(words) ? "" : ".");

// The last index for which the test holds, as it does for all before it. If there is none, the first.
function lastBy(first, last, holds) {
  while (first < last) {
    const middle = (first + last + 1) >> 1;
    if (holds(middle)) first = middle;
    else last = middle - 1;
  }
  return first;
}

let local; // gives a time's local date and time of day, once the start is known

function useClock({ timezone, zero_s }) {
  const [two, options] = ["2-digit", { timeZone: timezone, hourCycle: "h23", weekday: "short", year: "numeric" }];
  const format = new Intl.DateTimeFormat("en-GB", { ...options, month: two, day: two, hour: two, minute: two, second: two, fractionalSecondDigits: 1 });
  local = (time_s) => {
    const parts = Object.fromEntries(format.formatToParts(Math.round((zero_s + time_s) * 10) * 100).map(({ type, value }) => [type, value]));
    const { weekday, year, month, day, hour, minute, second, fractionalSecond } = parts;
    return { date: `${weekday} ${year}-${month}-${day}`, time: `${hour}:${minute}:${second}.${fractionalSecond}` };
  };
}

const momentText = (time_s) => (local ? `${local(time_s).date} ${local(time_s).time.slice(0, 8)}` : clockText(time_s));

function stretchText([start_s, end_s]) {
  if (!local) return [start_s, end_s].map((time_s) => clockText(time_s).slice(0, -2)).join(" to ");
  const [from, to] = [start_s, end_s].map(local);
  const digits = end_s - start_s < 600 ? 8 : 5;
  return `${from.date} ${from.time.slice(0, digits)} to ${end_s - start_s > 86400 / 2 ? `${to.date} ` : ""}${to.time.slice(0, digits)}`;
}

function clockText(time_s) {
  if (local) return local(time_s).time;
  const stamp = new Date(Math.round(Math.abs(time_s) * 10) * 100).toISOString().slice(11, 21);
  const hours = Math.floor((Math.abs(time_s) + 0.05) / 3600);
  return (time_s < -0.05 ? "−" : "") + (hours ? hours + stamp.slice(2) : stamp.slice(3).replace(/^0/, ""));
}

function durationText(length_s) {
  const seconds = Math.round(length_s);
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return minutes ? `${minutes} min${seconds % 60 ? ` ${seconds % 60} s` : ""}` : `${seconds} s`;
}

function showFrame({ scale, origin_deg }) {
  [byId("scale-hint").textContent, byId("scale-source").textContent] = scaleTexts(scale);
  const origin = origin_deg?.map((degrees) => fixed(degrees, 6));
  setText("origin", origin ? `North is up, and (0, 0) is at latitude ${origin[0]}, longitude ${origin[1]}.` : "");
}

// A few words for the scale bar, and the whole account.
function scaleTexts({ source, length_m, error_percent, advice }) {
  const length = length_m === null ? "" : ` of ${fixed(length_m, 2)}\u00a0m`;
  const percent = error_percent == null ? "" : `${fixed(error_percent, 0)}\u00a0%`;
  const bound = percent && ` Distances are right to within ${percent} (a 95\u00a0% bound).`;
  const cure = advice ? ` To narrow that, ${advice}.` : "";
  const hint = (words) => [percent && `±${percent}`, words].filter(Boolean).join(", ");
  if (source === "given rig" || source === "pins") {
    return [hint(""), `Metres are those of the rig or the points that were given.${bound}${cure}`];
  }
  if (source !== "assumed stature") {
    return [hint(`from a ${source}${length}`), `Metres come from the given ${source}${length}.${bound}${cure}`];
  }
  const usual = " One known length fixes the scale: people’s stature, a camera’s height, or two cameras’ distance.";
  return [hint(`assuming a stature${length}`), `Metres rest on an assumed typical stature${length}.${bound}${cure || usual}`];
}
