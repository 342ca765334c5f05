// The cameras' pictures beside the map. The server decodes them, so any footage plays, and says what lies where.

const VIDEO_STEP_S = 1 / 15; // of the map's clock, between two requests while it plays
const RETRY_MS = 2000;

class Video {
  constructor(camera, index, tracks, handlers) {
    Object.assign(this, { camera, index, tracks, handlers });
    this.canvas = html("canvas", { role: "img", "aria-label": `Picture of camera ${camera.name}` });
    this.canvas.style.aspectRatio = camera.image_size.join("/");
    this.name = html("button", { title: "Enlarge, or back to all" }, camera.name);
    this.note = html("span", { class: "note" });
    this.figure = html("figure", {}, this.canvas, html("figcaption", {}, this.name, this.note));
    this.pen = new Pen(this.canvas, this);
    this.name.addEventListener("click", () => handlers.onCamera(camera));
    this.canvas.addEventListener("click", ({ offsetX, offsetY }) => this.click([offsetX, offsetY].map((px) => px / this.scale)));
    new IntersectionObserver((entries) => ((this.visible = entries.at(-1).isIntersecting), handlers.onChange())).observe(this.canvas);
    new ResizeObserver(handlers.onChange).observe(this.canvas);
  }

  // For the pen, whose places here are the camera's pixels.
  toScreen([u, v]) {
    return [u * this.scale, v * this.scale];
  }

  show(time_s, playing, picked) {
    if (!this.visible) return;
    const due = playing ? !(Math.abs(time_s - this.asked_s) < VIDEO_STEP_S) : time_s !== this.asked_s;
    if (due && !this.waiting) this.fetch(time_s);
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.scale = this.width / this.camera.image_size[0];
    const content = [this.frame?.time_s, picked.person, this.width].join();
    if (content !== this.content) this.draw(picked.person);
    this.content = content;
  }

  async fetch(time_s) {
    Object.assign(this, { waiting: true, asked_s: time_s });
    try {
      const frame = await ask(`/videos/${this.index}?time_s=${time_s}`);
      if (frame && frame.time_s !== this.frame?.time_s) frame.image = await loadedImage(`data:image/jpeg;base64,${frame.jpeg}`);
      if (!frame || frame.image) this.frame = frame;
      this.note.textContent = !frame ? "no picture now" : frame.marks ? "" : "not placed";
      this.figure.dataset.time = frame?.time_s ?? "";
    } catch (error) {
      Object.assign(this, { frame: null, asked_s: undefined });
      this.note.textContent = error.message;
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
    this.waiting = false;
    this.handlers.onChange();
  }

  draw(picked) {
    const { pen, frame } = this;
    pen.clear();
    if (frame) Object.assign(pen.context, { globalAlpha: 1 }).drawImage(frame.image, 0, 0, this.width, this.height);
    if (!frame?.marks) return;
    pen.trace(...frame.marks.grid);
    pen.stroke("#000", 2, 0.15);
    pen.stroke("#fff", 0.8, 0.55);
    const last = ([person]) => person === picked;
    for (const [person, ring, head] of frame.marks.people.toSorted((a, b) => last(a) - last(b))) {
      const [colour, strength] = [pen.personColour(person), picked === undefined || person === picked ? 1 : 0.35];
      pen.trace([...ring, ring[0]], ...(person === picked ? [[centreOf(ring), head]] : []));
      pen.stroke(colour, person === picked ? 3 : 2, strength);
      const id = this.tracks.ids[person];
      const half = Math.max(pen.context.measureText(id).width / 2 + 4, 8);
      const [x, y] = this.toScreen(head);
      const at = [clamp(x, half, this.width - half), clamp(y - 11, 8, this.height - 8)];
      pen.context.beginPath();
      pen.context.roundRect(at[0] - half, at[1] - 8, 2 * half, 16, 8);
      if (person === picked) pen.stroke("#fff", 4);
      pen.fill(colour, strength);
      pen.write(id, at, pen.colour("floor"));
    }
  }

  click(pixel) {
    if (!this.frame?.marks) return;
    const floorAt = () => ask(`/videos/${this.index}/floor?time_s=${this.frame.time_s}&u=${pixel[0]}&v=${pixel[1]}`);
    const hit = this.frame.marks.people.findLast(([, ring, head]) => {
      const around = (axis) => [head[axis] - (20 * axis) / this.scale, ...ring.map((point) => point[axis])];
      return pixel.every((value, axis) => value >= Math.min(...around(axis)) && value <= Math.max(...around(axis)));
    });
    this.handlers.onClick(hit?.[0], floorAt);
  }
}

class Videos {
  constructor({ cameras, videos }, tracks, handlers) {
    const named = (name) => cameras.find((camera) => camera.name === name);
    this.videos = (videos ?? []).map((name, index) => new Video(named(name), index, tracks, handlers));
    byId("videos").append(...this.videos.map(({ figure }) => figure));
  }

  show(time_s, playing, { picked, layers }) {
    const alone = this.videos.find(({ camera }) => camera === picked.camera);
    const shown = alone ? [alone] : this.videos;
    byId("videos").hidden = !layers.videos || !shown.length;
    document.body.classList.toggle("filmed", !byId("videos").hidden);
    if (byId("videos").hidden) return;
    const columns = Math.min(Math.ceil(Math.sqrt(shown.length)), 3);
    const aspect = Math.min(...shown.map(({ camera }) => camera.image_size[0] / camera.image_size[1]));
    const rows = Math.min(Math.ceil(shown.length / columns), 3);
    byId("videos").style.cssText = `--columns: ${columns}; --aspect: ${(aspect * columns) / rows}`;
    for (const video of this.videos) video.figure.hidden = !shown.includes(video);
    for (const video of shown) video.show(time_s, playing, picked);
  }
}
