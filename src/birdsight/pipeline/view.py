"""The interactive map of a finished run: its page, its cameras' pictures, and saving what is drawn."""

import base64
import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from fastapi import Body, HTTPException
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Base64Bytes, FiniteFloat

from birdsight import io
from birdsight.core import InputError
from birdsight.io import Document, is_own
from birdsight.pipeline.pin import pin
from birdsight.settings import Fps
from birdsight.store import FLOOR, FRAMES, PLAN, TRACKS, ZONES, FinishedRun, is_live, save_shapes
from birdsight.viewer import (
    Access,
    Annotator,
    Playback,
    guarded_app,
    map_bounds_m,
    report_html,
    serving,
    shape_figures,
    shrunk,
)

LONGEST_SIDE_PX = 960
MOST_REQUEST_BYTES = 64_000_000  # of a floor plan
JPEG_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 80)


class PlanPins(Document):
    points: str  # the table that `pin` takes
    plan: Base64Bytes
    plan_width: float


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
    app.put("/zones")(site.save_zones)
    app.post("/pin")(site.pin_plan)
    return serving(app, access, port)


class _Site:
    def __init__(self, path: Path, videos: Iterable[io.PathLike] | None, fps: Fps) -> None:
        self._path, self._changing = path, Lock()
        self._stamps, run = _stamps(path), FinishedRun.lately(path)
        self._footage = run.footage(videos, fps)
        self._show(run)
        run.shapes()  # so that a fault in them shows in the terminal

    def page(self) -> HTMLResponse:
        with self._changing:
            self._refresh()
            run = self._run
            overlays = self._floor, run.overlay(PLAN)
            return HTMLResponse(report_html(run.rig, run.tracks, *overlays, run.shapes(), list(self._footage)))

    def picture(self, index: int, time_s: FiniteFloat) -> JSONResponse:
        playback = self._playback(index)
        if (frame := playback.at(time_s)) is None:
            return JSONResponse(None)
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(shrunk(frame[1], LONGEST_SIDE_PX), cv2.COLOR_RGB2BGR), JPEG_QUALITY)[1]
        marks, drawn = self._annotator.marks(playback.camera, frame[0]), None
        if marks:
            people = zip(
                marks.person.tolist(), marks.rings.round(1).tolist(), marks.heads.round(1).tolist(), strict=True
            )
            drawn = {"grid": [line.round(1).tolist() for line in marks.grid], "people": list(people)}
        return JSONResponse({"time_s": frame[0], "jpeg": base64.b64encode(jpeg.tobytes()).decode(), "marks": drawn})

    def floor_at(self, index: int, time_s: FiniteFloat, u: FiniteFloat, v: FiniteFloat) -> list[float]:
        camera = self._playback(index).camera
        camera = replace(camera, world_from_camera=camera.pose_at(time_s))
        if not camera.placed or np.isnan(place_m := camera.lift(np.array([u, v]))).any():
            raise InputError(f"That spot of {camera.name} is not on the map's floor.")
        return list(place_m.tolist())

    def save_zones(self, content: Annotated[dict[str, Any], Body()]) -> list[dict[str, Any]]:
        with self._changing:
            if self._frame_has_changed():
                self._refresh()
            run = self._run
            shapes = save_shapes(content, run.rig, run.folder / ZONES)
            if is_own(run.folder / "report.html"):
                report = report_html(run.rig, run.tracks, run.overlay(FLOOR), run.overlay(PLAN), shapes)
                io.write_text(report, run.folder / "report.html")
            return shape_figures(run.tracks, shapes)

    def pin_plan(self, pins: PlanPins) -> dict[str, float]:
        with self._changing, TemporaryDirectory() as name:
            if self._frame_has_changed():
                raise InputError("The run has changed since this page was opened. Reload it.")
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
        self._run = run

    def _frame_has_changed(self) -> bool:
        return _stamps(self._path).frame != self._stamps.frame


def _stamps(path: Path) -> _Stamps:
    def changed(*files: Path) -> list[int]:
        return [file.stat().st_mtime_ns for file in files if file.exists()]

    if is_live(path):  # its rig.json is refined all the time, within one frame
        return _Stamps(changed(path / FRAMES), changed(*sorted((path / TRACKS).glob("*.csv"))[-1:]))
    return _Stamps(changed(path / "rig.json", path / "tracks.csv") if path.is_dir() else changed(path), [])
