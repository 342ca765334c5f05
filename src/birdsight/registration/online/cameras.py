"""A live map's cameras: the surveyor places the fixed ones, and the follower keeps up with the others.

Moving cameras, followed frame by frame with no hindsight.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Lens, Move, Rig, Sightings, Sim2
from birdsight.measurement import link_boxes, make_view, unit_appearance
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, opencv_lens
from birdsight.registration.fixed.tracklets import CONFIDENT_SHARE, Tracklets
from birdsight.registration.graph import own_views
from birdsight.registration.moving.calibration import JUST_BEFORE_S
from birdsight.registration.moving.ekf_slam import Swarm
from birdsight.registration.moving.observations import LONGEST_GAP_S, Cues, Shot, outlined
from birdsight.registration.moving.relocalisation import (
    GUESS_COVARIANCE,
    SETTLING_S,
    WIDEST_M,
    WIDEST_RAD,
    Journey,
    Ride,
    spread_of,
)
from birdsight.registration.moving.state import Belief, Rider, pose_of
from birdsight.registration.online.calibrator import Surveyor

REMEMBERED_BOXES = 600  # of each camera, which tell its usual score and colours
LINKED_S = 2 * LONGEST_GAP_S  # long enough to know how each box moves
SAME_FOCAL = 0.01


@dataclass(eq=False)
class Memory:
    """One camera's last frames, which make a Shot of the next."""

    scores: Array = field(default_factory=lambda: np.empty(0))
    appearance: Array | None = None
    frames: deque[tuple[float, Array, Array]] = field(default_factory=deque)  # time, boxes and tracklets
    odometry: Array = field(default_factory=lambda: np.full(3, np.nan))
    tracklets: int = 0

    def shot(self, frame: Sightings, look_size: int) -> Shot:
        self.scores = np.append(self.scores, frame.score)[-REMEMBERED_BOXES:]
        usual_score = np.quantile(self.scores, 0.9) if len(self.scores) else 0.0
        cues = Cues.of(frame, frame.score >= CONFIDENT_SHARE * usual_score)
        seen, looks = cues.sightings, np.zeros((len(cues.sightings), look_size))
        if seen.appearance is not None and seen.appearance.shape[1] == look_size > 0:
            earlier = seen.appearance[:0] if self.appearance is None else self.appearance
            self.appearance = np.concatenate([earlier, seen.appearance])[-REMEMBERED_BOXES:]
            looks = unit_appearance(seen.appearance, self.appearance)
        shot = cues.shot(0, (self._linked(float(seen.frame_time_s[0]), seen.boxes), looks))
        before, self.odometry = self.odometry, np.full(3, np.nan) if seen.odometry is None else seen.odometry[0]
        return shot._replace(odometry=np.stack([before, self.odometry]))

    def _linked(self, time_s: float, boxes: Array) -> Array:
        while self.frames and self.frames[0][0] < time_s - LINKED_S:
            self.frames.popleft()
        tracklet, self.tracklets = self.tracklets + np.arange(len(boxes)), self.tracklets + len(boxes)
        self.frames.append((time_s, boxes, tracklet))
        times_s, all_boxes, tracklets = zip(*self.frames, strict=True)
        starts, known = np.cumsum([0, *map(len, all_boxes)]), np.concatenate(tracklets)
        first = link_boxes(np.array(times_s), starts, np.concatenate(all_boxes), LONGEST_GAP_S)
        latest = known.copy()  # of the boxes that were linked to each first one
        latest[first[: starts[-2]]] = known[: starts[-2]]
        tracklet[:] = latest[first[starts[-2] :]]
        return tracklet


