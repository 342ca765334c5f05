"""The interactive map of a finished run: its page, its cameras' pictures, and saving what is drawn."""

import base64
import logging
import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

import cv2
import numpy as np
from fastapi import HTTPException
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Base64Bytes, FiniteFloat

from birdsight import io
from birdsight.core import InputError, landmarks, since
from birdsight.io import Document
from birdsight.pipeline.pin import pin
from birdsight.settings import Fps
from birdsight.store import (
    FRAMES,
    PLAN,
    TRACKS,
    ZONES,
    FinishedRun,
    ShapeEditor,
    Shapes,
    folder_key,
    is_live,
    zones_lock,
)
from birdsight.viewer import (
    Access,
    Annotator,
    JsonBody,
    Playback,
    describe_shapes,
    guarded_app,
    map_bounds_m,
    report_html,
    serving,
    shrunk,
)

log = logging.getLogger(__name__)

OWN_PORTS = range(20_000, 30_000)  # below those that systems hand out, and none that browsers bar
LONGEST_SIDE_PX = 960
MOST_REQUEST_BYTES = 64_000_000  # of a floor plan
JPEG_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 80)


class PlanPins(Document):
    points: str  # the table that `pin` takes
    plan: Base64Bytes
    plan_width: float
    landmarks: dict[str, list[list[float]]]  # of the map that they were clicked on


class _Stamps(NamedTuple):
    """When files last changed."""

    frame: list[int]  # those that a pin or another run changes
    growth: list[int]  # the tables that a live map is adding to


def view(
    run: io.PathLike, *, videos: Iterable[io.PathLike] | None = None, fps: Fps = None, port: int = 0
) -> AbstractContextManager[str]:
    """Serves the map on loopback for as long as the `with` block lasts, and gives its address, with a token."""
    access = Access(token=secrets.token_urlsafe(), in_address=True)
    site, app = _Site(Path(run), videos, fps), guarded_app(access, MOST_REQUEST_BYTES)
    app.get("/")(site.page)
    app.get("/videos/{index}")(site.picture)
    app.get("/videos/{index}/floor")(site.floor_at)
    app.get("/zones")(site.zones)
    app.patch("/zones")(site.edit_zones)
    app.post("/pin")(site.pin_plan)
    # A browser keeps unsaved shapes for one port, so a folder gets the same one whenever that is free.
    return serving(app, access, port, preferred_port=OWN_PORTS[int(site.key, 16) % len(OWN_PORTS)])


