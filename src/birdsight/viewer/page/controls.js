// The tabs, the layer switches, the hint over the map, and the keys.

const ZOOM_STEP = 1.5;
const PAN_PX = 60;
const FINE_PAN_PX = 5;

function showTab(name) {
  for (const tab of byId("tabs").children) {
    const chosen = tab.dataset.tab === name;
    filled(tab, { "aria-selected": chosen, tabindex: chosen ? 0 : -1 }, []);
    byId(`${tab.dataset.tab}-tab`).hidden = !chosen;
  }
}

function dropTab(name) {
  byId("tabs").querySelector(`[data-tab=${name}]`).remove();
}

// What a tool kept for after the reload that shows its work.
function showDone(kept, tab) {
  const done = kept.get("done");
  kept.set("done", null);
  setText(`${tab}-done`, done ?? "");
  if (done && byId("tabs").querySelector(`[data-tab=${tab}]`)) showTab(tab);
}

function bindTabs() {
  const tabs = [...byId("tabs").children];
  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => showTab(tab.dataset.tab));
    tab.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!step) return;
      const next = tabs.at((index + step) % tabs.length);
      next.focus();
      showTab(next.dataset.tab);
    });
  });
  byId("alarm").addEventListener("click", () => showTab("cameras"));
}

// Gives the layers' states, which the switches keep up to date. Heat and coverage would hide each other.
function bindLayers(onChange) {
  const boxes = [...byId("layers").querySelectorAll("input")];
  const layers = Object.fromEntries(boxes.map((box) => [box.name, box.checked]));
  byId("layers").addEventListener("change", ({ target }) => {
    const rival = { heat: "coverage", coverage: "heat" }[target.name];
    for (const box of boxes) layers[box.name] = box.checked &&= box.name !== rival;
    onChange();
  });
  addEventListener("pointerdown", ({ target }) => (byId("layers").open &&= byId("layers").contains(target)));
  return layers;
}

function offerLayers(present) {
  for (const [name, there] of Object.entries(present)) byId("layers").querySelector(`[name=${name}]`).parentNode.hidden = !there;
}

// A hint is its text, and then the words and actions of its buttons.
function showHint(hint) {
  const [text, ...buttons] = (hint ?? []).filter(Boolean);
  const content = JSON.stringify([text, buttons.map(([word]) => word)]);
  if (content === byId("hint").dataset.content) return;
  byId("hint").dataset.content = content;
  byId("hint").hidden = !hint;
  document.body.classList.toggle("pointing", Boolean(hint));
  const pressed = buttons.map(([word, action]) => Object.assign(html("button", {}, word), { onclick: action }));
  byId("hint").replaceChildren(html("span", {}, text), ...pressed);
}

// `zoneTool` and `activeTool` give the ones of the moment.
const toolKeys = (picker, zoneTool, activeTool, corrector) => ({
  n: () => picker.nextPerson(),
  N: () => picker.nextPerson(),
  Backspace: () => activeTool()?.undo(),
  Undo: () => (activeTool() ?? (corrector?.isShown ? corrector : zoneTool().editable ? zoneTool() : undefined))?.undo(),
  Escape: () => (byId("layers").open ? (byId("layers").open = false) : zoneTool().sketch.draft ? zoneTool().sketch.cancel() : picker.pick({})),
  // With the cross, it is a click. After the mouse, it finishes a shape, or else brings the cross.
  Enter: (viewport) => {
    if (viewport.canvas.matches(".aiming")) return viewport.onClick(viewport.centre);
    if (zoneTool().sketch.canFinish) return zoneTool().sketch.finish();
    viewport.aim();
  },
});

// Gives a test of whether a control has the focus only because it was clicked. Its keys are then the map's.
function followClicks(viewports) {
  let [pointing, clicked] = [false, undefined];
  addEventListener("pointerdown", ({ target }) => {
    [pointing, clicked] = [true, target];
    for (const { canvas } of Object.values(viewports)) canvas.classList.remove("aiming");
  }, true);
  addEventListener("click", () => pointing && (clicked = document.activeElement));
  addEventListener("focusin", ({ target }) => pointing || target === clicked || (clicked = undefined));
  addEventListener("keydown", () => (pointing = false), true);
  return (target) => target === clicked || target === document.body;
}

// `viewports` are by their canvas's id. Keys for moving go to the one with the focus, or else to the map.
function bindKeys(viewports, actions, onSlider = {}) {
  const zoom = (factor) => (viewport) => viewport.zoom(factor);
  const pan = (right, down) => (viewport, { shiftKey }) => {
    viewport.pan(...[right, down].map((way) => way * (shiftKey ? FINE_PAN_PX : PAN_PX)));
    viewport.aim();
  };
  const anywhere = {
    "+": zoom(ZOOM_STEP),
    "=": zoom(ZOOM_STEP),
    "-": zoom(1 / ZOOM_STEP),
    0: (viewport) => viewport.fit(),
    ...actions,
  };
  const onCanvas = {
    ArrowLeft: pan(1, 0),
    ArrowRight: pan(-1, 0),
    ArrowUp: pan(0, 1),
    ArrowDown: pan(0, -1),
  };
  const wasClicked = followClicks(viewports);
  addEventListener("keydown", (event) => {
    const { target, ctrlKey, metaKey, altKey, shiftKey } = event;
    const key = ctrlKey || metaKey || altKey ? event.key === "z" && !altKey && !shiftKey && "Undo" : event.key;
    const forMap = target.id in viewports || wasClicked(target);
    const taken = target.matches("input:not([type])") || (!forMap && target.id !== "time" && (key === " " || key === "Enter"));
    const action = (target.id === "time" ? onSlider : forMap ? onCanvas : {})[key] ?? anywhere[key];
    if (!action || taken) return;
    event.preventDefault();
    event.stopPropagation();
    const viewport = viewports[target.id] ?? viewports.map;
    const needsFocus = key === "Enter" || action === onCanvas[key] || (key === " " && target.matches("button, summary, select, [type=checkbox]"));
    if (needsFocus && target !== viewport.canvas) {
      viewport.canvas.focus({ preventScroll: true });
      viewport.canvas.classList.remove("aiming");
    }
    action(viewport, event);
  }, true);
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["fit", 0]]) {
    byId(id).addEventListener("click", () => anywhere[key](viewports.map));
  }
}
