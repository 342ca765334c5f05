// The people of a live map, with their last few seconds and no more. The map reads it as it does a report's tracks.

const TRAIL_STEP_S = 0.2; // walking is smooth at this step
// States that come seldom would make people hop, so they glide to each new place, and are this late at most.
const [SHORTEST_GLIDE_S, LONGEST_GLIDE_S] = [0.15, 0.3];
const GLIDE_FRAME_MS = 60; // the page may share its machine with the map
const MOST_GLIDING = 100; // a crowd is drawn once for each state, to spare the machine
const STILL = matchMedia("(prefers-reduced-motion: reduce)");

class Trails {
  constructor() {
    Object.assign(this, { people: new Map(), time_s: 0, glide_ms: 0, came_ms: 0 });
  }

  name(person) {
    return `${person}`;
  }

  add(time_s, people, now_ms) {
    if (time_s === this.time_s) {
      const present = new Set(people.map(({ id }) => id));
      return this.people.forEach((_, id) => present.has(id) || this.people.delete(id));
    }
    const step_s = time_s - this.time_s;
    const known = new Map(step_s > 0 && step_s < TRAIL_S ? this.at(now_ms).map((each) => [each.person, each]) : []);
    this.people = new Map(people.map(({ id, x_m, y_m, heading_deg, speed_m_s }) => {
      const [to, before] = [[x_m, y_m], this.people.get(id)];
      const marks = known.has(id) ? before.marks : [];
      if (known.has(id) && !(this.time_s - marks.at(-1)?.time_s < TRAIL_STEP_S)) marks.push({ time_s: this.time_s, place: before.to });
      while (marks[0]?.time_s < time_s - TRAIL_S) marks.shift();
      return [id, { person: id, id: `${id}`, from: known.get(id)?.place ?? to, to, heading_deg, speed_m_s, marks }];
    }));
    const glides = step_s > SHORTEST_GLIDE_S && people.length > 0 && people.length <= MOST_GLIDING && !STILL.matches;
    Object.assign(this, { time_s, came_ms: now_ms, glide_ms: glides ? 1000 * Math.min(step_s, LONGEST_GLIDE_S) : 0 });
  }

  forget() {
    this.people.clear();
    this.time_s = 0;
  }

  gliding(now_ms) {
    return now_ms < this.came_ms + this.glide_ms;
  }

  at(now_ms) {
    const left = this.gliding(now_ms) ? 1 - (now_ms - this.came_ms) / this.glide_ms : 0;
    return Array.from(this.people.values(), (each) => ({ ...each, place: between(each.to, each.from, left) }));
  }

  path({ marks }, from_s, to_s) {
    const [first, last] = [from_s, to_s].map((end_s) => marks.findLastIndex(({ time_s }) => time_s <= end_s));
    return marks.slice(Math.max(first, 0), last + 1).map(({ place }) => place);
  }

  wholePath() {
    return [];
  }
}
