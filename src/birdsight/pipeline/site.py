"""A site: its map, and the groups of cameras that share nobody with it. All are tracked together."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdsight import io, mapper, registration, tracking
from birdsight.core import GROUND, InputError, Level, Rig, Sightings, Sim2, Verdict, landmarks, tie
from birdsight.inputs import given_masks
from birdsight.io import LazySightings
from birdsight.pipeline.following import Following
from birdsight.store import SIGHTINGS, TRACKS_FILE, Change, Contents, group_folder, is_recording_of, stored_sightings

log = logging.getLogger(__name__)

CLOCK_SAMPLE_S = 1200.0  # twice the offset that is searched
SHORTEST_S = 90.0  # too few pass in less time to show a clock
TAKEN_OFF = Verdict("not placed", reason="shares nobody with the map", advice="pin both to one plan")


class Site(NamedTuple):
    rig: Rig  # has every camera, and places those of the map
    groups: dict[str, Rig]  # each in a frame of its own

    @property
    def rigs(self) -> list[Rig]:
        return [self.rig, *self.groups.values()]

    def joined(self, name: str, map_from_group: Sim2, level: Level) -> "Site":
        rig = self.rig.with_cameras_of(map_from_group.rig(self.groups[name]).in_group(name, level))
        others = {other: each for other, each in self.groups.items() if other != name}
        return Site(registration.on_reference_clock(rig), others)

    def without(self, name: str) -> "Site":
        """With a joined group taken off the map again, but still in its frame."""
        group = self.rig.of_cameras([camera.name for camera in self.rig.cameras if camera.group == name])
        verdict = replace(TAKEN_OFF, group=group.names)
        off = [
            replace(c, world_from_camera=None, moves=(), verdict=verdict, group="", level=GROUND) for c in group.cameras
        ]
        group = replace(group.in_group("", GROUND), origin_deg=None)
        return Site(self.rig.with_cameras_of(Rig(tuple(off))), dict(sorted({**self.groups, name: group}.items())))

    def on_level(self, level: Level) -> "Site":
        """With the map's own cameras there. Joined groups keep theirs."""
        own = self.rig.of_cameras([camera.name for camera in self.rig.cameras if not camera.group])
        return self._replace(rig=self.rig.with_cameras_of(own.in_group("", level)))

    def synchronised(self, sightings: Sightings) -> "Site":
        """The groups keep their timestamps, unless the people who pass between them and the map show otherwise."""
        if not self.groups:
            return self
        start_s = np.array([sightings.times_of(name)[:1].sum() for name in sightings.cameras])
        elapsed_s = sightings.frame_time_s - start_s[sightings.frame_camera]
        if elapsed_s.max() < SHORTEST_S:
            return self
        ours, *others = mapper.track_site(sightings.keep_frames(elapsed_s < CLOCK_SAMPLE_S), self.rigs)
        groups = dict(self.groups)
        for (name, rig), theirs in zip(self.groups.items(), others, strict=True):
            if offset_s := tracking.clock_offset_s(ours, theirs):
                log.warning(
                    "By those who pass to or from group %s, its clock is moved by about %.0f s.", name, offset_s
                )
                groups[name] = rig.delayed(offset_s)
        return self._replace(groups=groups)

    def joined_as_in(self, folder: Path, sightings: Sightings) -> "Site":
        """As they were in that run, if their cameras are found where they stood."""
        earlier = Contents.read(folder).rig
        if not (self.rig.placed and any(camera.group or camera.level != GROUND for camera in earlier.cameras)):
            return self
        is_same = is_recording_of(folder, sightings)

        def found(rig: Rig) -> tuple[Sim2, str, Level] | None:
            """The move from the earlier frame, and the group and level that it had there."""
            move = tie(landmarks(earlier), landmarks(rig), is_same_site=is_same)
            known = [camera for camera in earlier.placed if camera.name in landmarks(rig)]
            return (move, known[0].group, known[0].level) if move and known else None

        if not (main := found(self.rig)):
            return self
        site = self.on_level(main[2])
        for name, group in self.groups.items():
            if (own := found(group)) and own[1] != main[1]:
                site = site.joined(name, main[0] @ own[0].inverse, own[2])
        return site


def check_trackable(run: Contents, folder: Path) -> None:
    options = run.description.settings.model_extra or {}
    if options.get("method") == "paper" or (
        options.get("model") and "model_not_used" not in (run.description.model_extra or {})
    ):
        raise InputError(
            f"{folder} was made with --model or --method paper, which have no groups, levels, masks or `add`."
        )
    if not (folder / SIGHTINGS).is_file():
        raise InputError(f"{folder} has no {SIGHTINGS}, which this needs to track the people again.")


def tracked_again(run: Contents, site: Site, folder: Path) -> tuple[Contents, LazySightings]:
    """A stored run with other cameras or masks, and its sightings."""
    check_trackable(run, folder)
    settings, sightings = run.description.settings, io.open_sightings(folder / SIGHTINGS)
    masks = given_masks(None, folder, {}) if run.masks is None else run.masks
    recorded = {name: np.reshape(own_s, (-1, 2)) for name, own_s in run.description.recorded.items()}
    seen = (sightings.only(recorded) if recorded else sightings.between(*settings.span_s)).mapped(masks.applied)
    online, place = bool((settings.model_extra or {}).get("online")), folder if os.access(folder, os.W_OK) else None
    _, (own, *others), last_id = Following(None, online, run.description.area, place)(seen, site.rigs)
    run = run.described(last_id=last_id)
    blank = run.description.model_copy(update={"moves": [], "area_m": None})
    groups = {
        name: replace(run.groups.get(name) or Contents(rig, None, blank), rig=rig, tracks=tracks, edited=frozenset())
        for (name, rig), tracks in zip(site.groups.items(), others, strict=True)
    }
    return replace(run, rig=site.rig, tracks=own, groups=groups, edited=run.edited - {TRACKS_FILE}), sightings


def group_changes(run: Change, source: Path, sightings: LazySightings | None) -> list[Change]:
    """To store a run's groups with it. Without `sightings`, they have those that they had in the run at `source`."""
    changes = []
    for name, group in run.contents.groups.items():
        folder = group_folder(run.folder, name)
        own = (
            stored_sightings(group_folder(source, name)) if sightings is None else sightings.of_cameras(group.rig.names)
        )
        changes.append(Change(folder, group, Contents.read(folder), own, is_tied=run.is_tied))
    return changes
