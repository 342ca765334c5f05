// The cameras' pictures beside the map. The server decodes them, so any footage plays, and says what lies where.

const VIDEO_STEP_S = 1 / 15; // of the map's clock, between two requests while it plays
const RETRY_MS = 2000;
const OTHER_MOMENT_S = 0.5; // a picture that is further from the clock says its own time
const BODY_SHARE = 0.65; // of a ring's width
const TAG_PX = 8; // half of an id's height

class Video {
  constructor(camera, index, handlers) {
    Object.assign(this, { camera, index, handlers });
    this.canvas = html("canvas", { role: "img", "aria-label": `Picture of camera ${camera.name}` });
    this.canvas.style.aspectRatio = camera.image_size.join("/");
    this.name = html("button", { title: "Enlarge, or back to all" }, camera.name);
    this.note = html("span", { class: "note" });
    this.figure = html("figure", {}, this.canvas, html("figcaption", {}, this.name, this.note));
    this.pen = new Pen(this.canvas, this);
    this.name.addEventListener("click", () => handlers.onCamera(camera));
    this.canvas.addEventListener("click", (event) => this.click(this.pixelOf(event)));
    for (const type of ["pointerdown", "pointermove", "pointerup"]) this.canvas.addEventListener(type, (event) => this.drag(event));
    new IntersectionObserver((entries) => ((this.visible = entries.at(-1).isIntersecting), handlers.onChange())).observe(this.canvas);
    new ResizeObserver(handlers.onChange).observe(this.canvas);
  }

  // For the pen, whose places here are the camera's pixels.
  toScreen([u, v]) {
    return [u * this.scale, v * this.scale];
  }

  shows() {
    return true;
  }

  pixelOf({ offsetX, offsetY }) {
    return [offsetX / this.scale, offsetY / this.scale];
  }

  drag(event) {
    if (event.type === "pointerdown" && !event.button) this.canvas.setPointerCapture(event.pointerId);
    if (event.type === "pointerdown") this.pressed = this.pixelOf(event);
    else if (this.canvas.hasPointerCapture(event.pointerId)) this.handlers.onDrag(this.camera, this.pressed, this.pixelOf(event), event.type === "pointerup");
  }

  show(time_s, playing, picked) {
    if (!this.visible) return;
    const due = playing ? !(Math.abs(time_s - this.asked_s) < VIDEO_STEP_S) : time_s !== this.asked_s;
    if (due && !this.waiting) this.fetch(time_s);
    this.mark(time_s, playing);
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.scale = this.width / this.camera.image_size[0];
    const content = [this.frame?.time_s, this.frame?.people.map(({ person }) => person), picked.person, this.width, ...this.handlers.tools.map((tool) => tool.marksIn(this.camera))].join(" ");
    if (content !== this.content) this.draw(picked.person);
    this.content = content;
  }

  // Until the picture for the clock's time has come, the old one is dimmed.
  mark(time_s, playing) {
    const { frame, camera, fault } = this;
    const lag_s = frame ? Math.abs(frame.time_s - time_s) : 0;
    const awaited = playing ? Math.abs(this.answered_s - time_s) > OTHER_MOMENT_S * Math.max(byId("speed").value, 1) : this.answered_s !== time_s;
    this.stale = awaited && lag_s > VIDEO_STEP_S;
    this.figure.classList.toggle("stale", this.stale);
    const offMap = frame && !frame.marks && (camera.stays.length ? "lost" : "not placed");
    const moment = (this.stale || lag_s > OTHER_MOMENT_S) && `picture of ${clockText(frame.time_s)}`;
    write(this.note, fault || (frame === null ? "no picture now" : [moment, offMap].filter(Boolean).join(" · ")));
  }

