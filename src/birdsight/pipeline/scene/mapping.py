"""`run --model`: footage → tracks through a scene model, in place of the detector, registration and fusion."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from birdsight.core import InputError, Rig
from birdsight.io.footage import Footage, Sampling
from birdsight.learning.scene.model import SceneModel
from birdsight.pipeline.progress import progress_bar
from birdsight.pipeline.result import Result
from birdsight.pipeline.scene.instants import Instant, in_step, instants
from birdsight.pipeline.scene.mapper import Encoded, SceneMapper, Unfit, clocked_rig, drawn_sightings, sized_rig
from birdsight.pipeline.settings import Reading
from birdsight.tracking.output import join_tracks
from birdsight.viewer.floor import Stills


def map_with_model(
    model: SceneModel,
    footage: Mapping[str, Footage],
    given: Rig | None,
    reading: Reading,
    *,
    online: bool = False,
    progress: bool = False,
    int8: bool = True,
) -> Result:
    """Raises `Unfit` if the model is not to be trusted on this footage."""
    rig = sized_rig(clocked_rig(model, given), {name: each.image_size for name, each in footage.items()})
    if len(rig.placed) < min(2, len(model.rig.placed)):
        raise Unfit("it needs two of its cameras")
    with progress_bar("Getting ready", progress):
        mapper = SceneMapper(model, reading, given, patient=True, int8=int8)
    sampling, stills = Sampling(reading.rate, *reading.span_s), {camera.name: Stills() for camera in rig.placed}
    frames = {name: own.passing(footage[name].frames(in_step(sampling, rig[name]))) for name, own in stills.items()}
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
        mapper.watchdog.finish()
    with progress_bar("Tracking", progress):
        tracks = join_tracks(people) if online else mapper.follower.hindsight(steps)
    sightings = drawn_sightings(drawn)
    backgrounds = {name: stills[name].background(sightings.of_cameras([name])) for name in sightings.cameras}
    return Result(sightings, rig, tracks, backgrounds=backgrounds)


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
