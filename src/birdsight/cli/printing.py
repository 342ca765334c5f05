"""Results on the terminal. Names and paths are always printed as plain text."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from birdsight.analytics import Pinning, Stats
from birdsight.core import Array, Camera, Rig, Scale, Sightings, Tracks, ahead

if TYPE_CHECKING:
    from birdsight.pipeline import Scores
    from birdsight.store import Result

NOT_ALL_PLACED = 3
WRONG_RATE_PPM = 900  # no crystal is this far off, but 30 frames a second for 29.97 is
FIX_THE_SCALE = "To fix the scale, give --stature, --camera-height or --camera-distance."


def say(text: str) -> None:
    console().print(text, soft_wrap=True)


def show_map(rig: Rig, start_s: float, tracks: Tracks | None, ending: str) -> None:
    show_rig(rig, start_s)
    if tracks is not None:
        show_tracks(tracks)
    say(ending)
    exit_by_verdicts(rig)


def groups_text(result: "Result", folder: Path) -> str:
    from birdsight.store import group_folder

    lines = [
        f"{' and '.join(each.rig.names)}: mapped apart in {group_folder(folder, name)}, with {_people(each.tracks)}.\n"
        for name, each in result.groups.items()
    ]
    return "".join(lines) + "To join them to the map, use `birdsight pin` or `birdsight view`.\n" * bool(lines)


def _people(tracks: Tracks) -> str:
    return "1 person" if (count := len(np.unique(tracks.id))) == 1 else f"{count} people"


def show_rig(rig: Rig, start_s: float, advice: str = FIX_THE_SCALE) -> None:
    """Clocks that drift are shown as they were at `start_s`."""
    table = new_table("camera", "verdict", "x m", "y m", "height m", "heading", "clock s", "95 % within")
    for camera in rig.cameras:
        table.add_row(camera.name, *_camera_cells(camera, start_s))
    console().print(table)
    for camera in rig.cameras:
        if remarks := _remarks(camera):
            say(f"{camera.name}: {' '.join(remarks)}")
    if rig.placed:
        say(_scale_sentence(rig.scale, advice))


def show_tracks(tracks: Tracks) -> None:
    if not len(tracks):
        say("Nobody was tracked.")
        return
    who, at_once = _people(tracks), np.unique(tracks.time_s, return_counts=True)[1].max()
    say(f"Tracked {who}, at most {at_once} at once, from {tracks.time_s[0]:.1f} s to {tracks.time_s[-1]:.1f} s.")


def show_sightings(sightings: Sightings) -> None:
    table = new_table("camera", "size", "frames", "from s", "to s", "boxes")
    boxes = np.bincount(sightings.camera, minlength=len(sightings.cameras))
    for index, (name, (width, height)) in enumerate(zip(sightings.cameras, sightings.image_sizes, strict=True)):
        times_s = sightings.frame_time_s[sightings.frame_camera == index]
        span = (f"{times_s[0]:.1f}", f"{times_s[-1]:.1f}") if len(times_s) else ("", "")
        table.add_row(name, f"{width}×{height}", str(len(times_s)), *span, str(boxes[index]))
    console().print(table)


def show_scores(scores: "Scores") -> None:
    table = new_table("against the truth", "measure", "score")
    for subject, group in (("people", scores.people), ("where they face", scores.facing), ("cameras", scores.cameras)):
        for index, (name, score) in enumerate(group.items()):
            table.add_row("" if index else subject, name, f"{score:.2f}".removesuffix(".00"))
    console().print(table)
    if scores.fitted:
        say("The people are scored after one turn, shift and scale of the whole map onto the truth.")


def exit_by_verdicts(rig: Rig) -> None:
    if len(rig.placed) < len(rig.cameras):
        raise typer.Exit(NOT_ALL_PLACED)


def _camera_cells(camera: Camera, start_s: float) -> list[str]:
    pose, verdict = camera.world_from_camera, camera.verdict
    if pose is None or not camera.placed:
        return ["not placed"]
    bounds = ""
    if verdict and verdict.position_m is not None and verdict.heading_deg is not None:
        bounds = f"{verdict.position_m:.2f} m, {verdict.heading_deg:.1f}°"
    place = [f"{metres:z.2f}" for metres in pose[:3, 3]]
    heading = f"{np.angle(ahead(pose), deg=True):z.0f}°"
    return [verdict.status if verdict else "given", *place, heading, f"{camera.clock_offset_s(start_s):z.2f}", bounds]


def _remarks(camera: Camera) -> list[str]:
    verdict = camera.verdict
    remarks = [verdict.reason] if verdict else []
    if verdict and verdict.group:
        remarks.append(f"it belongs to a separate group: {', '.join(verdict.group)}")
    for move in () if camera.travels else camera.moves:
        state = "left out of the map" if move.world_from_camera is None else "placed anew"
        remarks.append(f"{state} from {move.time_s:.1f} s")
    if camera.clock_drift_ppm:
        remarks.append(f"its clock drifts by {camera.clock_drift_ppm:.0f} parts in a million")
    if abs(camera.clock_drift_ppm) > WRONG_RATE_PPM:
        remarks.append(f"so its frame rate is {1 / (1 + camera.clock_drift_ppm * 1e-6):.4f} times what it states")
    if camera.clock_corrections:
        span_s = np.ptp([by_s for _, by_s in camera.clock_corrections])
        remarks.append(f"its clock steps or loses frames, by {span_s:.1f} s in all, and is corrected")
    remarks += [verdict.advice] if verdict else []
    return [f"{remark[0].upper()}{remark[1:].rstrip('.')}." for remark in remarks if remark]


def _scale_sentence(scale: Scale, advice: str = "") -> str:
    """`advice` stands in for the scale's own, where that has none."""
    if scale.source in ("given rig", "pins"):
        sentences = [f"Metres are those of the {scale.source}."]
    else:
        article = "an" if scale.source == "assumed stature" else "a"
        sentences = [f"Metres rest on {article} {scale.source} of {scale.length_m or 0:.2f} m."]
    if scale.error_percent is not None:
        sentences.append(f"Distances are right to within {scale.error_percent:.0f} % (a 95 % bound).")
    if scale.advice:
        sentences.append(f"To narrow that, {scale.advice}.")
    elif scale.source == "assumed stature":
        sentences.append(advice)
    return " ".join(sentences).strip()


