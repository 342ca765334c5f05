"""Results on the terminal. Names and paths are always printed as plain text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from birdsight.analytics import Pinning, Stats, spelled
from birdsight.core import Array, Camera, Clock, Rig, Scale, Tracks, TrackSource, ahead

if TYPE_CHECKING:
    from birdsight.io import LazySightings
    from birdsight.pipeline import Added, Scores
    from birdsight.store import Result

NOT_ALL_PLACED = 3
WRONG_RATE_PPM = 900  # no crystal is this far off, but 30 frames a second for 29.97 is
FIX_THE_SCALE = "To fix the scale, give --stature, --camera-height or --camera-distance."


def say(text: str) -> None:
    console().print(text, soft_wrap=True)


def show_map(rig: Rig, start_s: float, tracks: TrackSource | None, ending: str, clock: Clock | None = None) -> None:
    show_rig(rig, start_s, clock=clock)
    if tracks is not None:
        show_tracks(tracks.pieces(), clock)
    say(ending)
    exit_by_verdicts(rig)


def show_added(added: "Added", folder: Path) -> None:
    """The cameras as they stand now, and the people of what is new."""
    if not added.span_s:
        say(f"{folder} has all of this already.")
        return
    start_s, end_s = added.span_s
    now = [
        replace(each, world_from_camera=each.pose_at(end_s), moves=tuple(m for m in each.moves if m.time_s >= start_s))
        for each in added.rig.cameras
    ]
    show_rig(rig := replace(added.rig, cameras=tuple(now)), end_s, clock=added.clock)
    show_tracks(added.tracks.pieces(start_s, end_s), added.clock)
    say(f"Added to {folder}: {_moment(start_s, added.clock)} to {_moment(end_s, added.clock)}.")
    exit_by_verdicts(rig)


def _moment(time_s: float, clock: Clock | None) -> str:
    return clock.text(time_s) if clock and not clock.zero_s else f"{time_s:.1f} s"


def groups_text(result: "Result", folder: Path) -> str:
    from birdsight.store import group_folder

    who = {name: _census(each.lazy_tracks.pieces())[0] for name, each in result.groups.items()}
    lines = [
        f"{' and '.join(each.rig.names)}: mapped apart in {group_folder(folder, name)}, with {who[name]}.\n"
        for name, each in result.groups.items()
    ]
    return "".join(lines) + "To join them to the map, use `birdsight pin` or `birdsight view`.\n" * bool(lines)


def _census(pieces: Iterable[Tracks]) -> tuple[str, int, list[float]]:
    """How many people there are, the most at once, and the first and last time."""
    ids, at_once, ends_s = set[int](), 0, list[float]()
    for piece in pieces:
        ids.update(np.unique(piece.id).tolist())
        at_once = max(at_once, np.unique(piece.time_s, return_counts=True)[1].max())
        ends_s = [[*ends_s, piece.time_s[0]][0], piece.time_s[-1]]
    return "1 person" if len(ids) == 1 else f"{len(ids)} people", at_once, ends_s


def show_rig(rig: Rig, start_s: float, advice: str = FIX_THE_SCALE, clock: Clock | None = None) -> None:
    """Clocks that drift are shown as they were at `start_s`."""
    table = new_table("camera", "verdict", "x m", "y m", "height m", "heading", "clock s", "95 % within")
    for camera in rig.cameras:
        table.add_row(camera.name, *_camera_cells(camera, start_s))
    console().print(table)
    for camera in rig.cameras:
        if remarks := _remarks(camera, clock):
            say(f"{camera.name}: {' '.join(remarks)}")
    if rig.placed:
        say(_scale_sentence(rig.scale, advice))


def show_tracks(pieces: Iterable[Tracks], clock: Clock | None = None) -> None:
    who, at_once, ends_s = _census(pieces)
    if not ends_s:
        say("Nobody was tracked.")
        return
    say(f"Tracked {who}, at most {at_once} at once, from {_moment(ends_s[0], clock)} to {_moment(ends_s[1], clock)}.")


def show_sightings(sightings: "LazySightings") -> None:
    table, counts = (
        new_table("camera", "size", "frames", "from", "to", "boxes"),
        np.zeros((2, len(sightings.cameras)), int),
    )
    for piece in sightings.pieces():
        counts += [np.bincount(each, minlength=len(piece.cameras)) for each in (piece.frame_camera, piece.camera)]
    for name, (width, height), frames, boxes in zip(
        sightings.cameras, sightings.outline.image_sizes, *counts, strict=True
    ):
        ends_s = sightings.of_cameras([name]).span_s
        span = [_moment(each, sightings.outline.clock) for each in ends_s] if ends_s else ["", ""]
        table.add_row(name, f"{width}×{height}", str(frames), *span, str(boxes))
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


def _remarks(camera: Camera, clock: Clock | None) -> list[str]:
    verdict = camera.verdict
    remarks = [verdict.reason] if verdict else []
    if verdict and verdict.group:
        remarks.append(f"it belongs to a separate group: {', '.join(verdict.group)}")
    for move, then in () if camera.travels else zip_longest(camera.moves, camera.moves[1:]):
        if then and then.time_s < move.time_s + 1:
            continue
        state = "left out of the map" if move.world_from_camera is None else "placed anew"
        remarks.append(f"{state} from {_moment(move.time_s, clock)}")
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
LINE_HEADINGS = {
    name: name.replace("_", " ") for name in ("line", "crossings", "left_to_right", "right_to_left", "people")
}
LINE_HEADINGS |= {"footfall_in": "in", "footfall_out": "out"}
QUEUE_HEADINGS = {"zone": "queue", "served": "served", "gave_up": "gave up", "mean_wait_s": "mean wait s"}
QUEUE_HEADINGS |= {"longest_wait_s": "longest wait s", "longest_length": "most waiting"}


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
    for table, headings in ((stats.zones, ZONE_HEADINGS), (stats.lines, LINE_HEADINGS), (stats.queues, QUEUE_HEADINGS)):
        known = {
            heading: spelled(name, table[name])
            for name, heading in headings.items()
            if (table[name] == table[name]).any()
        }
        _show(known | ({"watched %": 100 * table["coverage"]} if (table["coverage"] < 0.999).any() else {}), 1)
    if not len(stats.zones["zone"]) and not len(stats.lines["line"]):
        say("There are no zones or lines. Draw them in `birdsight view`, or give --zones.")
    people, distance_m, seen_s = len(stats.people["id"]), stats.people["distance_m"].sum(), stats.people["seen_s"].sum()
    pace = f", at {distance_m / seen_s:.2f} m/s on average" if seen_s else ""
    say(f"{people} {'person' if people == 1 else 'people'} walked {distance_m:,.0f} m{pace}.")
    if staff := len(stats.staff["id"]):
        say(f"{staff} more {'is' if staff == 1 else 'are'} left out as staff.")
    if stats.scale and stats.scale.error_percent is not None:
        say(_scale_sentence(stats.scale))


def _show(columns: Mapping[str, Array], decimals: int) -> None:
    shown = new_table(*columns, texts=1)
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        cells = (f"{cell:.{decimals}f}".replace("nan", "") if isinstance(cell, float) else str(cell) for cell in row)
        shown.add_row(*cells)
    if shown.rows:
        console().print(shown)
