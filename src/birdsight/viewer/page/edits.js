// Changes to the shapes, from when they are made until the server has confirmed them, and their undoing.
// They wait in the browser's storage, which all tabs of one map share. store/editing.py applies them.

const SAME_M = 0.02;
const SAVE_AGAIN_MS = 1500;
const SAVING_MS = 30000; // after this, an edit is sent again
const MOST_UNDONE = 100;
const [REFUSED, CONFLICT] = [400, 409];

const randomKey = () => crypto.getRandomValues(new Uint32Array(2)).join("-");
const featureOf = ({ name, level, role, geometry }) => ({ type: "Feature", properties: { name, ...(level && { level }), ...(role && { role }) }, geometry });

function sameGeometry(a, b) {
  const [ours, theirs] = [a, b].map(({ coordinates }) => coordinates.flat(3));
  return a.type === b.type && ours.length === theirs.length && ours.every((value, index) => Math.abs(value - theirs[index]) < SAME_M);
}

function shapeOf({ properties, geometry }, from, to) {
  const move = moveBetween(from, to);
  return { name: properties.name, level: properties.level ?? "", role: properties.role ?? "", geometry: movedGeometry(geometry, move ?? unmoved), astray: !move };
}

// An edit has `before`, `after` and `birdsight` as the API takes them. Those of one shape share a `chain`.
class Edits {
  // `path` is where they are sent, if the page can save. `onAnswer` gets the server's answer, or a conflict.
  constructor(key, path, onChange, onAnswer) {
    Object.assign(this, { path, onChange, onAnswer, faults: new Map(), answers: 0 });
    [this.queue, this.history] = [new Kept("localStorage", `${key} edit`), new Kept("sessionStorage", `${key} history`)];
    this.made = this.history.get("made") ?? [];
    addEventListener("storage", ({ key: name, newValue }) => {
      if (!name?.startsWith(this.queue.prefix)) return;
      if (!newValue) onAnswer({});
      onChange();
    });
  }

  get pending() {
    return this.queue.values().sort((a, b) => a.order - b.order);
  }

  make(before, after, birdsight, chain = randomKey()) {
    this.remember([...this.made, this.add({ before, after, birdsight, chain })].slice(-MOST_UNDONE));
  }

  undo() {
    const last = this.made.at(-1);
    if (last) this.add({ ...last, before: last.after, after: last.before });
    this.remember(this.made.slice(0, -1));
  }

  add(edit) {
    Object.assign(edit, { id: randomKey(), order: (this.pending.at(-1)?.order ?? 0) + 1 });
    this.queue.set(edit.id, edit);
    return edit;
  }

  remember(made) {
    this.made = made;
    this.history.set("made", made.length > 0 && made);
    this.history.refused.clear(); // it is not worth a question before the page goes
    this.onChange();
    this.send();
  }

  drop(chain) {
    for (const edit of this.pending) if (edit.chain === chain) this.queue.set(edit.id, null);
  }

  // The saved shapes with these edits made, in that frame. Each says whether it is `unsaved`.
  applied(drawing, frame) {
    const saved = drawing.features.map((feature) => ({ ...shapeOf(feature, drawing.birdsight, frame), savedName: feature.properties.name }));
    const placeOf = (among, { name, level, geometry }) => {
      const alike = among.filter((each) => each.level === level && sameGeometry(each.geometry, geometry));
      return among.indexOf(alike.find((each) => each.name === name) ?? alike[0]);
    };
    const shapes = [...saved];
    for (const [chain, edits] of Map.groupBy(this.pending, (edit) => edit.chain)) {
      const [first, last] = [edits[0], edits.at(-1)];
      const [before, after] = [[first.before, first], [last.after, last]].map(([feature, edit]) => feature && shapeOf(feature, edit.birdsight, frame));
      const index = placeOf(shapes, before ?? after ?? shapeOf(first.after, first.birdsight, frame));
      const known = shapes[index];
      // A report cannot save, but it is written anew once its shapes have been downloaded and counted.
      if (!this.path && known?.name === after?.name && known?.role === after?.role && !known?.unsaved) this.drop(chain);
      else shapes.splice(known ? index : shapes.length, known ? 1 : 0, ...(after ? [{ ...known, ...after, chain, unsaved: true }] : []));
    }
    return shapes;
  }

  start() {
    this.timer ??= setInterval(() => this.send(), SAVE_AGAIN_MS);
    this.send();
  }

  // A shape that is refused holds up no other. After any other failure, all wait, and so keep their order.
  async send() {
    if (!this.path || this.sending) return;
    this.sending = true;
    const refused = new Set();
    for (let edit; (edit = this.pending.find(({ chain }) => !refused.has(chain))); this.onChange()) {
      try {
        this.confirm(edit, await ask(this.path, "PATCH", edit, AbortSignal.timeout(SAVING_MS)));
      } catch (error) {
        for (const each of [REFUSED, CONFLICT].includes(error.status) ? [edit] : this.pending) {
          refused.add(each.chain);
          this.refuse(each, error);
        }
      }
    }
    this.sending = false;
  }

  // The server gives a new shape another name if its own is taken.
  confirm({ id, chain, after }, answer) {
    this.queue.set(id, null);
    this.faults.delete(chain);
    const pending = this.pending;
    for (const edit of after && answer.name !== after.properties.name ? [...pending, ...this.made] : []) {
      const features = edit.chain === chain ? [edit.before, edit.after] : [];
      for (const each of features) if (each?.properties.name === after.properties.name) each.properties = { ...each.properties, name: answer.name };
      if (pending.includes(edit)) this.queue.set(edit.id, edit);
    }
    this.answers++;
    this.onAnswer(answer);
    this.remember(this.made);
  }

  refuse({ chain, before }, { status, message }) {
    this.faults.set(chain, message);
    if (status === CONFLICT) {
      const ids = this.pending.filter((edit) => edit.chain === chain).map(({ id }) => id);
      this.drop(chain);
      this.remember(this.made.filter(({ id }) => !ids.includes(id)));
      this.onAnswer({ conflict: message });
    } else if (status === REFUSED && !before && !this.pending.findLast((edit) => edit.chain === chain)?.after) {
      this.drop(chain); // it was never saved, and has been deleted since
    }
  }
}
