"""Teaching students on recorded footage: whether it pays, and which pictures the general detector labels.

Costs are counted in pixels of the general detector's input, and never timed, so that a run repeats exactly.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from birdsight.distillation import Sample, Student, Teacher, Teaching, most_varied, shrunk
from birdsight.inputs.detection import Task, split
from birdsight.inputs.resuming import footage_fingerprint
from birdsight.perception import Detector, one_thread_each

STEP_PX, START_PX = 50_000, 10_000_000  # measured: a step of training, and importing PyTorch
MOST_SHARE = 0.4  # of the general detector's work, which is the most that a failed teaching can waste
# For 2,400 pictures, tuned on terrace. Longer footage gets more of both, but far less than in proportion.
USUAL_PICTURES, USUAL_SAMPLES, USUAL_STEPS, GROWTH, MOST_GROWTH = 2400, 130, 320, 0.3, 4.0
MOST_SAMPLED_SHARE, MOST_SAMPLED_PX, FEWEST_SAMPLES = 0.125, 50_000_000, 7  # the second bounds the memory
GROUP, CANDIDATES = 12, 2.5  # samples from one stretch at most, and the pictures that each is chosen from
MOST_SEARCHED = 0.2  # the share of the stretches that is searched for people


def taught(
    tasks: Mapping[str, Sequence[Task]], detector: "Detector", earlier: Mapping[str, Student]
) -> dict[str, Student]:
    """For the cameras that have these tasks left. Training goes on from an `earlier` student."""
    counts, _, steps = _budget(tasks)
    with one_thread_each(), closing(Teaching(detector.workers)) as teaching:
        with ThreadPoolExecutor(detector.workers) as pool:
            found = dict(zip(tasks, pool.map(partial(_sampled, detector), tasks.values(), counts), strict=True))
        saved_px = sum(_pictures(tasks[name]) * _area_px(tasks[name]) * share for name, (_, share) in found.items())
        if steps * STEP_PX > MOST_SHARE * saved_px:  # the motion gate leaves the general detector little to do
            return {}
        start = next((earlier[name].weights for name in tasks if name in earlier), None)
        cameras = {
            name: (Teacher(detector, tasks[name][0].setup.input_size), own) for name, (own, _) in found.items() if own
        }
        students = teaching.students(cameras, steps, start)
    return {
        name: each._replace(footage=footage_fingerprint(tasks[name][0].source.footage))
        for name, each in students.items()
    }


def pays(tasks: Mapping[str, Sequence[Task]]) -> bool:
    work_px = sum(_pictures(own) * _area_px(own) for own in tasks.values())
    return work_px > 0 and _budget(tasks)[1] < MOST_SHARE * work_px


def _budget(tasks: Mapping[str, Sequence[Task]]) -> tuple[list[int], float, int]:
    """Each camera's number of samples, the whole cost, and the steps of training."""
    pictures, areas_px = (np.array([of(own) for own in tasks.values()]) for of in (_pictures, _area_px))
    growth = min((pictures.sum() / USUAL_PICTURES) ** GROWTH, MOST_GROWTH)
    share = min(USUAL_SAMPLES * growth / pictures.sum(), MOST_SAMPLED_SHARE, MOST_SAMPLED_PX / (pictures @ areas_px))
    counts, steps = np.maximum(share * pictures, FEWEST_SAMPLES).round().astype(int), round(USUAL_STEPS * growth)
    return counts.tolist(), float(counts @ areas_px) + steps * STEP_PX + START_PX, steps


def _pictures(tasks: Sequence[Task]) -> float:
    return sum(np.ptp(task.span_s) for task in tasks) * tasks[0].source.rate_hz


def _area_px(tasks: Sequence[Task]) -> float:
    return math.prod(tasks[0].setup.input_size.size)


def _sampled(detector: Detector, tasks: Sequence[Task], count: int) -> tuple[list[list[Sample]], float]:
    """A group from each of some stretches, and the share of pictures in which anything happens."""
    source, size = tasks[0].source, tasks[0].setup.input_size
    stretches = [each.span_s for task in tasks for each in split(task) if np.ptp(each.span_s) > 0]
    wanted = min(math.ceil(count / GROUP), len(stretches))
    searched = max(wanted, round(MOST_SEARCHED * len(stretches)))
    # The first are evenly spread. Quiet ones are made up for by others, in the golden ratio's order.
    places = np.r_[(np.arange(wanted) + 0.5) / wanted, np.arange(searched - wanted) * (5**0.5 - 1) / 2 % 1]
    ends_s = np.cumsum(np.diff(stretches))
    groups, shares, busy, each = list[list[Sample]](), [], 0, math.ceil(count / max(wanted, 1))
    kept_size = min(size.size, source.footage.image_size)
    for index in dict.fromkeys(np.searchsorted(ends_s, places * ends_s[-1]).tolist() if stretches else ()):
        start_s, end_s = stretches[index]
        sampling = replace(source.sampling, rate_hz=CANDIDATES * each / (end_s - start_s), start_s=start_s, end_s=end_s)
        if not (pictures := [shrunk(picture, kept_size) for _, picture in source.footage.frames(sampling)]):
            continue
        chosen, share = most_varied(pictures, each)
        shares.append(share)
        if share or not groups:
            chosen = chosen if share else chosen[:: len(chosen) // 2 + 1]
            groups.append(Teacher(detector, size).labelled([pictures[index] for index in chosen]))
        if (busy := busy + bool(share)) == wanted:
            break
    return groups, float(np.mean(shares or [0]))
