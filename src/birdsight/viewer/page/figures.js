// The tables of `stats` for the whole recording: any figure of a shape or of the map, by hour, day or weekday.

const COUNT_AGAIN_MS = 300;
const SUBJECTS = { lines: "Lines", zones: "Zones", queues: "Queues" };
const LISTS = { flows: "Flows from zone to zone", paths: "Commonest paths" };
const KEYS = new Set(["line", "zone", "from_zone", "to_zone", "path", "from_s", "to_s", "weekday", "days", "coverage"]);
const FIRST_FIGURES = ["footfall_in", "mean_wait_s", "mean_present"];
const FIGURE_NAMES = { mean_present: "Mean occupancy", most_present: "Highest occupancy", mean_give_up_s: "Mean wait of those who gave up", share_stopped: "Share who stop" };
const UNITS = { _m_s: " m/s", _per_m2: " per m²", _m: " m", _s: "" };

const unitOf = (name) => Object.keys(UNITS).find((ending) => name.endsWith(ending)) ?? "";
const figureName = (name) => FIGURE_NAMES[name] ?? capital(name.slice(0, name.length - unitOf(name).length).replaceAll("_", " "));
const rowsOf = (table) => table.coverage.map((_, index) => Object.fromEntries(Object.entries(table).map(([name, column]) => [name, column[index]])));

function figureText(name, value) {
  if (value === null) return "–";
  if (name.startsWith("share")) return percentText(value);
  if (unitOf(name) === "_s") return dwellText(value);
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 1 }) + (UNITS[unitOf(name)] ?? "");
}

function periodText({ weekday, from_s, to_s }, by) {
  if (weekday || from_s === undefined) return weekday ?? "";
  return !local ? stretchText([from_s, to_s]) : by === "day" ? local(from_s).date : `${local(from_s).date} ${local(from_s).time.slice(0, 5)}`;
}

// It keeps what is chosen, if that is still on offer. An option is its value, its words, and maybe its group.
function offer(select, options, usual = options[0]?.[0]) {
  const [chosen, content] = [select.value, JSON.stringify(options)];
  if (content !== select.dataset.content) {
    const option = ([value, words]) => html("option", { value }, words);
    const groups = [...Map.groupBy(options, ([, , group]) => group)];
    select.replaceChildren(...groups.flatMap(([label, own]) => (label ? html("optgroup", { label }, ...own.map(option)) : own.map(option))));
    select.value = options.some(([value]) => value === chosen) && select.dataset.isChosen ? chosen : usual;
    select.dataset.content = content;
  }
  select.hidden = !options.length;
  return select.value;
}

class Figures {
  // Each map has the `stats` that the page came with, if any. `onHeat` is told when `heatMap` may have changed.
  constructor(run, levels, { calendar, showMoment, onHeat }) {
    Object.assign(this, { run, levels, calendar, showMoment, onHeat });
    if (!run.videos && !run.days && !run.maps.some(({ stats }) => stats)) dropTab("figures");
    byId("figures-tab").addEventListener("change", ({ target }) => {
      target.dataset.isChosen = true;
      if (target.id === "figures-heat") onHeat(target.checked);
      else this.show();
    });
    new MutationObserver(() => this.fetch()).observe(byId("figures-tab"), { attributeFilter: ["hidden"] });
  }

  get stats() {
    return this.levels.chosen.map.stats;
  }

  // Of the level that is shown, if the user has asked for it.
  get heatMap() {
    const own = byId("figures-heat").checked && this.stats?.heat_maps.find(({ level }) => level === this.levels.chosen.name);
    return own && { ...own, span_s: this.stats.span_s };
  }

  // After a change of the shapes or the tracks.
  forget() {
    if (this.run.videos) for (const each of this.run.maps) each.stats = undefined;
    this.onHeat();
    this.fetch();
  }

  async fetch() {
    const [{ map }, turn] = [this.levels.chosen, (this.turn = {})];
    this.show();
    while (this.run.videos && !map.stats && (!byId("figures-tab").hidden || byId("figures-heat").checked)) {
      const answer = await ask(`/figures?${new URLSearchParams({ group: map.group })}`).catch(({ message }) => ({ fault: message }));
      if (turn !== this.turn) return;
      const fault = answer.fault ?? (answer.edition !== this.run.edition && "The run has changed. Reload this page.");
      if (fault) return setText("figures-state", fault);
      if ((map.stats = answer.stats)) {
        this.show();
        return this.onHeat();
      }
      setText("figures-state", answer.share_done < 0.97 ? `Going through the recording: ${fixed(100 * answer.share_done, 0)}\u00a0%` : "Adding up…");
      await new Promise((done) => setTimeout(done, COUNT_AGAIN_MS));
    }
  }

