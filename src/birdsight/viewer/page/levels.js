// The selector of what the map shows: a level, or a group that is not joined. It is hidden if there is only one.

const levelKey = (name) => `\n${name}`; // of the map's own. A group's name goes before it

class LevelSelector {
  constructor(key, onChoice) {
    Object.assign(this, { levels: [], kept: new Kept("sessionStorage", `${key} level`), onChoice });
    this.key = this.kept.get("key");
    byId("level").addEventListener("change", ({ target }) => this.choose(this.levels[target.selectedIndex]));
  }

  get chosen() {
    return this.levels.find(({ key }) => key === this.key) ?? this.levels.find(({ key }) => key === levelKey("")) ?? this.levels[0];
  }

  offer(levels) {
    const titles = (each) => JSON.stringify(each.map(({ title }) => title));
    if (titles(levels) !== titles(this.levels)) byId("level").replaceChildren(...levels.map(({ title }) => html("option", {}, title)));
    this.levels = levels;
    Object.assign(byId("level"), { hidden: levels.length < 2, selectedIndex: levels.indexOf(this.chosen) });
  }

  choose(level) {
    this.key = level.key;
    this.kept.set("key", level.key);
    this.kept.refused.clear(); // it is not worth a question before the page goes
    this.offer(this.levels);
    this.onChoice();
  }
}

// A camera that has no place is on no level, and is listed with each.
const isOn = (camera, level) => !camera.stays.length || camera.level === level.name;
