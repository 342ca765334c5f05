"""run, detect, calibrate and track."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import birdsight
from birdsight.cli import options
from birdsight.defaults import DEFAULT_DETECTOR


def run(
    inputs: options.Inputs,
    out: options.OutFolder,
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    fps: options.Fps = None,
    detector: options.Detector = DEFAULT_DETECTOR,
    appearance: options.Appearance = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    online: options.Online = False,
    area: options.Area = None,
) -> None:
    """Do the whole job: from footage to a map of cameras and people."""
    from birdsight.cli import printing
    from birdsight.pipeline.result import saving_to

    _check_not_cut(inputs, out / "sightings.parquet", start, end)
    with saving_to(out) as rescue:
        result = birdsight.run(
            inputs,
            rig=rig,
            start=start,
            end=end,
            rate=rate,
            fps=fps,
            detector=detector,
            appearance=appearance,
            device=device,
            pose=pose,
            method=method,
            model=model,
            size=options.picture_size(size),
            moving=moving,
            odometry=odometry,
            online=online,
            area=options.area_numbers(area),
            progress=True,
            on_detected=rescue,
            **options.known_lengths(stature, camera_height, camera_distance),
        )
        result.save(out)
    printing.show_rig(result.rig)
    printing.show_tracks(result.tracks)
    printing.say(f"Written to {out}. Open {out / 'report.html'} in a browser.")
    printing.exit_by_verdicts(result.rig)


def detect(
    inputs: options.Inputs,
    out: Annotated[Path, Option(metavar="FILE", help="The sightings to write, as .parquet or .csv.")],
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    fps: options.Fps = None,
    detector: options.Detector = DEFAULT_DETECTOR,
    appearance: options.Appearance = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
) -> None:
    """Find the people in each picture."""
    from birdsight.cli import printing

    _check_out(out, ".parquet", ".csv")
    _check_not_cut(inputs, out, start, end)
    sightings = birdsight.detect(
        inputs,
        start=start,
        end=end,
        rate=rate,
        fps=fps,
        detector=detector,
        appearance=appearance,
        device=device,
        pose=pose,
        method=method,
        model=model,
        progress=True,
    )
    birdsight.io.write_sightings(sightings, out)
    printing.show_sightings(sightings)
    printing.say(f"Written to {out}.")


def calibrate(
    sightings: Annotated[Path, Argument(metavar="SIGHTINGS", help="A sightings file, as .parquet or .csv.")],
    out: Annotated[Path, Option(metavar="FILE", help="The rig to write, as .json; or with --each-instant a .csv.")],
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    each_instant: Annotated[
        bool, Option("--each-instant", help="Place the cameras from every instant alone. --out is then a .csv.")
    ] = False,
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
) -> None:
    """Find each camera's lens, place and clock."""
    from birdsight.cli import printing

    _check_out(out, ".csv" if each_instant else ".json")
    lengths = options.known_lengths(stature, camera_height, camera_distance)
    others: dict[str, Any] = {"fps": fps, "size": options.picture_size(size), "moving": moving, "odometry": odometry}
    found = birdsight.calibrate(
        sightings,
        rig,
        start=start,
        end=end,
        each_instant=each_instant,
        pose=pose,
        method=method,
        model=model,
        progress=True,
        **others | lengths,
    )
    if each_instant:
        birdsight.io.write_camera_paths(found, found.move_times_s, out)
    else:
        birdsight.io.write_rig(found, out)
    printing.show_rig(found)
    printing.say(f"Written to {out}.")
    printing.exit_by_verdicts(found)


def track(
    sightings: Annotated[
        Path,
        Argument(metavar="SIGHTINGS", help="A sightings file, or floor points (time_s,x_m,y_m), which need no rig."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The tracks to write, as .csv or .parquet.")],
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    online: options.Online = False,
    area: options.Area = None,
) -> None:
    """Follow each person across the floor."""
    from birdsight.cli import printing
    from birdsight.pipeline.stages import holds_points

    _check_out(out, ".csv", ".parquet")
    lengths, corners = options.known_lengths(stature, camera_height, camera_distance), options.area_numbers(area)
    if holds_points(sightings):
        if any(lengths.values()) or moving or odometry:
            raise BadParameter("floor points are on the map already, so they take no known length or moving cameras")
        found = None
        tracks = birdsight.track(sightings, rig, start=start, end=end, online=online, area=corners, progress=True)
    else:
        others: dict[str, Any] = lengths | {
            "fps": fps,
            "size": options.picture_size(size),
            "moving": moving,
            "odometry": odometry,
        }
        result = birdsight.run(
            sightings, rig=rig, start=start, end=end, online=online, area=corners, progress=True, **others
        )
        found, tracks = result.rig, result.tracks
    birdsight.io.write_tracks(tracks, out)
    if found:
        printing.show_rig(found)
    printing.show_tracks(tracks)
    printing.say(f"Written to {out}.")
    if found:
        printing.exit_by_verdicts(found)


def _check_not_cut(inputs: list[str], sightings: Path, start: float | None, end: float | None) -> None:
    from birdsight.pipeline.inputs import named_paths

    if (start, end) != (None, None) and any(path.resolve() == sightings.resolve() for _, path in named_paths(inputs)):
        raise birdsight.InputError(f"{sightings} would be replaced by only a stretch of itself. Choose another --out.")


def _check_out(out: Path, *endings: str) -> None:
    if out.suffix.lower() not in endings:
        raise BadParameter(f"{out} must be a file whose name ends in {' or '.join(endings)}", param_hint="--out")
    birdsight.io.check_writable([out])