  async fetch(time_s) {
    Object.assign(this, { waiting: true, asked_s: time_s });
    try {
      const frame = await ask(`/videos/${this.index}?time_s=${time_s}`);
      if (frame) {
        frame.image = frame.time_s === this.frame?.time_s ? this.frame.image : await loadedImage(`data:image/jpeg;base64,${frame.jpeg}`);
        // In a run that has been made anew, the ids are other people's.
        const people = this.handlers.isCurrent(frame) ? frame.marks?.people ?? [] : [];
        frame.people = people.map(([id, ring, head]) => ({ id, ring, head, person: this.ranks.get(id) })).filter(({ person }) => person >= 0);
      }
      Object.assign(this, { frame, answered_s: time_s, fault: "" });
      this.figure.dataset.time = frame?.time_s ?? "";
    } catch (error) {
      Object.assign(this, { frame: null, asked_s: undefined, fault: error.message });
      this.handlers.onChange();
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
    this.waiting = false;
    this.handlers.onChange();
  }

  draw(picked) {
    const { pen, frame } = this;
    pen.clear();
    if (frame) Object.assign(pen.context, { globalAlpha: 1 }).drawImage(frame.image, 0, 0, this.width, this.height);
    if (frame?.marks) this.drawMarks(picked);
    for (const tool of this.handlers.tools) tool.drawIn(this.camera, pen);
  }

  drawMarks(picked) {
    const { pen, frame } = this;
    pen.trace(...frame.marks.grid);
    pen.stroke("#000", 2, 0.15);
    pen.stroke("#fff", 0.8, 0.55);
    const last = ({ person }) => person === picked;
    for (const each of frame.people.toSorted((a, b) => last(a) - last(b))) {
      const { id, person, ring, head } = each;
      const [colour, strength] = [pen.personColour(person), picked === undefined || person === picked ? 1 : 0.35];
      pen.trace([...ring, ring[0]], ...(person === picked ? [[centreOf(ring), head]] : []));
      pen.stroke(colour, person === picked ? 3 : 2, strength);
      const { at, half } = this.tag(each);
      pen.context.beginPath();
      pen.context.roundRect(at[0] - half, at[1] - TAG_PX, 2 * half, 2 * TAG_PX, TAG_PX);
      if (person === picked) pen.stroke("#fff", 4);
      pen.fill(colour, strength);
      pen.write(id, at, pen.colour("floor"));
    }
  }

  tag({ id, head }) {
    const half = Math.max(this.pen.context.measureText(id).width / 2 + 4, TAG_PX);
    const [x, y] = this.toScreen(head);
    return { half, at: [clamp(x, half, this.width - half), clamp(y - 11, TAG_PX, this.height - TAG_PX)] };
  }

  // A tag lies over everybody, and a near body over a far one. Beside them all, the nearest body is meant.
  personAt(pixel) {
    const { people } = this.frame, [x, y] = this.toScreen(pixel);
    const onTag = ({ at, half }) => Math.abs(x - at[0]) <= half && Math.abs(y - at[1]) <= TAG_PX;
    const beside = new Map(people.map((each) => [each, besideBody(each, pixel)]));
    const nearest = people.filter((each) => beside.get(each) <= 1 / BODY_SHARE).sort((a, b) => beside.get(a) - beside.get(b))[0];
    return (people.findLast((each) => onTag(this.tag(each))) ?? people.findLast((each) => beside.get(each) <= 1) ?? nearest)?.person;
  }

  click(pixel) {
    if (this.handlers.tools.some((tool) => tool.clickVideo(pixel)) || !this.frame?.marks || this.stale) return;
    const floorAt = () => ask(`/videos/${this.index}/floor?time_s=${this.frame.time_s}&u=${pixel[0]}&v=${pixel[1]}`);
    this.handlers.onClick(this.personAt(pixel), floorAt);
  }
}

// How far a pixel is from somebody's axis, where 1 is the outline of their trunk or of their head.
function besideBody({ ring, head }, pixel) {
  const feet = centreOf(ring);
  const half_px = BODY_SHARE * Math.max(...ring.map((point) => Math.abs(leftOf(feet, head, point)))) / (apart(feet, head) || 1);
  const [shoulders, face] = [0.72, 0.94].map((share) => between(feet, head, share));
  return Math.min(distanceTo([feet, shoulders], pixel) / half_px, distanceTo([shoulders, face], pixel) / (half_px / 2));
}

class Videos {
  // Each of `handlers.tools` draws marks of its own in the videos, and may take their clicks.
  constructor({ maps, videos }, handlers) {
    const cameras = new Map(maps.flatMap((map) => map.cameras.map((camera) => [camera.name, camera]))); // a group's come last
    this.videos = (videos ?? []).map((name, index) => new Video(cameras.get(name), index, handlers));
    byId("videos").append(...this.videos.map(({ figure }) => figure));
  }

  // The people in the pictures are numbered as these are.
  follow(ids) {
    const ranks = new Map(ids.map((id, rank) => [id, rank]));
    for (const video of this.videos) {
      Object.assign(video, { ranks, asked_s: undefined, content: undefined });
      if (video.frame) video.frame.people = [];
    }
  }

  // Of these cameras. One that a tool has `wanted` is shown alone.
  show(time_s, playing, { picked, layers }, cameras, wanted) {
    const alone = this.videos.find(({ camera }) => camera.name === (wanted ?? picked.camera)?.name);
    const shown = alone ? [alone] : this.videos.filter(({ camera }) => cameras.includes(camera));
    byId("videos").hidden = !(layers.videos || wanted) || !shown.length;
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