class Follower:
    def __init__(self) -> None:
        self.stature_m = ASSUMED_STATURE_M
        self.now: dict[str, Camera] = {}  # each moving camera, with no pose while it is lost
        self._swarm: Swarm | None = None
        self._numbers: dict[str, int] = {}
        self._fixed: dict[str, tuple[Camera, Array]] = {}
        self._starts: dict[str, Estimate] = {}
        self._memories: dict[str, Memory] = {}
        self._look_size = 0

    def arrange(self, fixed: Sequence[Camera], moving: Sequence[Camera], starts: Mapping[str, Estimate]) -> None:
        """`starts` are for those that can be followed. One that has a ride keeps it, and one with a pose gets one."""
        kept = {
            name
            for name, start in starts.items()
            if name in self._starts and np.array_equal(start.free, self._starts[name].free)
        }
        rides = {name: ride for name, ride in self._rides().items() if name in kept}
        same_cameras = kept == starts.keys() == self._starts.keys() and {c.name for c in fixed} == self._fixed.keys()
        self._starts = {name: self._starts[name] if name in rides else start for name, start in starts.items()}
        self._fixed = {c.name: (c, make_view(c.lens, c.image_size, c.stays()[0][2])) for c in fixed if c.lens}
        self.now = {c.name: self.now[c.name] if c.name in rides else replace(c, world_from_camera=None) for c in moving}
        if self._swarm and same_cameras:
            for name in self._starts.keys() - rides.keys():
                self._swarm.riders[self._numbers[name]].start = self._starts[name]
        else:
            self._begin(rides)

    def _begin(self, rides: Mapping[str, Ride]) -> None:
        """A new filter, which takes over the cameras' states and meets the people again."""
        self._numbers, before = {name: number for number, name in enumerate([*self._fixed, *self._starts])}, self._swarm
        riders = {self._numbers[n]: rides[n].rider if n in rides else Rider(s) for n, s in self._starts.items()}
        held = {self._numbers[name]: Rider.of_fixed(camera) for name, (camera, _) in self._fixed.items()}
        self._swarm = Swarm(riders, held, self.stature_m, self._look_size) if riders else None
        if self._swarm:
            self._swarm.adrift_since_s = before.adrift_since_s if before else None
            for name, ride in rides.items():
                self._swarm.mount(self._numbers[name], ride)

    def set_off(self, name: str, world_from_camera: Array, time_s: float) -> None:
        """A camera starts to move from where it stood."""
        if self._swarm and name in self._starts and not self._ride(name):
            ride = Ride(self._swarm.riders[self._numbers[name]], Belief(1), 0, time_s, Journey(found=False))
            ride.belief.set_camera(0, *ride.rider.first_state(world_from_camera, GUESS_COVARIANCE / 4))
            self._swarm.mount(self._numbers[name], ride)

    def move_frame(self, turn: complex, shift_m: complex) -> None:
        if self._swarm:
            self._swarm.belief.move_frame(turn / abs(turn), shift_m)

    def see(self, sightings: Sightings) -> list[Camera]:
        """The moving cameras that are placed in some of these frames, with a move for each of their frames."""
        if sightings.appearance is not None and not self._look_size:
            self._look_size = sightings.appearance.shape[1]
            self._begin(self._rides())
        if self._swarm is None:
            return []
        self._swarm.stature_m, frames = self.stature_m, []
        moves: dict[str, list[Move]] = {}
        for frame, index in enumerate(sightings.frame_camera.tolist()):
            if (name := sightings.cameras[index]) in self._numbers:
                camera = self._fixed[name][0] if name in self._fixed else self.now[name]
                frames.append(
                    (float(camera.reference_time(sightings.frame_time_s[frame])), name in self.now, name, frame)
                )
        # Of simultaneous frames, the fixed cameras' come first: they say where the people are.
        for time_s, moving, name, frame in sorted(frames):
            if (
                self._take(name, sightings.keep_frames(np.arange(len(sightings.frame_time_s)) == frame), time_s)
                and moving
            ):
                self.now[name] = self._located(name)
                moves.setdefault(name, []).append(Move(time_s - JUST_BEFORE_S, self.now[name].world_from_camera))
        self._swarm.forget_past()
        for name, camera in self.now.items():
            if camera.placed and not self._ride(name):  # it has fallen silent
                self.now[name] = replace(camera, world_from_camera=None)
        paths = [replace(self.now[name], world_from_camera=None, moves=tuple(each)) for name, each in moves.items()]
        return [camera for camera in paths if camera.stays()]

    def _take(self, name: str, frame: Sightings, time_s: float) -> bool:
        assert self._swarm is not None
        memory, ride = self._memories.setdefault(name, Memory()), self._ride(name)
        if (memory.frames and frame.frame_time_s[0] <= memory.frames[-1][0]) or (ride and time_s <= ride.time_s):
            return False
        camera, view = self._fixed.get(name, (None, None))
        if frame.joints is not None:
            frame = outlined(frame, {name: own_views([camera]) if camera else self._starts[name].view})
        self._swarm.see(self._numbers[name], memory.shot(frame, self._look_size), time_s, view)
        return True

    def _ride(self, name: str) -> Ride | None:
        return self._swarm.rides.get(self._numbers.get(name, -1)) if self._swarm else None

    def _rides(self) -> dict[str, Ride]:
        return {name: ride for name in self._starts if (ride := self._ride(name))}

    def _located(self, name: str) -> Camera:
        camera, ride = self.now[name], self._ride(name)
        if ride is None or not _is_sure(ride):
            return replace(camera, world_from_camera=None)
        return replace(camera, lens=_lens(camera, ride), world_from_camera=pose_of(ride.state[0]))


def _is_sure(ride: Ride) -> bool:
    (metres, radians), journey = spread_of(ride.state[1]), ride.journey
    settled = not journey.found or ride.time_s >= min(journey.time_s, default=np.inf) + SETTLING_S
    return metres < WIDEST_M and radians < WIDEST_RAD and settled


def _lens(camera: Camera, ride: Ride) -> Lens | None:
    """One that was not given goes on being learnt."""
    view = ride.rider.view(ride.state[0])[0]
    same = camera.lens and abs(camera.lens.fx / view["fx"] - 1) < SAME_FOCAL
    return opencv_lens(view) if ride.rider.start.free[unknown.LOG_FOCAL] and not same else camera.lens


SET_OFF = (0.05, 0.05, 1.0)  # metres and degrees of odometry, after which a parked camera moves
IN_STEP_S = 0.25  # clocks that differ by less need nobody to wait
NAMES_TOLD = 6


