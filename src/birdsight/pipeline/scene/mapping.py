"""`run --model`: footage → tracks through a scene model, in place of the detector, registration and fusion."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Sightings
from birdsight.fusion.peaks import boxes_in_view, find_peaks
from birdsight.io.footage import Footage, Sampling
from birdsight.learning.scene.model import LONGEST_STEP_S, SceneModel
from birdsight.networks.scene.projection import Projection
from birdsight.networks.scene.running import SceneNetwork, load_scene_network
from birdsight.perception.appearance import colours
from birdsight.perception.detector import Detector
from birdsight.pipeline.given import given_rig, taken_as_given
from birdsight.pipeline.progress import progress_bar
from birdsight.pipeline.result import Result
from birdsight.pipeline.scene.instants import Instant, in_step, instants, shrunk
from birdsight.pipeline.scene.watchdog import Detect, Unfit, Watchdog
from birdsight.pipeline.settings import Reading
from birdsight.recording import Views, track_peaks
from birdsight.viewer.floor import Stills

FAINTEST = 0.5  # of the design's threshold: fainter peaks could not even carry a track on
SAME_POSE = 1e-3  # in metres and radians: what rounding in a file explains
CHECK_AREA_PX, CHECK_STEP_PX = 220_000, 32  # the least at which the general detector does well on one picture


def map_with_model(
    model: SceneModel,
    footage: Mapping[str, Footage],
    given: Rig | None,
    reading: Reading,
    *,
    online: bool = False,
    area: Array | None = None,
    progress: bool = False,
    int8: bool = True,
) -> Result:
    """Raises `Unfit` if the model is not to be trusted on this footage."""
    rig = _rig_for(model, footage, given)
    cameras = tuple(rig[each.name] if each.name in rig.names else each for each in model.rig.placed)
    with progress_bar("Getting ready", progress):
        views = [Projection.of(camera, model.grid, model.design) for camera in model.rig.placed]
        network = load_scene_network(model.design, model.weights, views, model.backgrounds, reading.device, int8)
    sampling, stills = Sampling(reading.rate, *reading.span_s), {camera.name: Stills() for camera in rig.placed}
    frames = {name: own.passing(footage[name].frames(in_step(sampling, rig[name]))) for name, own in stills.items()}
    start_s, end_s = rig.reference.reference_time(np.array(sampling.within(footage[rig.reference.name].span_s)))
    watchdog, times_s, found, rows = Watchdog(model, cameras, _general_detector(reading)), [], [], []
    count, before, last_s = 0, None, -math.inf
    with progress_bar("Finding people", progress, max(end_s - start_s, 0)) as advance:
        for (time_s, own), small, now in _fused(network, instants(cameras, frames), model.design.input_size):
            watchdog.glance(time_s, small)
            follows = model.learnt.history and time_s - last_s <= LONGEST_STEP_S
            outputs = network.decode(now, before if follows else now)
            peaks = find_peaks(outputs, model.grid, FAINTEST * model.design.threshold)
            peaks["motion_m"] += 0.0 if follows and model.learnt.motion else np.nan
            peaks["facing"] *= model.learnt.heading
            sure = np.flatnonzero(peaks["score"] >= model.design.threshold)
            watchdog.check(time_s, {index: picture for index, (_, picture) in own.items()}, peaks["xy_m"][sure])
            rows += [_rows(cameras[index], *frame, peaks[sure], count + sure) for index, frame in own.items()]
            times_s.append(time_s)
            found.append(peaks)
            count, before, last_s = count + len(peaks), now, time_s
            advance(time_s - start_s)
    if not times_s:
        raise InputError("The footage has no frame between --start and --end.")
    watchdog.finish()
    columns = {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}
    peak, shown = columns.pop("peak"), columns.pop("shown")
    boxed, camera = peak >= 0, np.unique(columns["camera"], return_inverse=True)[1]
    seen = Views(peak[boxed], camera[boxed], columns["appearance"][boxed], shown[boxed])
    with progress_bar("Tracking", progress):
        tracks = track_peaks(np.array(times_s), found, seen, model.design.threshold, online=online, area=area)
    sightings = Sightings.from_rows(**columns)
    backgrounds = {name: stills[name].background(sightings.of_cameras([name])) for name in sightings.cameras}
    return Result(sightings, rig, tracks, backgrounds=backgrounds)


def _rig_for(model: SceneModel, footage: Mapping[str, Footage], given: Rig | None) -> Rig:
    """The model's cameras that are filmed, at their pictures' size, with the clocks of a given rig."""
    if strangers := sorted(footage.keys() - set(model.rig.names)):
        raise Unfit(f"it has no camera {strangers[0]}, but {', '.join(model.rig.names)}")
    try:
        rig = given_rig(model.rig, {name: each.image_size for name, each in footage.items()})
    except InputError as error:
        raise Unfit("its cameras' pictures had another shape") from error
    assert rig is not None
    if len(rig.placed) < min(2, len(model.rig.placed)):
        raise Unfit("it needs two of its cameras")
    cameras = {camera.name: camera for camera in rig.cameras}
    for camera in given.placed if given else ():
        pose, other = cameras[camera.name].world_from_camera, camera.world_from_camera
        if pose is None or other is None or camera.moves or not np.allclose(pose, other, atol=SAME_POSE):
            raise Unfit(f"--rig puts camera {camera.name} elsewhere")
        offset_s, drift_ppm = camera.time_offset_s, camera.clock_drift_ppm
        cameras[camera.name] = replace(cameras[camera.name], time_offset_s=offset_s, clock_drift_ppm=drift_ppm)
    return taken_as_given(replace(rig, cameras=tuple(cameras.values())))


def _fused(
    network: SceneNetwork, read: Iterable[Instant], size: tuple[int, int]
) -> Iterator[tuple[Instant, dict[int, Array], Any]]:
    """Each instant with its small pictures and its map. This thread decodes while the workers encode."""

    def fuse(instant: Instant) -> tuple[Instant, dict[int, Array], Any]:
        small = shrunk(instant[1], size)
        return instant, small, network.fuse(small)

    waiting: deque[Future[tuple[Instant, dict[int, Array], Any]]] = deque()
    with ThreadPoolExecutor(network.workers) as pool:
        for instant in read:
            waiting.append(pool.submit(fuse, instant))
            if len(waiting) > network.workers + 1:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _rows(camera: Camera, own_s: float, picture: Array, peaks: Array, numbers: Array) -> dict[str, Array]:
    """One frame's sightings: a box drawn round each peak in view, then a blank one that marks the frame."""
    who, boxes, shown = boxes_in_view(camera, peaks["xy_m"])
    looks, count = colours(picture, boxes), len(who) + 1
    return {
        "camera": np.full(count, camera.name),
        "time_s": np.full(count, own_s),
        "image_size": np.full((count, 2), camera.image_size),
        "boxes": np.vstack([boxes.round(2), np.full(4, np.nan)]),
        "score": np.append(peaks["score"][who].round(4), np.nan),
        "appearance": np.vstack([looks, np.zeros(looks.shape[1], looks.dtype)]),
        "peak": np.append(numbers[who], -1),
        "shown": np.append(shown, 0.0),
    }


def _general_detector(reading: Reading) -> Detect:
    loaded = cache(lambda: Detector(reading.detector, reading.device))

    def detect(picture: Array) -> tuple[Array, Array]:
        scale = math.sqrt(CHECK_AREA_PX / (picture.shape[0] * picture.shape[1]))
        width, height = (max(2, round(side * scale / CHECK_STEP_PX)) * CHECK_STEP_PX for side in picture.shape[1::-1])
        return loaded()(picture, loaded().fixed_size or (width, height))

    return detect
