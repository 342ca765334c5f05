"""SCFusion's inference: pictures → tracks, one instant at a time, for `run --model` and `live --model`."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Sightings, Tracks, common_instants, nearest
from birdsight.inputs import given_rig, taken_as_given
from birdsight.io import Footage, Sampling
from birdsight.mapper import Crops, Driver, Step
from birdsight.methods.scfusion.labels import NEAREST_FRAME_S
from birdsight.methods.scfusion.model import LONGEST_STEP_S, SceneModel, resized
from birdsight.methods.scfusion.monitor import DriftMonitor, ModelMismatchError, general_detector
from birdsight.methods.scfusion.peaks import boxes_in_view, find_peaks, peak_points
from birdsight.methods.scfusion.projection import Projection
from birdsight.methods.scfusion.runtime import load_scene_network
from birdsight.perception import colours
from birdsight.progress import progress_bar
from birdsight.settings import InputSettings
from birdsight.store import Result
from birdsight.tracking import check_area, within
from birdsight.viewer import Stills

FAINTEST = 0.5  # of the design's threshold: fainter peaks could not even carry a track on
LEAST_SHOWN = 0.4  # of a box: with less, its colours would have hardly any weight
SAME_POSE = 1e-3  # in metres and radians: what rounding in a file explains

Frame = tuple[float, Array]  # the time on the camera's own clock, and the picture
Instant = tuple[float, dict[str, Frame]]  # the time on the reference clock, and the frames by their camera's name


class Encoded(NamedTuple):
    """One instant, by the index of each camera among the model's placed ones."""

    cameras: dict[int, Camera]  # at their pictures' size
    pictures: dict[int, Array]
    small: dict[int, Array]
    fused: Any


class Drawn(NamedTuple):
    """Boxes round the people in one picture."""

    camera: Camera
    boxes: Array
    score: Array


