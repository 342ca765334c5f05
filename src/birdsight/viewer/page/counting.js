// The figures of a shape that no server has counted, by the rules of analytics/events.py.
// The page's tracks are thinned and rounded, and it mends no broken visits, so these may differ a little from those of `stats`.

// Where a step passes these edges, as shares of its length, and whether it goes to their right.
function passesOf(edges, from, to) {
  const passes = [];
  for (const [a, b] of edges) {
    const [before, after] = [leftOf(a, b, from), leftOf(a, b, to)];
    if (before > 0 !== after > 0 && leftOf(from, to, a) > 0 !== leftOf(from, to, b) > 0) passes.push([before / (before - after), before > 0]);
  }
  return passes.sort(([a], [b]) => a - b);
}

// Each person's rows, until they are lost or cross a blind stretch.
function walksOf(tracks, lost_s) {
  const walks = [];
  for (const { person, first, last } of tracks.counted) {
    const walk = walks.at(-1);
    const goesOn = walk?.person === person && tracks.time(first) - tracks.time(walk.last) <= lost_s;
    if (goesOn && apart(tracks.place(first), tracks.place(walk.last)) <= (tracks.blind_m ?? Infinity)) walk.last = last;
    else walks.push({ person, first, last });
  }
  return walks;
}

const distanceFrom = (edges, place) => edges.reduce((least_m, edge) => Math.min(least_m, distanceTo(edge, place)), Infinity);

function* visitsOf(tracks, { person, first, last }, edges, inward_m, { margin_m, settled_s }) {
  let [visit, inside] = [undefined, false];
  const judge = (time_s, place, deep) => (visit.counts ||= deep || apart(place, visit.place) >= inward_m || time_s - visit.enter_s >= settled_s);
  const pass = (time_s, place) => {
    if ((inside = !inside)) visit = { person, enter_s: time_s, place, ...visit };
    else visit = judge(time_s, place) ? { ...visit, leave_s: time_s } : undefined;
  };
  for (let row = first, from; row <= last; row++) {
    const [time_s, place] = [tracks.time(row), tracks.place(row)];
    if (!from && passesOf(edges, [place[0] - 1e5, place[1] - 1], place).length % 2) pass(time_s, place);
    for (const [share] of from ? passesOf(edges, from, place) : []) {
      pass(time_s - (1 - share) * (time_s - tracks.time(row - 1)), between(from, place, share));
    }
    from = place;
    if (!visit) continue;
    if (inside && !visit.counts) judge(time_s, place, distanceFrom(edges, place) >= inward_m);
    if (row === last || (!inside && distanceFrom(edges, place) > margin_m)) {
      if (visit.counts) yield { ...visit, leave_s: inside ? time_s : visit.leave_s };
      visit = undefined;
    }
  }
}

function* crossingsOf(tracks, { first, last }, edges, { margin_m }) {
  for (let row = first, from, passage; row <= last; row++) {
    const place = tracks.place(row);
    passage ??= { fromAfar: row > first, balance: 0, crossings: 0 };
    for (const [, rightward] of from ? passesOf(edges, from, place) : []) {
      passage.balance += rightward ? 1 : -1;
      passage.crossings++;
    }
    from = place;
    const clear = distanceFrom(edges, place) > margin_m;
    if (!clear && row < last) continue;
    const clearEnds = passage.fromAfar + clear;
    if (passage.balance && (clearEnds === 2 || (clearEnds === 1 && passage.crossings === 1))) yield passage.balance > 0;
    passage = undefined;
  }
}

function countedRow(tracks, geometry, rules) {
  const [paths, walks] = [pathsOf(geometry), walksOf(tracks, rules.lost_s)];
  const edges = paths.flatMap(edgesOf);
  if (isLine(geometry)) {
    const ways = walks.flatMap((walk) => [...crossingsOf(tracks, walk, edges, rules)]);
    return { left_to_right: sum(ways), right_to_left: ways.length - sum(ways) };
  }
  const inward_m = Math.min(rules.margin_m, areaOf(paths[0]) / lengthOf(paths[0])); // half of a strip's width
  const visits = walks.flatMap((walk) => [...visitsOf(tracks, walk, edges, inward_m, rules)]);
  const dwells_s = visits.map(({ enter_s, leave_s }) => leave_s - enter_s);
  return { people: new Set(visits.map(({ person }) => person)).size, visits: visits.length, mean_dwell_s: sum(dwells_s) / visits.length };
}
