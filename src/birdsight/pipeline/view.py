"""The interactive map of a finished run: its page, its stretches and pictures, and saving what is changed there."""

import base64
import csv
import hashlib
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from fastapi import HTTPException
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Base64Bytes, Field, FiniteFloat

from birdsight import io
from birdsight.analytics import Shapes
from birdsight.core import InputError, landmarks, since
from birdsight.inputs import given_masks
from birdsight.io import ConflictError, Document
from birdsight.pipeline.counting import Counting
from birdsight.settings import Fps
from birdsight.store import (
    CORRECTIONS,
    FRAMES,
    SIGHTINGS,
    ZONES,
    Correction,
    FinishedRun,
    Kind,
    Pick,
    ShapeEditor,
    change_corrections,
    folder_key,
    group_folders,
    is_live,
    zones_lock,
)
from birdsight.viewer import (
    SHORT_S,
    Access,
    JsonBody,
    Playback,
    Shown,
    Site,
    Stretch,
    describe_shapes,
    describe_stretch,
    floor_rigs,
    guarded_app,
    serving,
    shrunk,
    site_html,
)

log = logging.getLogger(__name__)

OWN_PORTS = range(20_000, 30_000)  # below those that systems hand out, and none that browsers bar
LONGEST_SIDE_PX = 960
MOST_REQUEST_BYTES = 64_000_000  # of a floor plan
JPEG_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 80)


