// The play button and the time slider.

const CROWD_STRETCHES = 240;

class Timeline {
  constructor([start_s, end_s], onChange) {
    Object.assign(this, { onChange, start_s, end_s, time_s: start_s });
    const slider = Object.assign(byId("time"), { min: 0, max: this.end_s - this.start_s, value: 0 });
    for (const id of ["time", "play", "speed"]) byId(id).disabled = this.end_s === this.start_s;
    slider.addEventListener("input", () => this.seek(this.start_s + slider.valueAsNumber));
    byId("play").addEventListener("click", () => this.play(!this.playing));
  }

  showCrowd(tracks) {
    const counts = tracks.crowd(CROWD_STRETCHES, this);
    const most = Math.max(...counts, 1);
    byId("crowd").setAttribute("viewBox", `0 0 ${CROWD_STRETCHES} ${most}`);
    byId("crowd").firstChild.setAttribute("d", `M0 ${most}${counts.map((n) => `V${most - n}h1`).join("")}V${most}z`);
  }

  seek(time_s) {
    this.play(false);
    this.show(time_s);
  }

  show(time_s) {
    this.time_s = clamp(time_s, this.start_s, this.end_s);
    byId("time").value = this.time_s - this.start_s;
    byId("time").setAttribute("aria-valuetext", clockText(this.time_s));
    this.onChange();
  }

  play(playing) {
    this.playing = playing && this.end_s > this.start_s;
    byId("play").setAttribute("aria-label", this.playing ? "Pause" : "Play");
    if (this.playing && this.time_s === this.end_s) this.time_s = this.start_s;
    this.last_ms = undefined;
    this.onChange();
  }

  // Called for each frame that is drawn. A hidden tab draws none, and takes up where it was.
  advance(now_ms) {
    if (!this.playing) return;
    const passed_s = Math.min((now_ms - (this.last_ms ?? now_ms)) / 1000, 0.5);
    this.last_ms = now_ms;
    this.show(this.time_s + passed_s * byId("speed").value);
    if (this.time_s === this.end_s) this.play(false);
  }
}
