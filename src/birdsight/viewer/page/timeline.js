// The play button and the time slider.

const CROWD_STRETCHES = 240;

class Timeline {
  // `onEnd` is told when it has played to its end.
  constructor(onChange, onEnd) {
    Object.assign(this, { onChange, onEnd });
    byId("time").addEventListener("input", () => this.seek(this.start_s + byId("time").valueAsNumber));
    byId("play").addEventListener("click", () => this.play(!this.playing));
  }

  cover([start_s, end_s], time_s) {
    Object.assign(this, { start_s, end_s });
    Object.assign(byId("time"), { min: 0, max: end_s - start_s });
    for (const id of ["time", "play", "speed"]) byId(id).disabled = end_s === start_s;
    this.show(time_s);
  }

  // `isRecorded` tells of any time whether a camera gave pictures then.
  showCrowd(tracks, isRecorded) {
    const counts = tracks.crowd(CROWD_STRETCHES, this);
    const most = Math.max(...counts, 1);
    const [hills, gaps] = byId("crowd").children;
    const isGap = (index) => !counts[index] && !isRecorded(this.start_s + ((index + 0.5) / CROWD_STRETCHES) * (this.end_s - this.start_s));
    byId("crowd").setAttribute("viewBox", `0 0 ${CROWD_STRETCHES} ${most}`);
    hills.setAttribute("d", `M0 ${most}${counts.map((n) => `V${most - n}h1`).join("")}V${most}z`);
    gaps.setAttribute("d", counts.map((_, index) => (isGap(index) ? `M${index} 0v${most}h0.5V0z` : "")).join(""));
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
    if (this.time_s < this.end_s) return;
    this.play(false);
    this.onEnd();
  }
}