Place: TypeAlias = tuple[FiniteFloat, FiniteFloat]
Landmarks: TypeAlias = dict[str, list[list[float]]]
Mask: TypeAlias = tuple[str, FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class PlanPins(Document):
    points: str  # the table that `pin` takes
    plan: Base64Bytes
    plan_width: float
    plan_level: str | None = None
    landmarks: Landmarks  # of the map that they were clicked on


class GroupPins(Document):
    group: str = Field(min_length=1)
    camera: str = ""
    pairs: list[tuple[Place, Place]] = Field(min_length=1)  # in that camera or else on the group's map, and on the map
    level: str = ""
    level_height_m: FiniteFloat = 0.0
    landmarks: Landmarks
    group_landmarks: Landmarks


class MaskEdit(Document):
    added: list[Mask] = Field(max_length=1000)
    deleted: list[Mask]


class CorrectionEdit(Document):
    kind: Kind
    picks: list[Pick] = Field(min_length=1, max_length=2)
    group: str = ""
    edition: str  # of the run, and of its corrections, whose ids these are
    revision: str


class _Stamps(NamedTuple):
    """When files last changed."""

    frame: list[int]  # those that a pin or another run changes
    corrections: list[int]


def view(
    run: io.PathLike,
    *,
    videos: Iterable[io.PathLike] | None = None,
    fps: Fps = None,
    timezone: str | None = None,
    port: int = 0,
) -> AbstractContextManager[str]:
    """Serves the map on loopback for as long as the `with` block lasts, and gives its address, with a token."""
    access = Access(token=secrets.token_urlsafe(), in_address=True)
    site, app = _Site(Path(run), videos, fps, timezone), guarded_app(access, MOST_REQUEST_BYTES)
    app.get("/")(site.page)
    app.get("/videos/{index}")(site.picture)
    app.get("/videos/{index}/floor")(site.floor_at)
    app.get("/stretch")(site.stretch)
    app.get("/corrections")(site.corrections)
    app.post("/corrections")(site.correct)
    app.delete("/corrections/{key}")(site.undo_correction)
    app.get("/figures")(site.figures)
    app.get("/zones")(site.zones)
    app.patch("/zones")(site.edit_zones)
    app.post("/pin")(site.pin_plan)
    app.post("/join")(site.join)
    app.patch("/masks")(site.edit_masks)
    # A browser keeps unsaved shapes for one port, so a folder gets the same one whenever that is free.
    return _closing(site, serving(app, access, port, preferred_port=OWN_PORTS[int(site.key, 16) % len(OWN_PORTS)]))


@contextmanager
def _closing(site: "_Site", served: AbstractContextManager[str]) -> Iterator[str]:
    try:
        with served as address:
            yield address
    finally:
        site.stop_counting()


class _Site:
    def __init__(self, path: Path, videos: Iterable[io.PathLike] | None, fps: Fps, timezone: str | None) -> None:
        self._timezone, self._countings = timezone, dict[str, tuple[object, Counting]]()
        self._path, self._changing, self._maps = path, Lock(), dict[str, Shown]()
        self._stamps, run = _stamps(path), _opened(path, timezone)
        self._footage, self._editors = run.footage(videos, fps), dict[str, ShapeEditor]()
        self.key = folder_key(run.folder)
        self._show(run)
        for fault in filter(None, (self._shapes(name)[1] for name in self._runs)):
            log.warning("%s", fault)

    def page(self) -> HTMLResponse:
        with self._changing:
            self._refresh()
            drawn = {name: self._shapes(name) for name in self._runs}
            maps = {name: each.with_shapes(drawn[name][0]) for name, each in self._maps.items()}
            served: dict[str, Any] = {"videos": list(self._footage), "key": self.key} | self._versions
            served["is_correctable"] = self._run.corrections_folder is not None
            with suppress(InputError):  # the map is shown all the same
                served["masks"] = self._masks()
            served["zones_faults"] = {name: fault for name, (_, fault) in drawn.items()}
            return HTMLResponse(site_html(maps.pop(""), maps, self._frame, served, self._run.description.detection))

    def stretch(self, start_s: FiniteFloat | None = None, end_s: FiniteFloat | None = None) -> JSONResponse:
        """By default, the one that a new page has."""
        with self._changing:
            self._follow_frame()
            if self._run.live and start_s is not None and end_s is not None:
                self._show(FinishedRun(self._path, (start_s, end_s), self._timezone), is_same_frame=True)
            held = self._stretch(start_s, end_s)
            figures = {name: self._drawn(name, held)["figures"] for name in self._runs}
            return JSONResponse(describe_stretch(self._maps, held) | {"figures": figures} | self._versions)

    def picture(self, index: int, time_s: FiniteFloat) -> JSONResponse:
        playback = self._playback(index)
        if (frame := playback.at(time_s)) is None:
            return JSONResponse(None)
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(shrunk(frame[1], LONGEST_SIDE_PX), cv2.COLOR_RGB2BGR), JPEG_QUALITY)[1]
        marks, drawn = self._site.marks(playback.camera, frame[0]), None
        if marks:
            ids = map(str, marks.person.tolist())
            people = zip(ids, marks.rings.round(1).tolist(), marks.heads.round(1).tolist(), strict=True)
            drawn = {"grid": [line.round(1).tolist() for line in marks.grid], "people": list(people)}
        text = base64.b64encode(jpeg.tobytes()).decode()
        return JSONResponse({"time_s": frame[0], "jpeg": text, "marks": drawn} | self._versions)

    def floor_at(self, index: int, time_s: FiniteFloat, u: FiniteFloat, v: FiniteFloat) -> dict[str, Any]:
        """With the landmarks of its frame, since the page that asks may be older than a pin."""
        with self._changing:
            camera = self._playback(index).camera
            marks = landmarks(self._runs[self._site.groups[camera.name]].rig)
        camera = replace(camera, world_from_camera=camera.pose_at(time_s))
        if not camera.placed or np.isnan(place_m := camera.lift(np.array([u, v]))).any():
            raise InputError(f"That spot of {camera.name} is not on the map's floor.")
        return {"place_m": place_m.tolist(), "landmarks": marks}

    def zones(
        self, group: str = "", start_s: FiniteFloat | None = None, end_s: FiniteFloat | None = None
    ) -> dict[str, Any]:
        """With their figures in that stretch."""
        with self._changing:
            self._follow_frame()
            self._group(group)
            return self._drawn(group, self._stretch(start_s, end_s)) | self._versions

    def figures(self, group: str = "") -> JSONResponse:
        """Of the whole recording. They are kept until its tracks or shapes change."""
        with self._changing:
            self._follow_frame()
            run, (shapes, fault), versions = self._group(group), self._shapes(group), self._versions
            if fault:
                raise InputError(fault)
            key = (versions, run.span_s, dict(shapes), vars(shapes))
            if group not in self._countings or self._countings[group][0] != key:
                self.stop_counting(group)
                self._countings[group] = key, Counting(self._maps[group].with_shapes(shapes))
            counting = self._countings[group][1]
        return JSONResponse(counting.answer() | versions)

    def stop_counting(self, *groups: str) -> None:
        """By default, of all."""
        for group in self._countings.keys() & (groups or self._countings):
            self._countings.pop(group)[1].stop()

    def edit_zones(
        self, edit: JsonBody, group: str = "", start_s: FiniteFloat | None = None, end_s: FiniteFloat | None = None
    ) -> dict[str, Any]:
        with self._changing:
            self._follow_frame()
            run = self._group(group)
            name = self._editors.setdefault(group, ShapeEditor(run.folder / ZONES)).apply(edit, run.rig)
            self._show_in_reports(group)
        return self.zones(group, start_s, end_s) | {"name": name}

    def corrections(self) -> dict[str, Any]:
        """Each with the ids that it finds. That may take a while, so other requests go on meanwhile."""
        with self._changing:
            self._follow_frame()
            runs, versions = self._runs, self._versions
        listed = [
            {"key": each.key, "kind": each.kind, "group": name, "time_s": run.corrected.time_s(each)}
            | {"ids": [str(person) for person in run.corrected.found(each).ids]}
            for name, run in runs.items()
            for each in run.corrected.corrections
        ]
        return {"corrections": listed} | versions

    def correct(self, edit: CorrectionEdit) -> dict[str, str]:
        def added(saved: list[Correction]) -> list[Correction]:
            if edit.edition != self._versions["edition"]:
                raise ConflictError("Not saved: the run has changed. Reload this page.")
            if not edit.revision == self._versions["revision"] == _revision(saved):
                raise ConflictError("Not saved: the tracks have just been corrected elsewhere. Look at them again.")
            return [*saved, self._group(edit.group).corrected.made(edit.kind, edit.picks)]

        return {"key": self._change_corrections(added)[-1].key}

    def undo_correction(self, key: str) -> None:
        self._change_corrections(lambda saved: [each for each in saved if each.key != key])

    def _change_corrections(self, change: Callable[[list[Correction]], list[Correction]]) -> list[Correction]:
        with self._changing:
            self._follow_frame()
            if not (folder := self._run.corrections_folder):
                raise InputError("Corrections need a run's folder, not a file of tracks.")
            saved = change_corrections(folder, change)
            self._show_in_reports(*self._runs)
            return saved

    def pin_plan(self, pins: PlanPins) -> dict[str, float]:
        from birdsight.pipeline.pin import pin  # slow to import, and the first picture needs none of it

        with self._changing, _uploads() as folder:
            self._follow_frame()
            since(pins.landmarks, self._run.rig, "This page")  # which refuses another site's
            points, plan = folder / "Not pinned", folder / "The plan"
            points.write_text(pins.points, "utf-8")
            plan.write_bytes(pins.plan)
            pinning = pin(self._path, points, plan=plan, plan_width=pins.plan_width, plan_level=pins.plan_level)
            return {"error_m": pinning.error_m, "scale": pinning.scale}

    def join(self, pins: GroupPins) -> dict[str, float]:
        """The map and the group may each have moved since the page was made, or have been joined."""
        from birdsight.pipeline.pin import pin

        with self._changing, _uploads() as folder:
            self._follow_frame()
            own, on_map = np.moveaxis(np.array(pins.pairs), 1, 0)
            on_map = since(pins.landmarks, self._run.rig, "This page").points(on_map)
            if not pins.camera:
                own = since(pins.group_landmarks, self._runs.get(pins.group, self._run).rig, "This page").points(own)
            names = ("u_px", "v_px") if pins.camera else ("map_x_m", "map_y_m")
            same, points = (
                pins.model_dump(include={"group", "camera", "level", "level_height_m"}),
                folder / "Not joined",
            )
            with points.open("w", encoding="utf-8", newline="") as file:
                rows = ([*row, *same.values()] for row in np.hstack([own, on_map]).tolist())
                csv.writer(file).writerows([[*names, "x_m", "y_m", *same], *rows])
            return {"error_m": pin(self._path, points).error_m}

    def edit_masks(self, edit: MaskEdit) -> None:
        """Masks that were saved elsewhere meanwhile stay."""
        from birdsight.pipeline.pin import apply_masks

        with self._changing:
            self._follow_frame()
            for name, x1, y1, x2, y2 in edit.added:
                if name not in self._run.rig.names or x2 - x1 < 1 or y2 - y1 < 1 or max(x2, y2) <= 1:
                    raise InputError("Not saved: a mask is a camera's name, and two corners in its pixels.")
            rows = list(dict.fromkeys([*(mask for mask in self._masks() if mask not in edit.deleted), *edit.added]))
            masks = io.Masks(np.array([row[0] for row in rows], str), np.reshape([row[1:] for row in rows], (-1, 4)))
            apply_masks(self._path, masks)

    def _masks(self) -> list[Mask]:
        run = self._run
        if run.live or run.is_group or not (self._path / SIGHTINGS).is_file():
            raise InputError(f"Masks need the folder of a whole run, with its {SIGHTINGS}.")
        masks = given_masks(None, run.folder, {})
        return list(zip(masks.camera.tolist(), *masks.corners.T.tolist(), strict=True))

    def _group(self, name: str) -> FinishedRun:
        if name not in self._runs:
            raise InputError(f"Group {name} is no longer apart from the map. Reload this page.")
        return self._runs[name]

    def _playback(self, index: int) -> Playback:
        if not 0 <= index < len(self._playbacks):
            raise HTTPException(404)
        return self._playbacks[index]

    def _stretch(self, start_s: float | None, end_s: float | None) -> Stretch:
        if start_s is None or end_s is None:
            return Stretch.first(self._maps)
        return Stretch.between(self._maps, start_s, end_s)

    def _drawn(self, group: str, held: Stretch) -> dict[str, Any]:
        shapes, fault = self._shapes(group)
        shown = self._maps[group].with_shapes(shapes)
        return describe_shapes(shown, held.stats(group, shown)) | {"zones_fault": fault, "span_s": held.span_s}

    def _show_in_reports(self, *groups: str) -> None:
        with suppress(OSError, InputError), zones_lock(self._run.folder):  # the change itself is saved
            self._follow_frame()
            for each in dict.fromkeys(map(self._group, (*groups, ""))):
                own = FinishedRun(each.folder) if self._timezone and self._path.is_dir() else each  # in the run's zone
                own.show_in_report(own.shapes())

    def _refresh(self) -> None:
        """Reads the run again if it has been pinned, made anew, corrected or added to."""
        if (stamps := _stamps(self._path)) != self._stamps or self._run.live:
            self._show(_opened(self._path, self._timezone), is_same_frame=stamps.frame == self._stamps.frame)
            self._stamps = stamps

    def _show(self, run: FinishedRun, *, is_same_frame: bool = False) -> None:
        """A floor that is lacking comes from the footage: once for each frame, and not where that takes too long."""
        self._footage = {name: each for name, each in self._footage.items() if name in run.rig.names}
        runs = {"": run, **run.groups}
        is_long = np.ptp(run.span_s or 0) > SHORT_S
        maps = {
            name: each.shown(Shapes(), None if is_same_frame or is_long else self._footage)
            for name, each in runs.items()
        }
        for name, old in self._maps.items() if is_same_frame else ():
            floors = {file: old.pictures[file] for file in floor_rigs(old.rig) if file in old.pictures}
            maps[name] = replace(maps[name], pictures={**floors, **maps[name].pictures})
        site = Site(maps)
        self._playbacks = [Playback(site.cameras[name], each) for name, each in self._footage.items()]
        self._run, self._runs, self._maps, self._site, self._frame = run, runs, maps, site, len(run.moves)

    def _follow_frame(self) -> None:
        if _stamps(self._path) != self._stamps:
            self._refresh()

    @property
    def _versions(self) -> dict[str, str]:
        """By which a page knows that the run has changed under it, or its corrections."""
        corrections = [each for run in self._runs.values() for each in run.corrected.corrections]
        return {"edition": str(self._stamps.frame), "revision": _revision(corrections)}

    def _shapes(self, group: str) -> tuple[Shapes, str]:
        """Or why their file cannot be used. The map is shown all the same."""
        try:
            return self._runs[group].shapes(), ""
        except InputError as error:
            return Shapes(), str(error)


