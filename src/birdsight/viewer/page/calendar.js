// The days and hours of a long recording, and which stretch of it is shown. A short one has no `days`.

class Calendar {
  constructor({ days, span_s, stretch, stretch_s, videos }, goTo) {
    Object.assign(this, { goTo, stretch_s, hours: [] });
    if (!days) return;
    const start_s = Math.max(span_s[0], Math.floor(span_s[1]) + 1 - stretch_s);
    this.first = stretch.span_s ?? [start_s, start_s + stretch_s];
    // A report has no more rows than it came with.
    this.isPartial = !videos && Boolean(stretch.span_s);
    const numbers = Array.from({ length: 24 }, (_, number) => number);
    const heads = numbers.map((number) => html("span", { class: number % 6 ? "hour" : "hour sixth" }, `${number}`));
    const rows = days.map(({ name, hours }) => {
      const cells = numbers.map(() => html("span", {}));
      for (const [start_s, end_s, number, share] of hours) if (share) cells[number].append(this.button(name, [start_s, end_s], number, share));
      return [html("span", { class: "day" }, name), ...cells];
    });
    byId("days").replaceChildren(html("span", { class: "hour sixth" }), ...heads, ...rows.flat());
    const recorded_s = sum(days.flatMap(({ hours }) => hours.map(([start_s, end_s, , share]) => share * (end_s - start_s))));
    const isKnown = Object.keys(stretch.recorded_s).length > 0;
    const dates = local && [...new Set([days[0].name, days.at(-1).name])].join(" to ");
    this.text = [dates, `${durationText(60 * Math.round(recorded_s / 60) || recorded_s)}${isKnown ? " recorded" : ""}`].filter(Boolean).join(" · ");
    byId("calendar").hidden = false;
    byId("earlier").hidden = byId("later").hidden = this.isPartial;
    byId("earlier").addEventListener("click", () => this.step(-1));
    byId("later").addEventListener("click", () => this.step(1));
    byId("show-days").addEventListener("click", () => (byId("show-days").ariaExpanded = !(byId("days").hidden = !byId("days").hidden)));
  }

  button(day, span_s, number, share) {
    const words = `${day} ${`${number}`.padStart(2, "0")}:00${share < 0.995 ? `, ${Math.ceil(100 * share)} % recorded` : ""}`;
    const button = html("button", { "aria-label": words, title: words, style: `--share: ${Math.max(100 * share, 15)}%` });
    Object.assign(button, { disabled: this.isPartial, onclick: () => this.goTo(span_s) });
    this.hours.push({ span_s, button });
    return button;
  }

  // The rest of an hour that is shown in part, or else the nearest hour that was recorded.
  beside(way) {
    const [from_s, to_s] = this.shown ?? [];
    const [start_s, end_s] = (way < 0 ? this.hours.findLast(({ span_s }) => span_s[0] < from_s) : this.hours.find(({ span_s }) => span_s[1] > to_s))?.span_s ?? [];
    if (start_s === undefined) return undefined;
    if (way > 0) return [Math.max(start_s, to_s), end_s];
    // A crowd's stretches are shorter than an hour, and one from the hour's start would not reach this one.
    const isCut = to_s < this.hours.find(({ span_s }) => span_s[1] > from_s)?.span_s[1];
    return [isCut ? Math.max(start_s, 2 * from_s - to_s) : start_s, end_s];
  }

  step(way, options) {
    if (this.beside(way)) this.goTo(this.beside(way), options);
  }

  // The stretch in which to show that moment.
  around(time_s) {
    const [from_s, to_s] = this.shown ?? [];
    if (!this.shown || (from_s <= time_s && time_s < to_s)) return this.shown;
    return this.hours.find(({ span_s }) => span_s[0] <= time_s && time_s < span_s[1])?.span_s ?? [time_s, time_s + this.stretch_s];
  }

  show(span_s) {
    if (!(this.shown = span_s)) return;
    setText("stretch", stretchText(span_s));
    this.say(this.isPartial ? "This page holds only this stretch. birdsight view shows the rest." : "");
    for (const { span_s: [start_s, end_s], button } of this.hours) button.ariaCurrent = start_s < span_s[1] && end_s > span_s[0] ? "time" : null;
    [byId("earlier").disabled, byId("later").disabled] = [-1, 1].map((way) => !this.beside(way));
    const [days, top] = [byId("days"), byId("days").querySelector("[aria-current]")?.offsetTop ?? 0];
    days.scrollTop = clamp(days.scrollTop, top + 16 - days.clientHeight, top - 16);
  }

  say(words) {
    setText("stretch-note", words);
  }
}
