// The camera graph: the joined cameras at the top, and the groups and lone cameras that are off the map below.

const GRAPH_WIDTH = 328;
const MOST_IN_RING = 12;
const PER_ROW = 4;
const ROW_HEIGHT = 52;

// In a ring every link shows, even along a corridor. Many cameras are laid out as on the map.
function joinedLayout(cameras) {
  if (!cameras.length) return { spots: [], height: 0 };
  const places = cameras.map((camera) => camera.stays[0].place_m);
  const [[left, right], [bottom, top]] = [0, 1].map((axis) => [Math.min, Math.max].map((end) => end(...places.map((p) => p[axis]))));
  const offsets = places.map(([x, y]) => [x - (left + right) / 2, y - (bottom + top) / 2]);
  if (cameras.length > MOST_IN_RING) {
    const px_per_m = (GRAPH_WIDTH - 40) / (Math.max(right - left, top - bottom) || 1);
    const height = (top - bottom) * px_per_m + 44;
    return { spots: offsets.map(([x, y]) => [GRAPH_WIDTH / 2 + x * px_per_m, height / 2 - y * px_per_m]), height };
  }
  const bearings = offsets.map(([x, y]) => Math.atan2(y, x));
  const order = [...cameras.keys()].sort((a, b) => bearings[a] - bearings[b]);
  const height = cameras.length <= 2 ? 56 : 140 + 8 * cameras.length;
  const spots = cameras.map((_, index) => {
    const angle = Math.PI * ((2 * order.indexOf(index) + (cameras.length > 2)) / cameras.length - 1);
    return [GRAPH_WIDTH / 2 + 118 * Math.cos(angle), height / 2 - (height / 2 - 28) * Math.sin(angle)];
  });
  return { spots, height };
}

function groupsOf(cameras) {
  const groups = cameras.map((camera) => [...camera.verdict.group].sort()).filter((group) => group.length > 1);
  return [...new Map(groups.map((group) => [JSON.stringify(group), group])).values()];
}

class CameraGraph {
  constructor(cameras, links, onPick) {
    const joined = cameras.filter((camera) => camera.stays.length);
    const groups = groupsOf(cameras.filter((camera) => !camera.stays.length));
    const lone = cameras.filter(({ stays, name }) => !stays.length && !groups.flat().includes(name));
    let { spots, height } = joinedLayout(joined);
    const spot = new Map(joined.map((camera, index) => [camera.name, spots[index]]));
    const middle = height / 2;
    const frames = [];
    for (const names of [...groups, lone.map((camera) => camera.name)]) {
      const rows = Math.ceil(names.length / PER_ROW);
      names.forEach((name, index) => {
        const row = Math.floor(index / PER_ROW);
        const across = Math.min(PER_ROW, names.length - row * PER_ROW);
        spot.set(name, [(GRAPH_WIDTH * ((index % PER_ROW) + 0.5)) / across, height + 24 + row * ROW_HEIGHT]);
      });
      const box = { x: 1, y: height + 6, width: GRAPH_WIDTH - 2, height: rows * ROW_HEIGHT - 4, rx: 8 };
      if (groups.includes(names)) frames.push(svg("rect", box));
      height += rows * ROW_HEIGHT + 4;
    }

    const crowded = joined.length > MOST_IN_RING;
    const onMap = new Set(joined.map((camera) => camera.name));
    const lines = links.filter((link) => link.cameras.every((name) => spot.has(name))).map(({ cameras: pair, shared }) => {
      const [[x1, y1], [x2, y2]] = pair.map((name) => spot.get(name));
      const kind = pair.every((name) => onMap.has(name)) ? "link" : "link loose";
      const title = svg("title", {}, `${listed(pair)} agree on ${fixed(100 * shared, 0)} % of the people that both could see`);
      return svg("line", { class: kind, x1, y1, x2, y2, "stroke-width": (0.5 + 3.5 * shared) / (crowded ? 2.5 : 1) }, title);
    });
    this.nodes = new Map(cameras.map((camera) => {
      const [x, y] = spot.get(camera.name);
      const label = svg("text", { x, y: y + (y < middle - 1 ? -12 : 21) }, shortened(camera.name, 12));
      const dot = svg("circle", { cx: x, cy: y, r: crowded ? 5 : 7.5 });
      const node = svg("g", { class: toneOf(camera) }, svg("title", {}, camera.name), dot, label);
      if (camera.stays.length) node.addEventListener("click", () => onPick(camera));
      return [camera, node];
    }));

    const about = `${counted(cameras.length, "camera", "cameras")} with ${counted(lines.length, "link", "links")}`;
    const attributes = { viewBox: `0 0 ${GRAPH_WIDTH} ${height}`, class: crowded ? "crowded" : "", "aria-label": about };
    filled(byId("graph"), attributes, []).replaceChildren(...frames, ...lines, ...this.nodes.values());
    byId("groups").replaceChildren(...groups.map((names) => html("li", {}, `${listed(names)} form a group: they join each other, but not the map.`)));
    byId("graph-section").hidden = !lines.length && !groups.length && !lone.length;
  }

  show(time_s, picked) {
    for (const [camera, node] of this.nodes) {
      node.classList.toggle("picked", camera === picked);
      showTone(node, toneAt(camera, time_s));
    }
  }
}