def _opened(path: Path, timezone: str | None) -> FinishedRun:
    """Of a live map, which may hold years, the moving cameras have their paths of the last hours."""
    span_s = FinishedRun(path, (0, 0)).span_s if is_live(path) else None
    return FinishedRun(path, (span_s[1] - SHORT_S if span_s else -np.inf, np.inf), timezone)


def _revision(corrections: Iterable[Correction]) -> str:
    return hashlib.sha256(repr(sorted(each.key for each in corrections)).encode()).hexdigest()[:16]


def _stamps(path: Path) -> _Stamps:
    def changed(*files: Path) -> list[int]:
        states = [file.stat() for file in files if file.exists()]
        return [number for state in states for number in (state.st_mtime_ns, state.st_size)]

    folder = path if path.is_dir() else path.parent
    corrections = changed(folder / CORRECTIONS, folder.resolve().parent.parent / CORRECTIONS)  # the latter, of a group
    if is_live(path):  # its rig.json is refined all the time, within one frame
        return _Stamps(changed(path / FRAMES), corrections)
    files = [own / name for own in (path, *group_folders(path).values()) for name in ("rig.json", "tracks.csv")]
    return _Stamps(changed(*files) if path.is_dir() else changed(path), corrections)


@contextmanager
def _uploads() -> Iterator[Path]:
    """A folder for what a page has sent. Its path means nothing to the user, and is left out of faults."""
    with TemporaryDirectory() as name:
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(str(Path(name, "_"))[:-1], "")) from error