class SceneMapper:
    """It never looks ahead. Once it has raised `ModelMismatchError`, it is of no more use.

    `given` may bring other clocks, but not other poses. `blocking` waits for the general detector's checks, as a
    recording can, so that the outcome does not depend on the machine's speed.
    """

    def __init__(
        self,
        model: SceneModel,
        reading: InputSettings,
        given: Rig | None = None,
        *,
        area: Array | None = None,
        blocking: bool = False,
        int8: bool = True,
    ) -> None:
        self.rig, self._model, self._area = clocked_rig(model, given), model, check_area(area)
        self._indices = {camera.name: index for index, camera in enumerate(model.rig.placed)}
        self._sized: dict[tuple[str, tuple[int, int]], Camera] = {}
        views = [Projection.of(camera, model.grid, model.design) for camera in model.rig.placed]
        self._network = load_scene_network(model.design, model.weights, views, model.backgrounds, reading.device, int8)
        self.workers = self._network.workers
        self.monitor = DriftMonitor(model, general_detector(reading), blocking)
        self.driver = Driver()
        self.drawn: list[Drawn] = []
        self._time_s, self._before = -math.inf, Encoded({}, {}, {}, None)

    def update(self, time_s: float, pictures: Mapping[str, Array]) -> Tracks:
        """The people at this time, from the RGB pictures of any of the cameras. Times must rise."""
        encoded = self.encode(pictures)
        return self.step(time_s, encoded)[0] if encoded.cameras else Tracks.concatenate([])

    @property
    def sightings(self) -> Sightings:
        """The last instant's boxes. They are the model's conclusions, not detections."""
        return _sightings([(self._time_s, each) for each in self.drawn])

    def close(self) -> None:
        self.monitor.close()

    def encode(self, pictures: Mapping[str, Array]) -> Encoded:
        """The slow part of `update`. As many threads as `workers` may do this for coming instants."""
        sized = [self._camera(name, (picture.shape[1], picture.shape[0])) for name, picture in pictures.items()]
        cameras = {self._indices[camera.name]: camera for camera in sized if camera.name in self._indices}
        own = {index: pictures[camera.name] for index, camera in cameras.items()}
        small = {index: resized(picture, self._model.design.input_size) for index, picture in own.items()}
        return Encoded(cameras, own, small, self._network.fuse(small) if small else None)

    def step(self, time_s: float, now: Encoded) -> tuple[Tracks, Step]:
        """The rest of `update`."""
        if time_s <= self._time_s:
            raise InputError(f"Instants must come in order of time, but {time_s} s follows {self._time_s} s.")
        self.monitor.check_views(time_s, now.small)
        peaks = self._peaks(time_s, now)
        sure = np.flatnonzero(peaks["score"] >= self._model.design.threshold)
        self.monitor.check_people(time_s, [(now.cameras[at], each) for at, each in now.pictures.items()], peaks[sure])
        self.drawn, crops = [], []
        for index, camera in now.cameras.items():
            who, boxes, shown = boxes_in_view(camera, peaks["xy_m"][sure])
            self.drawn.append(Drawn(camera, boxes, peaks["score"][sure[who]]))
            plain = shown > LEAST_SHOWN
            appearance = colours(now.pictures[index], boxes[plain])
            crops.append(Crops(sure[who[plain]], np.full(len(appearance), index), shown[plain], appearance))
        people, step = self.driver.update(time_s, peak_points(peaks, self._model.design.threshold, crops))
        self._time_s, self._before = time_s, now
        return within(people, self._area), step

    def _peaks(self, time_s: float, now: Encoded) -> Array:
        model, before = self._model, self._before
        follows = model.learnt.history and time_s - self._time_s <= LONGEST_STEP_S
        follows &= before.cameras.keys() == now.cameras.keys()  # another set's map would look like motion
        outputs = self._network.decode(now.fused, (before if follows else now).fused)
        peaks = find_peaks(outputs, model.grid, FAINTEST * model.design.threshold)
        peaks["motion_m"] += 0.0 if follows and model.learnt.motion else np.nan
        peaks["facing"] *= model.learnt.heading
        return peaks

    def _camera(self, name: str, size: tuple[int, int]) -> Camera:
        if (name, size) not in self._sized:
            self._sized[name, size] = sized_rig(self.rig, {name: size})[name]
        return self._sized[name, size]


def clocked_rig(model: SceneModel, given: Rig | None) -> Rig:
    """The model's rig, with the clocks of a given one."""
    cameras = {camera.name: replace(camera, clock_corrections=()) for camera in model.rig.cameras}  # of other footage
    for camera in (each for each in (given.placed if given else ()) if each.name in cameras):
        pose, other = cameras[camera.name].world_from_camera, camera.world_from_camera
        if pose is None or other is None or camera.moves or not np.allclose(pose, other, atol=SAME_POSE):
            raise ModelMismatchError(f"--rig puts camera {camera.name} elsewhere")
        clock = {name: getattr(camera, name) for name in ("time_offset_s", "clock_drift_ppm", "clock_corrections")}
        cameras[camera.name] = replace(cameras[camera.name], **clock)
    return taken_as_given(replace(model.rig, cameras=tuple(cameras.values())))


def sized_rig(rig: Rig, image_sizes: Mapping[str, tuple[int, int]]) -> Rig:
    """Those of a model's cameras that are filmed, at their pictures' size."""
    if strangers := sorted(image_sizes.keys() - set(rig.names)):
        raise ModelMismatchError(f"it has no camera {strangers[0]}, but {', '.join(rig.names)}")
    try:
        return given_rig(rig, image_sizes) or rig
    except InputError as error:
        raise ModelMismatchError("its cameras' pictures had another shape") from error


def _sightings(frames: list[tuple[float, Drawn]]) -> Sightings:
    """Each frame's boxes, then a blank one that marks the frame."""
    counts, drawn = [len(each.boxes) + 1 for _, each in frames], [each for _, each in frames]
    return Sightings.from_rows(
        camera=np.repeat([each.camera.name for each in drawn], counts),
        time_s=np.repeat([time_s for time_s, _ in frames], counts),
        image_size=np.repeat([each.camera.image_size for each in drawn], counts, axis=0),
        boxes=np.vstack([part for each in drawn for part in (each.boxes, np.full(4, np.nan))]).round(2),
        score=np.hstack([part for each in drawn for part in (each.score, np.nan)]).round(4),
    )