class LiveCameras:
    def __init__(self, rig: Rig | None, moving: Collection[str] | bool, executor: Executor | None) -> None:
        self.calibrator, self._follower = Surveyor(rig, moving, executor), Follower()
        self._arranged: tuple[object, object] = None, None
        self._answers = 0
        self._parked: dict[str, Array] = {}  # each fixed camera's first odometry
        self._held: Sightings | None = None

    @property
    def moving(self) -> tuple[Camera, ...]:
        return tuple(self._follower.now.values())

    @property
    def waiting_for(self) -> str:
        cameras = [self._follower.now.get(camera.name, camera) for camera in self.calibrator.rig.cameras]
        if not cameras:
            return "Waiting for the first pictures."
        if not (missing := [camera for camera in cameras if not camera.placed]):
            return ""
        names = ", ".join(camera.name for camera in missing[:NAMES_TOLD])
        names += f" and {len(missing) - NAMES_TOLD} more" * (len(missing) > NAMES_TOLD)
        told = [f"{c.name} {c.verdict.reason}: {c.verdict.advice}." for c in missing if c.verdict and c.verdict.advice]
        first = f"Waiting for people to walk where cameras see them together, to place {names}."
        return " ".join([first, self.calibrator.trouble] if self.calibrator.trouble else [first, *told[:1]])

    def move_frame(self, change: Sim2 | None) -> None:
        self.calibrator.move_frame(change)
        if change:
            self._follower.move_frame(*change)
        else:
            self._follower = Follower()

    def offer(self, sightings: Sightings) -> tuple[Sightings, list[Camera]]:
        """The frames whose turn has come, and the moving cameras' paths through them."""
        surveyor = self.calibrator
        # Only the follower can join a newcomer to a map that moving cameras hold.
        surveyor.follow_newcomers = any(camera.placed for camera in self.moving) and not surveyor.rig.placed
        stood = {name: surveyor.rig[name] for name in self._setting_off(sightings) if name in surveyor.rig.names}
        for camera in stood.values():
            surveyor.introduce(camera, moves=True)
        surveyor.offer(sightings)
        if surveyor.moving and any(
            a is not b for a, b in zip(self._arranged, (surveyor.rig, surveyor.answer), strict=True)
        ):
            self._arrange()
        for name, camera in stood.items():
            if camera.world_from_camera is not None:
                time_s = float(camera.reference_time(sightings.times_of(name)[0]))
                self._follower.set_off(name, camera.world_from_camera, time_s - IN_STEP_S)
        sightings = self._due(sightings)
        return sightings, self._follower.see(sightings) if surveyor.moving else []

    def _setting_off(self, sightings: Sightings) -> set[str]:
        names = set()
        for frame in () if sightings.odometry is None else np.flatnonzero(np.isfinite(sightings.odometry[:, 0])):
            assert sightings.odometry is not None
            name, odometry = sightings.cameras[sightings.frame_camera[frame]], sightings.odometry[frame]
            if (abs(odometry - self._parked.setdefault(name, odometry)) > SET_OFF).any():
                names.add(name)
        return names - self.calibrator.moving

    def _arrange(self) -> None:
        rig, answer, moving = self.calibrator.rig, self.calibrator.answer, self.calibrator.moving
        if answer and answer is not self._arranged[1]:
            self._answers, self._follower.stature_m = self._answers + 1, answer.stature_m
        self._arranged = rig, answer
        riders, starts = [camera for camera in rig.cameras if camera.name in moving], dict[str, Estimate]()
        has_frame = rig.placed or len(riders) == len(rig.cameras)  # else the fixed ones will set it
        for camera in riders if has_frame else ():
            if camera.lens and camera.mount:
                starts[camera.name] = initial_estimate(Tracklets.empty(camera.name, camera.image_size), camera)
            elif guesses := answer and answer.guesses.get(camera.name):
                starts[camera.name] = guesses[(self._answers - 1) // 3 % len(guesses)]  # each gets a few surveys' time
        self._follower.arrange(rig.placed, riders, starts)

    def _due(self, sightings: Sightings) -> Sightings:
        """Frames that are ahead on the map's clock wait for those of the camera whose pictures take longest."""
        offsets_s = {camera.name: camera.time_offset_s for camera in self.calibrator.rig.cameras if camera.placed}
        least_s = min(offsets_s.values(), default=0.0)
        if self._held is None and max(offsets_s.values(), default=0.0) < least_s + IN_STEP_S:
            return sightings
        if not len(sightings.frame_time_s):
            return sightings
        now_s = sightings.frame_time_s.max() + least_s
        if self._held is not None:
            sightings = Sightings.concatenate([self._held, sightings])
        own_s = np.array([offsets_s.get(name, least_s) for name in sightings.cameras])[sightings.frame_camera]
        due = sightings.frame_time_s + own_s < now_s + IN_STEP_S
        self._held = None if due.all() else sightings.keep_frames(~due)
        return sightings.keep_frames(due)
