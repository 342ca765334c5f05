// The cameras of a live map: where each is now, and a card with its link, rate and delay.

const LINK_TONES = { lost: "bad", ended: "warn", connecting: "warn", running: "good" };

class Fleet {
  constructor(onPick) {
    Object.assign(this, { onPick, cameras: new Map(), cards: new Map() });
  }

  describe({ cameras, moving }) {
    const own = (camera) => ({ ...withStays(camera), travels: moving.includes(camera.name) });
    this.cameras = new Map(cameras.map((camera) => [camera.name, own(camera)]));
    return [...this.cameras.values()];
  }

  // Whether the layout lacks a camera that has a pose. One with no pose or no frames is drawn as lost.
  move(states) {
    const named = new Map(states.map((state) => [state.name, state]));
    for (const [name, camera] of this.cameras) {
      if (!camera.stays.length) continue;
      const { pose, link } = named.get(name) ?? {};
      if (pose) Object.assign(camera.stays[0], { place_m: [pose.x_m, pose.y_m, pose.z_m], heading_deg: pose.heading_deg });
      camera.stays[0].end_s = pose && link === "running" ? Infinity : -Infinity;
    }
    return states.some(({ name, pose }) => pose && !this.cameras.get(name)?.stays.length);
  }

  list(states) {
    const names = new Set(states.map(({ name }) => name));
    for (const [name, card] of this.cards) if (!names.has(name) && this.cards.delete(name)) card.remove();
    for (const state of states) {
      if (!this.cards.has(state.name)) this.cards.set(state.name, byId("camera-list").appendChild(this.card(state.name)));
      this.fill(this.cards.get(state.name), state, this.cameras.get(state.name));
    }
    byId("camera-list").classList.toggle("long", states.length > LONG_LIST);
    setText("bounds-note", states.length ? "The delay is from a frame’s arrival to its people’s publication." : "No camera has joined yet.");
  }

  card(name) {
    const button = html("button", { class: "name" }, name);
    button.addEventListener("click", () => this.cameras.has(name) && this.onPick(this.cameras.get(name)));
    const title = html("div", { class: "title" }, button, html("span", { class: "badge" }));
    return html("li", {}, title, html("p", { class: "pace" }), html("p", { class: "note" }), html("p", { class: "advice" }));
  }

  fill(card, { link, rate_hz, delay_s, note, pose }, camera) {
    const [title, pace, place, advice] = card.children;
    const tone = link === "running" && !pose ? "warn" : link === "connecting" && note ? "bad" : LINK_TONES[link];
    const verdict = (!camera?.travels && camera?.verdict) || {}; // its advice is for a camera that stands still
    const delay = delay_s !== null && `${fixed(1000 * delay_s, 0)} ms delay`;
    card.className = `card camera ${tone}${card.classList.contains("picked") ? " picked" : ""}`;
    card.style.order = ["bad", "warn", "good"].indexOf(tone);
    write(title.lastChild, link === "running" && !pose && camera?.travels ? "Finding its place" : capital(link));
    write(pace, link === "running" ? [`${fixed(rate_hz, 1)} frames/s`, delay].filter(Boolean).join(" · ") : "");
    const placed = camera?.travels ? "Moving" : verdict.status === "placed" ? verdictText(verdict) : "Placed as given";
    write(place, pose ? (camera ? placed : "") : camera?.travels ? "Moving, with no place now" : "Not placed");
    write(advice, [note, !pose && verdict.reason, !pose && verdict.advice].filter(Boolean).map(sentence).join(" "));
  }

  show(picked) {
    for (const [name, card] of this.cards) card.classList.toggle("picked", name === picked?.name);
  }
}