def new_table(*headings: str, texts: int = 2) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < texts else "right", overflow="fold")
    return table


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


ZONE_HEADINGS = {"zone": "zone", "visits": "visits", "people": "people", "total_dwell_s": "total dwell s"}
ZONE_HEADINGS |= {"median_dwell_s": "median dwell s", "most_present": "most at once"}


def show_pinning(pinning: Pinning) -> None:
    if len(pinning.names) > 2:
        _show({"point": np.array(pinning.names), "error m": pinning.errors_m}, 2)
        say(f"The error left is {pinning.error_m:.2f} m (root mean square).")
    else:
        say("The error left is 0 m, as two points always fit. A third would show how right they are.")
    say(f"The map is turned by {np.angle(pinning.move.turn, deg=True):z.1f}° and scaled by {pinning.scale:.3f}.")
    for name, move in pinning.groups.items():
        say(f"Group {name} is turned by {np.angle(move.turn, deg=True):z.1f}° and scaled by {abs(move.turn):.3f}.")


def show_stats(stats: Stats) -> None:
    _show({heading: stats.zones[name] for name, heading in ZONE_HEADINGS.items()}, 1)
    _show({name.replace("_", " "): column for name, column in stats.lines.items()}, 1)
    if not len(stats.zones["zone"]) and not len(stats.lines["line"]):
        say("There are no zones or lines. Draw them in `birdsight view`, or give --zones.")
    people, distance_m, seen_s = len(stats.people["id"]), stats.people["distance_m"].sum(), stats.people["seen_s"].sum()
    pace = f", at {distance_m / seen_s:.2f} m/s on average" if seen_s else ""
    say(f"{people} {'person' if people == 1 else 'people'} walked {distance_m:,.0f} m{pace}.")
    if stats.scale and stats.scale.error_percent is not None:
        say(_scale_sentence(stats.scale))


def _show(columns: Mapping[str, Array], decimals: int) -> None:
    shown = new_table(*columns, texts=1)
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        cells = (f"{cell:.{decimals}f}".replace("nan", "") if isinstance(cell, float) else str(cell) for cell in row)
        shown.add_row(*cells)
    if shown.rows:
        console().print(shown)
