// Masks: rectangles of the videos in which nobody is looked for. Each is its camera's name, x1, y1, x2 and y2.

const SMALLEST_MASK_PX = 4;

class MaskTool {
  // There are no `masks` if the run cannot be tracked again.
  constructor({ masks, videos }, key, onChange) {
    Object.assign(this, { saved: masks ?? [], onChange, kept: new Kept("sessionStorage", `${key} masks`) });
    if (!masks || !(videos.length || masks.length)) dropTab("masks");
    byId("draw-mask").hidden = !videos?.length;
    byId("draw-mask").addEventListener("click", () => this.start(!this.drawing));
    byId("save-masks").addEventListener("click", () => this.save());
    byId("reset-masks").addEventListener("click", () => this.set(this.saved));
    // After a reload, what was not saved is laid on the masks as they are now.
    const { added, deleted } = this.kept.get("changes") ?? { added: [], deleted: [] };
    this.set([...without(this.saved, deleted), ...without(added, this.saved)]);
    showDone(this.kept, "masks");
  }

  get hint() {
    return this.drawing ? ["Drag a rectangle in a video. Click a camera’s name to enlarge it", ["Done", () => this.cancel()]] : null;
  }

  start(drawing) {
    Object.assign(this, { drawing, draft: undefined });
    byId("videos").classList.toggle("masking", drawing);
    this.onChange();
  }

  cancel() {
    this.start(false);
  }

  click() {}

  clickVideo() {
    return this.drawing;
  }

  undo() {
    this.set(without(this.masks, without(this.masks, this.saved).slice(-1)));
  }

  dragVideo({ name, image_size }, from, to, isDone) {
    if (!this.drawing) return;
    const [low, high] = boundsOf([from, to]).map((pixel) => pixel.map((value, axis) => clamp(Math.round(value), 0, image_size[axis])));
    this.draft = isDone ? undefined : [name, ...low, ...high];
    if (isDone && Math.min(high[0] - low[0], high[1] - low[1]) >= SMALLEST_MASK_PX) this.set([...this.masks, [name, ...low, ...high]]);
    this.onChange();
  }

  set(masks) {
    const [added, deleted] = [without(masks, this.saved), without(this.saved, masks)];
    const isChanged = added.length + deleted.length > 0;
    this.masks = masks;
    this.kept.set("changes", isChanged && { added, deleted });
    byId("mask-list").replaceChildren(...masks.map((mask) => this.card(mask, added.includes(mask))));
    byId("save-masks").disabled = byId("reset-masks").hidden = !isChanged;
    for (const id of ["masks-fault", "masks-state"]) setText(id, "");
    this.onChange();
  }

  card(mask, isNew) {
    const [name, x1, y1, x2, y2] = mask;
    const remove = html("button", { class: "quiet", "aria-label": `Delete this mask of ${name}` }, "Delete");
    remove.addEventListener("click", ({ detail }) => detail > 1 || this.set(this.masks.filter((each) => each !== mask)));
    const title = html("div", { class: "title" }, html("span", { class: "name" }, name), isNew && html("span", { class: "badge warn" }, "Not saved"), remove);
    return html("li", { class: "card" }, title, html("p", { class: "note" }, `From (${x1}, ${y1}) to (${x2}, ${y2}) px`));
  }

  async save() {
    this.cancel();
    byId("save-masks").disabled = true;
    setText("masks-state", "Tracking the people again…");
    try {
      await ask("/masks", "PATCH", { added: without(this.masks, this.saved), deleted: without(this.saved, this.masks) });
      this.kept.set("changes", null);
      this.kept.set("done", "The masks are saved, and the people are tracked again.");
      location.reload();
    } catch (error) {
      this.set(this.masks);
      setText("masks-fault", error.message);
    }
  }

  marksIn(camera) {
    return [...this.masks, this.draft].filter((mask) => mask?.[0] === camera.name);
  }

  drawIn(camera, pen) {
    for (const [, x1, y1, x2, y2] of this.marksIn(camera)) {
      pen.trace([...cornersOf([[x1, y1], [x2, y2]]), [x1, y1]]);
      pen.fill("#000", 0.45);
      pen.stroke("#fff", 1.5, 1, [5, 3]);
    }
  }
}

const without = (masks, others) => masks.filter((mask) => !others.some((other) => `${other}` === `${mask}`));
