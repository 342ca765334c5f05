// Changes of the map's frame. A frame is known by its landmarks: two places for each camera, which move with it.

const SAME_PLACES_M = 0.5; // two maps of the same cameras agree better than this

// The least-squares turn, scale and shift that take the first places to the second.
function fittedMove(from, to) {
  const [[x0, y0], [u0, v0]] = [centreOf(from), centreOf(to)];
  let [along, across, spread] = [0, 0, 0];
  from.forEach(([x, y], index) => {
    const [u, v] = to[index];
    along += (x - x0) * (u - u0) + (y - y0) * (v - v0);
    across += (x - x0) * (v - v0) - (y - y0) * (u - u0);
    spread += (x - x0) ** 2 + (y - y0) ** 2;
  });
  const [cos, sin] = [along / spread, across / spread];
  return ([x, y]) => [u0 + cos * (x - x0) - sin * (y - y0), v0 + sin * (x - x0) + cos * (y - y0)];
}

const unmoved = (place) => place;

// From one drawing's key `birdsight` to another's, as `tie` in core/frames.py finds it. Null if nothing ties the two.
function moveBetween(from, to) {
  const [earlier, now] = [from, to].map(({ landmarks }) => new Map(Object.entries(landmarks)));
  const pairs = [...earlier].filter(([name]) => now.has(name)).map(([name, places]) => [places, now.get(name)]);
  const same = (from.frame && from.frame === to.frame) || pairs.some(([a, b]) => `${a}` === `${b}`);
  if (same || !earlier.size || !now.size) return unmoved;
  for (const all = pairs.length; 2 * pairs.length > all; ) {
    const move = fittedMove(...[0, 1].map((side) => pairs.flatMap((pair) => pair[side])));
    const errors_m = pairs.map(([a, b]) => (apart(move(a[0]), b[0]) + apart(move(a[1]), b[1])) / 2);
    if (sum(errors_m) <= SAME_PLACES_M * pairs.length) return move;
    pairs.splice(errors_m.indexOf(Math.max(...errors_m)), 1);
  }
  return null;
}

function movedGeometry({ type, coordinates }, move) {
  const moved = (part) => (Array.isArray(part[0]) ? part.map(moved) : move(part));
  return { type, coordinates: moved(coordinates) };
}