class _Site:
    def __init__(self, path: Path, videos: Iterable[io.PathLike] | None, fps: Fps) -> None:
        self._path, self._changing = path, Lock()
        self._stamps, run = _stamps(path), FinishedRun.lately(path)
        self._footage, self._editor = run.footage(videos, fps), ShapeEditor(run.folder / ZONES)
        self.key = folder_key(run.folder)
        self._show(run)
        if fault := self._shapes()[1]:
            log.warning("%s", fault)

    def page(self) -> HTMLResponse:
        with self._changing:
            self._refresh()
            run, (shapes, fault) = self._run, self._shapes()
            served = {"videos": list(self._footage), "key": self.key, "edition": self._edition, "zones_fault": fault}
            overlays = self._floor, run.overlay(PLAN)
            return HTMLResponse(
                report_html(run.rig, run.tracks, *overlays, shapes, self._frame, served, run.description.detection)
            )

    def picture(self, index: int, time_s: FiniteFloat) -> JSONResponse:
        playback = self._playback(index)
        if (frame := playback.at(time_s)) is None:
            return JSONResponse(None)
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(shrunk(frame[1], LONGEST_SIDE_PX), cv2.COLOR_RGB2BGR), JPEG_QUALITY)[1]
        marks, drawn = self._annotator.marks(playback.camera, frame[0]), None
        if marks:
            ids = map(str, self._annotator.ids[marks.person].tolist())
            people = zip(ids, marks.rings.round(1).tolist(), marks.heads.round(1).tolist(), strict=True)
            drawn = {"grid": [line.round(1).tolist() for line in marks.grid], "people": list(people)}
        text = base64.b64encode(jpeg.tobytes()).decode()
        return JSONResponse({"time_s": frame[0], "jpeg": text, "marks": drawn, "edition": self._edition})

    def floor_at(self, index: int, time_s: FiniteFloat, u: FiniteFloat, v: FiniteFloat) -> dict[str, Any]:
        """With the landmarks of its frame, since the page that asks may be older than a pin."""
        with self._changing:
            camera, marks = self._playback(index).camera, landmarks(self._run.rig)
        camera = replace(camera, world_from_camera=camera.pose_at(time_s))
        if not camera.placed or np.isnan(place_m := camera.lift(np.array([u, v]))).any():
            raise InputError(f"That spot of {camera.name} is not on the map's floor.")
        return {"place_m": place_m.tolist(), "landmarks": marks}

    def zones(self) -> dict[str, Any]:
        with self._changing:
            self._follow_frame()
            shapes, fault = self._shapes()
            described = describe_shapes(self._run.rig, self._run.tracks, shapes)
            return described | {"edition": self._edition, "zones_fault": fault}

    def edit_zones(self, edit: JsonBody) -> dict[str, Any]:
        with self._changing:
            self._follow_frame()
            name = self._editor.apply(edit, self._run.rig)
            with suppress(OSError, InputError), zones_lock(self._run.folder):  # the shape itself is saved
                self._follow_frame()
                self._run.show_in_report(self._run.shapes())
        return self.zones() | {"name": name}

    def pin_plan(self, pins: PlanPins) -> dict[str, float]:
        with self._changing, TemporaryDirectory() as name:
            self._follow_frame()
            since(pins.landmarks, self._run.rig, "This page")  # which refuses another site's
            points, plan = Path(name, "Not pinned"), Path(name, "The plan")
            points.write_text(pins.points, "utf-8")
            plan.write_bytes(pins.plan)
            try:
                pinning = pin(self._path, points, plan=plan, plan_width=pins.plan_width)
            except InputError as error:
                raise InputError(str(error).replace(str(Path(name, "_"))[:-1], "")) from error
            return {"error_m": pinning.error_m, "scale": pinning.scale}

    def _playback(self, index: int) -> Playback:
        if not 0 <= index < len(self._playbacks):
            raise HTTPException(404)
        return self._playbacks[index]

    def _refresh(self) -> None:
        """Reads the run again if it has been pinned, made anew or added to."""
        if (stamps := _stamps(self._path)) != self._stamps:
            self._show(FinishedRun.lately(self._path))
            self._stamps = stamps

    def _show(self, run: FinishedRun) -> None:
        self._footage = {name: each for name, each in self._footage.items() if name in run.rig.names}
        self._playbacks = [Playback(run.rig[name], each) for name, each in self._footage.items()]
        watched = run.tracks if self._footage else run.tracks[:0]
        self._annotator, self._floor = Annotator(watched, map_bounds_m(run.rig, watched)), run.floor(self._footage)
        self._run, self._frame = run, len(run.moves)

    def _follow_frame(self) -> None:
        if _stamps(self._path).frame != self._stamps.frame:
            self._refresh()

    @property
    def _edition(self) -> str:
        """By which a page knows that the run has changed under it."""
        return str(self._stamps.frame)

    def _shapes(self) -> tuple[Shapes, str]:
        """Or why their file cannot be used. The map is shown all the same."""
        try:
            return self._run.shapes(), ""
        except InputError as error:
            return {}, str(error)


def _stamps(path: Path) -> _Stamps:
    def changed(*files: Path) -> list[int]:
        return [file.stat().st_mtime_ns for file in files if file.exists()]

    if is_live(path):  # its rig.json is refined all the time, within one frame
        return _Stamps(changed(path / FRAMES), changed(*sorted((path / TRACKS).glob("*.csv"))[-1:]))
    return _Stamps(changed(path / "rig.json", path / "tracks.csv") if path.is_dir() else changed(path), [])
