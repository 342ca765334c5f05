"""The moving cameras' paths through a recording, in the frame of the fixed ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.association.views import make_view
from birdsight.core import Array, Camera, Move, Sightings
from birdsight.core.poses import moved_pose
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import Estimate
from birdsight.registration.instant.spots import find_overlaps
from birdsight.registration.moving import rider
from birdsight.registration.moving.rider import Rider
from birdsight.registration.moving.swarm import Swarm
from birdsight.registration.paths import on_own_floor
from birdsight.registration.trails import confident

LEARNING_S = 90.0  # of the recording tell a lens and a mount
ENOUGH_PLACED = 0.5  # a camera that is placed less often gets another try, with its next lens or clock
MOST_TRIES = 5
JUST_BEFORE_S = 1e-4  # a pose begins this long before its frame, so that rounding cannot part them


@dataclass(frozen=True, eq=False)
class Path:
    camera: Estimate  # its lens, mount and clock
    moves: list[Move]
    placed_share: float  # of its frames that have people
    spread: tuple[float, float]  # the usual standard deviations, in metres and radians
    adrift_s: float  # placed while no fixed camera held the map


class Follower:
    def __init__(self, sightings: Sightings, fixed: Sequence[Camera], stature_m: float) -> None:
        sightings = sightings.keep_boxes(confident(sightings.score))
        double, covered = np.zeros((2, len(sightings)), bool)
        find_overlaps(sightings.frame_starts, np.ascontiguousarray(sightings.boxes, float), double, covered)
        self.sightings, self.hidden_feet = sightings.keep_boxes(~double), covered[~double]
        self.fixed, self.stature_m = fixed, stature_m

    def paths(self, starts: Mapping[str, Sequence[Estimate]]) -> dict[str, Path]:
        """`starts` are each camera's possible lenses, mounts and clocks, likeliest first."""
        best = {name: options[0] for name, options in starts.items()}
        shares = dict.fromkeys(starts, -1.0)
        if any(len(options) > 1 or options[0].free[unknown.Z] for options in starts.values()):
            for attempt in range(MOST_TRIES):
                trying = {
                    n: each[attempt] for n, each in starts.items() if shares[n] < ENOUGH_PLACED and attempt < len(each)
                }
                for name, path in self._followed(best | trying, LEARNING_S).items() if trying else ():
                    if path.placed_share > shares[name]:
                        best[name], shares[name] = path.camera, path.placed_share
            best = {name: path.camera for name, path in self._followed(best, LEARNING_S).items()}
        return self._followed({name: each.fixing(unknown.LENS) for name, each in best.items()}, np.inf)

    def _followed(self, starts: Mapping[str, Estimate], longest_s: float) -> dict[str, Path]:
        sightings, index = self.sightings, self.sightings.cameras.index
        riders = {index(name): Rider(start) for name, start in starts.items()}
        time_s, views = np.full(len(sightings.frame_time_s), np.nan), {}
        for camera, own in riders.items():
            time_s[sightings.frame_camera == camera] = own.start.common_time(sightings.times_of(own.start.name))
        peopled = np.diff(sightings.frame_starts) > 1
        first_s = max(
            time_s[peopled & (sightings.frame_camera == camera)].min(
                initial=time_s[sightings.frame_camera == camera].max()
            )
            for camera in riders
        )
        for each, (start_s, end_s, pose) in ((each, stay) for each in self.fixed for stay in each.stays()):
            assert each.lens is not None
            frames = np.flatnonzero(sightings.frame_camera == index(each.name))
            times_s = each.reference_time(sightings.frame_time_s[frames])
            frames, times_s = (column[(times_s >= start_s) & (times_s < end_s)] for column in (frames, times_s))
            time_s[frames] = times_s
            views |= dict.fromkeys(frames.tolist(), make_view(each.lens, each.image_size, pose))
        used = np.flatnonzero(time_s < first_s + longest_s)
        swarm = Swarm(sightings, self.hidden_feet, riders, self.stature_m)
        # Of simultaneous frames, the fixed cameras' come first: they say where the people are.
        for frame in used[np.lexsort((np.isin(sightings.frame_camera[used], list(riders)), time_s[used]))].tolist():
            swarm.see(frame, float(time_s[frame]), views.get(frame), bool(self.fixed))
        swarm.finish()
        own_frames = {camera: used[sightings.frame_camera[used] == camera] for camera in riders}
        return {
            riders[c].start.name: _path(swarm, c, time_s[frames], peopled[frames]) for c, frames in own_frames.items()
        }


def _path(swarm: Swarm, camera: int, times_s: Array, peopled: Array) -> Path:
    own, states = swarm.riders[camera], np.full((len(times_s), rider.SIZE), np.nan)
    spreads = np.full((len(times_s), 2), np.nan)
    for journey in swarm.journeys[camera][::-1]:
        frames, sure = np.searchsorted(times_s, journey.time_s), journey.sure()
        states[frames[sure]], spreads[frames[sure]] = journey.smoothed()[sure], np.array(journey.spreads)[sure]
    placed, adrift = (
        np.isfinite(states[:, 0]),
        times_s > (np.inf if swarm.adrift_since_s is None else swarm.adrift_since_s),
    )
    poses = [rider.pose_of(state) if known else None for state, known in zip(states, placed, strict=True)]
    for start_s, end_s, (turn, shift_m) in swarm.drifts:
        adrift |= (during := (times_s > start_s) & (times_s < end_s))
        for frame in np.flatnonzero(during & placed):  # the drift is taken to have grown evenly
            pose, share = poses[frame], (times_s[frame] - start_s) / (end_s - start_s)
            assert pose is not None
            at = complex(*pose[:2, 3])
            poses[frame] = moved_pose(pose, turn**share, at + share * (turn * at + shift_m - at) - turn**share * at)
    moves = [Move(time_s - JUST_BEFORE_S, pose) for time_s, pose in zip(times_s.tolist(), poses, strict=True)]
    moves = [move for k, move in enumerate(moves) if k == 0 or placed[k] or placed[k - 1]]
    if not placed.any():
        return Path(own.start, moves, 0.0, (np.inf, np.inf), 0.0)
    usual = np.median(states[placed], axis=0)
    usual[rider.LOG_FOCAL :] = states[placed][-1, rider.LOG_FOCAL :]
    learnt = replace(own.start, view=own.view(usual)).posed(on_own_floor(rider.pose_of(usual)))
    step_s, (metres, radians) = float(np.median(np.diff(times_s))), np.median(spreads[placed], axis=0)
    return Path(
        learnt, moves, float(placed[peopled].mean()), (metres, radians), step_s * float((adrift & placed).sum())
    )