def map_with_model(
    model: SceneModel,
    footage: Mapping[str, Footage],
    given: Rig | None,
    reading: InputSettings,
    *,
    online: bool = False,
    progress: bool = False,
    int8: bool = True,
) -> Result:
    """Raises `ModelMismatchError` if the model is not to be trusted on this footage."""
    rig = sized_rig(clocked_rig(model, given), {name: each.image_size for name, each in footage.items()})
    if len(rig.placed) < min(2, len(model.rig.placed)):
        raise ModelMismatchError("it needs two of its cameras")
    with progress_bar("Getting ready", progress):
        mapper = SceneMapper(model, reading, given, blocking=True, int8=int8)
    sampling, stills = Sampling(reading.rate, *reading.span_s), {camera.name: Stills() for camera in rig.placed}
    ticks = {camera.name: replace(sampling, tick_s=-camera.time_offset_s) for camera in rig.placed}  # thinned alike
    frames = {name: own.passing(footage[name].frames(ticks[name])) for name, own in stills.items()}
    start_s, end_s = rig.reference.reference_time(np.array(sampling.within(footage[rig.reference.name].span_s)))
    people, steps, drawn = [], [], []
    with closing(mapper), progress_bar("Finding people", progress, max(end_s - start_s, 0)) as advance:
        for (time_s, own), encoded in _encoded(mapper, instants(rig.placed, frames)):
            present, step = mapper.step(time_s, encoded)
            people.append(present)
            steps.append(step)
            drawn += [(own[each.camera.name][0], each) for each in mapper.drawn]
            advance(time_s - start_s)
        if not steps:
            raise InputError("The footage has no frame between --start and --end.")
        mapper.monitor.finish()
    with progress_bar("Tracking", progress):
        tracks = Tracks.concatenate(people) if online else mapper.driver.hindsight(steps)[0].tracks()
    sightings = _sightings(drawn)
    backgrounds = {name: stills[name].background(sightings.of_cameras([name])) for name in sightings.cameras}
    return Result(sightings, rig, tracks, backgrounds=backgrounds)


def instants(cameras: Sequence[Camera], frames: Mapping[str, Iterator[Frame]]) -> Iterator[Instant]:
    """`common_instants` in step with decoding: of each camera, only the two frames round the present are held."""
    held, done_s = [deque[Frame](maxlen=2) for _ in cameras], -math.inf
    times_s, newest = [np.empty(0) for _ in cameras], [(-math.inf, index) for index in range(len(cameras))]
    while newest:
        now_s, behind = heapq.heappop(newest)
        if now_s > done_s and now_s in common_instants(times_s):
            done_s, found = now_s, (nearest(own_s, np.array([now_s]), NEAREST_FRAME_S)[0] for own_s in times_s)
            yield now_s, {c.name: own[at] for c, own, at in zip(cameras, held, found, strict=True) if at >= 0}
        if frame := next(frames[cameras[behind].name], None):
            held[behind].append(frame)
            times_s[behind] = cameras[behind].reference_time(np.array([time_s for time_s, _ in held[behind]]))
            heapq.heappush(newest, (float(times_s[behind][-1]), behind))


def _encoded(mapper: SceneMapper, read: Iterable[Instant]) -> Iterator[tuple[Instant, Encoded]]:
    """This thread decodes while the workers encode."""

    def encode(instant: Instant) -> tuple[Instant, Encoded]:
        return instant, mapper.encode({name: picture for name, (_, picture) in instant[1].items()})

    waiting: deque[Future[tuple[Instant, Encoded]]] = deque()
    with ThreadPoolExecutor(mapper.workers) as pool:
        for instant in read:
            waiting.append(pool.submit(encode, instant))
            if len(waiting) > mapper.workers + 1:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
