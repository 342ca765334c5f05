// Which part of the floor the canvas shows, and the gestures that change it.

const MARGINS_PX = [46, 70]; // room for the labels and the controls
const MARGIN_SHARE = 0.13; // of a side, at most
const CLICK_PX = 5;

class Viewport {
  constructor(canvas, bounds_m, onChange, onClick, margins_px = MARGINS_PX) {
    Object.assign(this, { canvas, bounds_m, onChange, onClick, margins_px, pointers: new Map() });
    this.fit();
    this.pointer = [this.width / 2, this.height / 2];
    new ResizeObserver(() => (this.moved ? onChange() : this.fit())).observe(canvas);
    canvas.addEventListener("focus", () => canvas.matches(":focus-visible") && this.aim());
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.drag(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
  }

  toScreen([x, y]) {
    return [this.width / 2 + (x - this.centre[0]) * this.px_per_m, this.height / 2 - (y - this.centre[1]) * this.px_per_m];
  }

  toFloor([x, y]) {
    return [this.centre[0] + (x - this.width / 2) / this.px_per_m, this.centre[1] - (y - this.height / 2) / this.px_per_m];
  }

  measure() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  fit() {
    this.measure();
    const [low, high] = this.bounds_m;
    const room = [this.width, this.height].map((side, axis) => Math.max(side - 2 * Math.min(this.margins_px[axis], MARGIN_SHARE * side), 1));
    this.centre = low.map((value, axis) => (value + high[axis]) / 2);
    this.px_per_m = this.fitted = Math.min(...room.map((side, axis) => side / (high[axis] - low[axis])));
    this.moved = false;
    this.onChange();
  }

  pan(right_px, down_px) {
    this.centre = [this.centre[0] - right_px / this.px_per_m, this.centre[1] + down_px / this.px_per_m];
    this.moved = true;
    this.onChange();
  }

  // From the keyboard, the middle of the canvas is the pointer, and a cross marks it.
  aim() {
    this.pointer = [this.width / 2, this.height / 2];
    this.canvas.classList.add("aiming");
  }

  zoom(factor, about = [this.width / 2, this.height / 2]) {
    const held = this.toFloor(about);
    this.px_per_m = clamp(this.px_per_m * factor, this.fitted / 10, Math.max(600, 20 * this.fitted));
    const [x, y] = this.toScreen(held);
    this.pan(about[0] - x, about[1] - y);
  }

  shows(place) {
    const [x, y] = this.toScreen(place);
    return x >= 0 && y >= 0 && x <= this.width && y <= this.height;
  }

  reveal(place) {
    const [x, y] = this.toScreen(place);
    if (!this.shows(place)) this.pan(this.width / 2 - x, this.height / 2 - y);
  }

  // A round length of at most so many pixels.
  roundLength(most_px) {
    const most_m = most_px / this.px_per_m;
    const decade = 10 ** Math.floor(Math.log10(most_m));
    return decade * ([5, 2].find((step) => step * decade <= most_m) ?? 1);
  }

  wheel(event) {
    event.preventDefault();
    const turn_px = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(Math.exp(-turn_px * (event.ctrlKey ? 0.01 : 0.002)), [event.offsetX, event.offsetY]);
  }

  press(event) {
    if (event.button) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.travel_px = this.pointers.size ? Infinity : 0;
    this.pointers.set(event.pointerId, (this.pointer = [event.offsetX, event.offsetY]));
    this.grabbed = this.grab?.(this.toFloor(this.pointer)); // a tool may take the drag
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    const now = (this.pointer = [event.offsetX, event.offsetY]);
    this.canvas.classList.remove("aiming");
    if (!before) return;
    const other = [...this.pointers.values()].find((place) => place !== before);
    this.pointers.set(event.pointerId, now);
    this.travel_px += apart(now, before);
    if (other) this.zoom((apart(now, other) + 1) / (apart(before, other) + 1), other);
    else if (this.grabbed) this.grabbed(this.toFloor(now));
    else this.pan(now[0] - before[0], now[1] - before[1]);
  }

  release(event) {
    if (this.pointers.delete(event.pointerId) && this.travel_px < CLICK_PX) this.onClick(this.toFloor([event.offsetX, event.offsetY]));
  }
}