  show() {
    const { stats } = this;
    byId("figures-shown").hidden = !stats;
    if (!stats) return setText("figures-state", this.run.videos ? "Going through the recording…" : "birdsight stats puts the figures of the whole recording here, and birdsight view shows them too.");
    const staff = stats.staff ? ` ${counted(stats.staff, "track is", "tracks are")} left out as staff.` : "";
    setText("figures-state", `For ${stretchText(stats.span_s)}.${staff}`);
    const { tables } = stats;
    const subjects = Object.entries(SUBJECTS).flatMap(([kind, group]) => (tables[kind].line ?? tables[kind].zone).map((name) => [`${kind} ${name}`, kind === "queues" ? `${name}: waits` : name, group]));
    const lists = Object.entries(LISTS).filter(([kind]) => tables[kind]?.coverage.length);
    const [, kind, name] = offer(byId("figures-of"), [...subjects, ["crowd", "The whole map"], ...lists]).match(/^(\w+) ?(.*)$/s);
    const periods = ["hour", "day", "weekday"].filter((by) => tables[`crowd_by_${by}`]?.coverage.length !== 0);
    const by = offer(byId("figures-by"), [["", "In all"], ...periods.map((each) => [each, `By ${each}`])], this.run.days ? "hour" : "");
    const table = tables[by ? `${kind}_by_${by}` : kind];
    const rows = table ? rowsOf(table).filter((row) => kind in LISTS || (row.line ?? row.zone ?? "") === name) : [];
    const body = kind in LISTS ? this.list(rows, by) : by ? this.series(rows, by) : this.all(rows[0]);
    byId("figures-table").replaceChildren(...(table ? body : [html("caption", {}, "There are too many rows for this page. The workbook of birdsight stats has them.")]));
  }

  all(row) {
    offer(byId("figures-which"), []);
    const names = Object.keys(row ?? {}).filter((name) => !KEYS.has(name) && row[name] !== null);
    const cells = [...names.map((name) => [figureName(name), figureText(name, row[name])]), ["Watched", percentText(row?.coverage ?? 0)]];
    return cells.map(([name, text]) => html("tr", {}, html("th", { scope: "row" }, name), html("td", {}, text)));
  }

  // Periods that were not watched become one row.
  series(rows, by) {
    const names = Object.keys(rows[0] ?? {}).filter((name) => !KEYS.has(name) && rows.some((row) => row[name] !== null));
    const name = offer(byId("figures-which"), names.map((each) => [each, figureName(each)]), FIRST_FIGURES.find((each) => names.includes(each)));
    const most = rows.reduce((high, row) => Math.max(high, row[name] ?? 0), 0);
    const [isDated, lines] = [by === "hour" && local, []];
    let day;
    rows.forEach((row, index) => {
      const words = isDated ? local(row.from_s).time.slice(0, 5) : periodText(row, by);
      if (!row.coverage && by === "hour" && rows[index - 1]?.coverage === 0) return;
      if (isDated && day !== (day = local(row.from_s).date)) lines.push(html("tr", {}, html("th", { class: "day", colspan: 3 }, day)));
      if (row.coverage) return lines.push(this.line(this.period(row, by, words), figureText(name, row[name]), row[name] / most, row));
      const isLong = by === "hour" && rows[index + 1]?.coverage === 0;
      lines.push(html("tr", { class: "blank" }, html("th", { scope: "row" }, isLong ? `From ${words}` : words), html("td", { colspan: 2 }, "not watched")));
    });
    return [this.head(capital(by), name ? figureName(name) : ""), ...lines];
  }

  list(rows, by) {
    const periodOf = (row) => `${row.weekday ?? row.from_s}`;
    const periods = by ? [...Map.groupBy(rows, periodOf)].map(([value, [row]]) => [value, periodText(row, by)]) : [];
    const period = offer(byId("figures-which"), periods.sort(([a], [b]) => a - b));
    const own = rows.filter((row) => !by || periodOf(row) === period).map((row) => ({ ...row, count: row.moves ?? row.trips })).sort((a, b) => b.count - a.count);
    const lines = own.map((row) => this.line(row.path ?? `${row.from_zone} → ${row.to_zone}`, `${figureText("count", row.count)} · ${percentText(row.share)}`, row.count / own[0].count, row));
    return [this.head("Way", own[0]?.path === undefined ? "Moves, and their share of those from that zone" : "Trips, and their share"), ...lines];
  }

  head(...names) {
    return html("tr", {}, ...[...names, "Watched"].map((name) => html("th", { scope: "col" }, name)));
  }

  period(row, by, words) {
    if (row.from_s === undefined || !this.run.videos) return words;
    const first_s = by === "day" ? this.calendar.hours.find(({ span_s }) => span_s[0] >= row.from_s)?.span_s[0] : undefined;
    return Object.assign(html("button", { title: "Go to that time" }, words), { onclick: () => this.showMoment(first_s ?? row.from_s) });
  }

  line(name, text, share, { coverage }) {
    const bar = html("td", { class: "bar", style: `--share: ${100 * share || 0}%` }, text);
    return html("tr", {}, html("th", { scope: "row" }, name), bar, html("td", { class: coverage < WHOLLY ? "part" : "" }, percentText(coverage)));
  }
}
