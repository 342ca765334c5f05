// Corrections of the picked person's track, and their list. store/corrections.py keeps and applies them.

const CORRECTION_TEXTS = {
  delete: () => "A false track is deleted",
  staff: (ids) => (ids.length ? `${listed(ids)} ${ids.length > 1 ? "are" : "is"} staff` : "Somebody is staff"),
  split: ([id]) => `${id === undefined ? "A track" : `Track ${id}`} is split`,
  join: (ids) => (new Set(ids).size > 1 ? `${listed(ids)} are joined` : "Two tracks are joined"),
};

class Corrector {
  // `refresh` fetches the tracks again, and `showMoment` goes to a time.
  constructor(run, { picker, timeline, levels, refresh, showMoment }) {
    Object.assign(this, { run, picker, timeline, levels, refresh, showMoment, listed: [], made: [] });
    if (!run.is_correctable) dropTab("corrections");
    const actions = {
      delete: () => this.make("delete", this.picked),
      split: () => this.make("split", { ...this.picked, time_s: timeline.time_s }),
      staff: () => (this.marks.length ? this.remove(...this.marks) : this.make("staff", this.picked)),
      join: () => (this.first = { ...this.picked, revision: run.revision, group: levels.chosen.map.group }),
      pair: () => this.make("join", this.first, this.picked),
      cancel: () => (this.first = undefined),
    };
    for (const [name, action] of Object.entries(actions)) {
      byId(`correct-${name}`).addEventListener("click", () => {
        setText("corrections-fault", "");
        action();
        this.show();
      });
    }
    byId("lost").addEventListener("click", () => showTab("corrections"));
  }

  get isShown() {
    return !byId("corrections-tab").hidden;
  }

  // With a time at which they are there.
  get picked() {
    const [{ person }, { tracks }] = [this.picker.picked, this.levels.chosen];
    const piece = person === undefined ? undefined : tracks.pieces.find((each) => each.person === person);
    return piece && { id: tracks.name(person), time_s: tracks.time(piece.first) };
  }

  // The corrections that say that the picked person is staff.
  get marks() {
    const [id, { group }] = [this.picked?.id, this.levels.chosen.map];
    return this.listed.filter((each) => each.kind === "staff" && each.group === group && each.ids.includes(id)).map(({ key }) => key);
  }

  show() {
    if (!this.run.is_correctable) return;
    // Another correction may have given that id to somebody else.
    if (this.first?.revision !== this.run.revision || this.first?.group !== this.levels.chosen.map.group) this.first = undefined;
    const { first, picked, busy } = this;
    const other = first && picked?.id !== first.id && picked;
    const joining = first && (other ? `Are ${first.id} and ${other.id} one person?` : `Go to where the track of ${first.id} goes on, and click that person.`);
    setText("correcting", busy ? "Saving…" : joining || (picked ? `Person ${picked.id} is picked.` : "Click a person on the map or in a video."));
    setText("correct-staff", this.marks.length ? "Not staff" : "Mark as staff");
    [byId("corrections-row").hidden, byId("joining-row").hidden] = [Boolean(first), !first];
    for (const button of byId("corrections-row").children) button.disabled = busy || !picked;
    byId("correct-pair").disabled = busy || !other;
  }

  make(kind, ...picks) {
    const { edition, revision } = this.run;
    const edit = { kind, edition, revision, group: this.levels.chosen.map.group, picks: picks.map(({ id, time_s }) => ({ id, time_s })) };
    this.timeline.play(false);
    return this.change(async () => this.made.push((await ask("/corrections", "POST", edit)).key));
  }

  remove(...keys) {
    this.made = this.made.filter((key) => !keys.includes(key));
    return this.change(() => Promise.all(keys.map((key) => ask(`/corrections/${encodeURIComponent(key)}`, "DELETE"))));
  }

  undo() {
    if (this.made.length && !this.busy) this.remove(this.made.at(-1));
  }

  async change(send) {
    this.busy = true;
    this.show();
    const fault = await send().then(() => "", (error) => error.message);
    await this.refresh();
    setText("corrections-fault", fault);
    this.busy = false;
    this.show();
  }

  async list() {
    const answer = this.run.is_correctable && (await ask("/corrections").catch(() => null));
    if (answer?.revision !== this.run.revision || !answer) return;
    this.listed = answer.corrections;
    byId("correction-list").replaceChildren(...this.listed.map((each) => this.card(each)).reverse());
    const lost = this.listed.filter(({ ids }) => !ids.length).length;
    Object.assign(byId("lost"), { hidden: !lost, textContent: `${counted(lost, "correction finds", "corrections find")} nobody` });
    this.show();
  }

  card({ key, kind, ids, time_s }) {
    const name = html("button", { class: "name", title: "Go to that moment" }, CORRECTION_TEXTS[kind](ids));
    const undo = html("button", { class: "quiet" }, ids.length ? "Undo" : "Remove");
    name.addEventListener("click", () => this.showMoment(time_s));
    undo.addEventListener("click", ({ detail }) => detail > 1 || this.busy || this.remove(key));
    const title = html("div", { class: "title" }, name, !ids.length && html("span", { class: "badge warn" }, "Not found"), undo);
    const why = ids.length ? "" : ". Nobody in the tracks of today fits it beyond doubt, so it does nothing.";
    return html("li", { class: "card" }, title, html("p", { class: "note" }, `From ${momentText(time_s)}${why}`));
  }
}
