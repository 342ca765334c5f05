"""Two browsers edit one map's shapes at random, through restarts and pins. BIRDSIGHT_SEEDS asks for more runs."""

import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pytest
from drawing import NOTE_CAMERAS, SHOWN_CAMERAS, draw, live, names, pin, saved, stands
from playwright.sync_api import expect
from publishing import eventually
from staging import square

import birdsight
from birdsight.core import Sim2

SEEDS = int(os.environ.get("BIRDSIGHT_SEEDS", 0))
STEPS = ["draw", "draw", "draw", "rename", "delete", "undelete", "pin", "switch", "switch", "reload"]
WAITING = "Object.keys(localStorage).filter((key) => key.includes(' edit ')).length"


class Site:
    def __init__(self, kind, folder, rig, pages, rng):
        self.kind, self.folder, self.rig, self.pages, self.rng = kind, folder, rig, pages, rng
        self.server, self.address, self.is_up, self.turn = ExitStack(), None, False, 1
        self.drawn, self.deleted = {}, set()

    def switch(self, _=None):
        self.is_up = not self.is_up
        if not self.is_up:
            return self.server.close()
        port, was = urlsplit(self.address or "").port or 0, self.address
        serve = birdsight.view(self.folder) if self.kind == "view" else live(self.folder, port)
        self.address = self.server.enter_context(serve)
        for page in self.pages:
            if self.address != was:  # `view` has a new token
                page.goto(self.address)
            self.settle(page)

    def settle(self, page):
        """Until a live page has followed the frame, so that the map does not move between a look and a click."""
        page.bring_to_front()
        if self.kind == "live":
            page.wait_for_selector("#status.good")
            shown = lambda: Sim2.fit(stands(self.rig), np.array(page.evaluate(SHOWN_CAMERAS)) @ (1, -1j)).turn  # noqa: E731
            eventually(lambda: abs(np.angle(shown() / self.turn)) < 0.01)
        page.wait_for_selector("#draw-line:not([hidden])", state="attached")

    def pin(self, _):
        self.turn *= np.exp(1j * self.rng.uniform(0.5, 5.5))
        pin(
            self.folder, self.rig, Sim2(self.rng.uniform(0.8, 1.25) * self.turn, complex(*self.rng.uniform(-30, 30, 2)))
        )
        for page in self.pages if self.is_up else ():
            self.settle(page)

    def reload(self, page):
        if self.is_up:
            page.reload()
            self.settle(page)

    def draw(self, page):
        around = np.exp(2j * np.pi * (self.rng.random() + np.arange(self.rng.integers(2, 4)) / 3))
        places = complex(*self.rng.uniform(-1.5, 1.5, 2)) + 1.5 * around
        self.drawn[name := f"s{len(self.drawn)}"] = corners = np.c_[places.real, places.imag]
        draw(page, self.rig, *corners)
        self.name(page, "Line|Zone", name)

    def name(self, page, start, name):
        """In one step, since cards come and go as the other client edits."""
        page.evaluate(
            """([start, name]) => {
                const fields = [...document.querySelectorAll("#zone-list input")];
                const field = fields.findLast(({ value }) => value.match(`^(${start})\\b`));
                if (field) Object.assign(field, { value: name }).dispatchEvent(new Event("change"));
            }""",
            [start, name],
        )

    def choose(self, page):
        own = sorted({name.split()[0] for name in names(page)} & self.drawn.keys())
        return str(self.rng.choice(own)) if own else None

    def rename(self, page):
        if name := self.choose(page):
            self.name(page, name, f"{name} {self.rng.integers(1000)}x")

    def delete(self, page, undoes=False):
        if name := self.choose(page):
            self.deleted |= set() if undoes else {name}
            page.evaluate(
                """([name, undoes]) => {
                    const fields = [...document.querySelectorAll("#zone-list input")];
                    const field = fields.find(({ value }) => value.split(" ")[0] === name);
                    field?.parentNode.lastChild.click();
                    if (field && undoes) document.getElementById("undo").click();
                }""",
                [name, undoes],
            )

    def undelete(self, page):
        self.delete(page, undoes=True)


@pytest.mark.parametrize("seed", range(SEEDS or 1))
@pytest.mark.parametrize("kind", ["view", "live"][: 2 if SEEDS else 1])
@pytest.mark.slow
def test_no_shape_is_lost_or_moves_on_the_floor(kind, seed, filmed, window, run, tmp_path):
    """On odd seeds, the two are tabs of one browser."""
    rng, errors = np.random.default_rng(seed), []
    with ExitStack() as stack:
        contexts = [window.context.browser.new_context(reduced_motion="reduce") for _ in range(2 - seed % 2)]
        for context in contexts:
            stack.callback(context.close)
            context.add_init_script(NOTE_CAMERAS)
            context.on("weberror", lambda error: errors.append(error.error))
        pages = [contexts[index].new_page() for index in (0, -1)]
        site = Site(kind, *((run, filmed.rig) if kind == "view" else (tmp_path / "map", square())), pages, rng)
        stack.enter_context(site.server)
        site.switch()
        for step in ["draw", *rng.permutation(STEPS * (3 if SEEDS else 1))]:
            (page := pages[rng.integers(2)]).bring_to_front()
            getattr(site, step)(page)
        for page in pages:
            page.bring_to_front()
            eventually(lambda page=page: page.evaluate(WAITING), 0)
            expect(page.locator("#unsaved")).to_be_hidden()
    found = []
    for corners in saved(site.folder, site.rig).values():
        corners = corners[:3]
        alike = [
            name
            for name, own in site.drawn.items()
            if own.shape == corners.shape and np.abs(own - corners).max() < 0.06
        ]
        assert alike, f"no shape was drawn at {corners}"
        found += alike[:1]
    assert set(found) >= site.drawn.keys() - site.deleted and len(set(found)) == len(found)
    assert not errors
