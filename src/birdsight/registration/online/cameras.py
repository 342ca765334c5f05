"""A live map's cameras: the online calibrator places the fixed ones, and the EKF-SLAM follows the others.

The filter runs frame by frame, with no smoothing. It is set up anew whenever a camera joins, leaves or starts to move.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Move, Rig, Sightings, Sim2, Verdict
from birdsight.measurement import make_view, unit_appearance
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, opencv_lens
from birdsight.registration.fixed.tracklets import CONFIDENT_SHARE
from birdsight.registration.graph import own_views
from birdsight.registration.moving.calibration import JUST_BEFORE_S
from birdsight.registration.moving.ekf_slam import EkfSlam
from birdsight.registration.moving.observations import Observation, Observations, boxes_from_joints
from birdsight.registration.moving.relocalisation import SEED_COVARIANCE
from birdsight.registration.moving.state import CameraTrack, known_prior, pose_of, view_of
from birdsight.registration.online.calibrator import OnlineCalibrator

REMEMBERED_BOXES = 600  # of each camera, which tell its usual score and colours
SAME_FOCAL = 0.01  # a learnt lens is given out again when its focal length has changed by this share
SET_OFF = (0.05, 0.05, 1.0)  # metres and degrees of odometry, after which a parked camera moves
IN_STEP_S = 0.25  # clocks that differ by less need nobody to wait
NAMES_TOLD = 6


class FrontEnd:
    """Makes one camera's Observations as its frames come, by the statistics of its latest boxes."""

    def __init__(self) -> None:
        self.time_s, self._scores, self._odometry = -np.inf, np.empty(0), np.full(3, np.nan)
        self._appearance: Array | None = None

    def observation(self, frame: Sightings, appearance_size: int) -> Observation:
        self.time_s, self._scores = frame.frame_time_s[0], np.append(self._scores, frame.score)[-REMEMBERED_BOXES:]
        frame = frame.keep_boxes(frame.score >= CONFIDENT_SHARE * (np.quantile(self._scores, 0.9) if len(frame) else 0))
        appearance = np.zeros((len(frame), appearance_size))
        if frame.appearance is not None and frame.appearance.shape[1] == appearance_size > 0:
            earlier = frame.appearance[:0] if self._appearance is None else self._appearance
            self._appearance = np.concatenate([earlier, frame.appearance])[-REMEMBERED_BOXES:]
            appearance = unit_appearance(frame.appearance, self._appearance)
        before, self._odometry = self._odometry, np.full(3, np.nan) if frame.odometry is None else frame.odometry[0]
        seen = Observations(replace(frame, appearance=appearance))[0]
        return seen._replace(odometry=np.stack([before, self._odometry]))


class OnlineSlam:
    """The EKF-SLAM for a set of named cameras that can change."""

    def __init__(self) -> None:
        self.stature_m, self._appearance_size = ASSUMED_STATURE_M, 0
        self.now: dict[str, Camera] = {}  # each moving camera, with no pose while it is lost
        self.slam: EkfSlam | None = None
        self._numbers: dict[str, int] = {}
        self._fixed: dict[str, Camera] = {}
        self._views: dict[str, Array] = {}
        self._priors: dict[str, Estimate] = {}
        self._front_ends: dict[str, FrontEnd] = defaultdict(FrontEnd)

    def configure(self, fixed: Sequence[Camera], moving: Sequence[Camera], priors: Mapping[str, Estimate]) -> None:
        """`priors` are for those that can be followed. One that is shown keeps its track, unless more is given now."""
        old = self._priors
        kept = {name for name in priors.keys() & old.keys() if np.array_equal(priors[name].free, old[name].free)}
        tracks = {name for name in kept if self._is_shown(name) or priors[name] is old[name]}
        same_cameras = kept == priors.keys() == old.keys() and {c.name for c in fixed} == self._fixed.keys()
        self._priors = {name: old[name] if name in tracks else prior for name, prior in priors.items()}
        self._fixed = {camera.name: camera for camera in fixed}
        self._views = {c.name: make_view(c.lens, c.image_size, c.stays()[0][2]) for c in fixed if c.lens}
        self.now = {
            c.name: self.now[c.name] if c.name in tracks else replace(c, world_from_camera=None) for c in moving
        }
        if not (self.slam and same_cameras):
            self._restart(tracks)
            return
        for name in kept - tracks:
            self.slam.relocalisers[self._numbers[name]].prior = self._priors[name]
            if self._numbers[name] in self.slam.tracks:
                self.slam.drop(self._numbers[name])

    def set_off(self, name: str, world_from_camera: Array, time_s: float) -> None:
        """A camera starts to move from where it stood."""
        if self.slam and name in self._priors and not self._is_shown(name):
            track = CameraTrack.at(self._priors[name], world_from_camera, SEED_COVARIANCE / 4, time_s)
            self.slam.add_track(self._numbers[name], track)

    def update(self, sightings: Sightings) -> list[Camera]:
        """The moving cameras that are placed in some of these frames, with a move for each of their frames."""
        if sightings.appearance is not None and not self._appearance_size:
            self._appearance_size = sightings.appearance.shape[1]
            self._restart(self._priors)
        if self.slam is None:
            return []
        self.slam.stature_m, cameras, frames = self.stature_m, self.now | self._fixed, []
        moves: dict[str, list[Move]] = {}
        for index, (camera, own_s) in enumerate(zip(sightings.frame_camera, sightings.frame_time_s, strict=True)):
            if (name := sightings.cameras[camera]) in self._numbers:
                frames.append((float(cameras[name].reference_time(own_s)), name in self.now, name, index))
        for time_s, moving, name, index in sorted(frames):
            front_end, track = self._front_ends[name], self._track(name)
            if sightings.frame_time_s[index] <= front_end.time_s or (track and time_s <= track.time_s):
                continue
            frame = sightings.keep_frames(np.arange(len(sightings.frame_time_s)) == index)
            if frame.joints is not None:
                frame = boxes_from_joints(
                    frame, {name: self._priors[name].view if moving else own_views([cameras[name]])}
                )
            seen = front_end.observation(frame, self._appearance_size)
            self.slam.step(self._numbers[name], seen, time_s, self._views.get(name))
            if moving:
                self.now[name] = self._located(name)
                moves.setdefault(name, []).append(Move(time_s - JUST_BEFORE_S, self.now[name].world_from_camera))
        self.slam.forget_past()
        self.now |= {
            name: self._located(name) for name, c in self.now.items() if c.placed and not self._is_placed(name)
        }
        paths = [replace(self.now[name], world_from_camera=None, moves=tuple(each)) for name, each in moves.items()]
        return [camera for camera in paths if camera.stays()]

    def _restart(self, kept: Collection[str]) -> None:
        """A new filter, which takes over these cameras' tracks and meets the people again."""
        old, before = {name: self._numbers[name] for name in kept if self._track(name)}, self.slam
        self._numbers = {name: number for number, name in enumerate([*self._fixed, *self._priors])}
        moving = {self._numbers[name]: prior for name, prior in self._priors.items()}
        fixed = dict(enumerate(self._fixed.values()))
        self.slam = EkfSlam(moving, fixed, self.stature_m, self._appearance_size) if moving else None
        if self.slam and before:
            self.slam.take_over(before, {number: self._numbers[name] for name, number in old.items()})

    def _track(self, name: str) -> CameraTrack | None:
        return self.slam.tracks.get(self._numbers.get(name, -1)) if self.slam else None

    def _is_shown(self, name: str) -> bool:
        return bool(self.slam and self._track(name) and self.slam.is_shown(self._numbers[name]))

    def _is_placed(self, name: str) -> bool:
        return bool(self.slam and self._track(name) and self.slam.is_placed(self._numbers[name]))

    def _located(self, name: str) -> Camera:
        camera, track = self.now[name], self._track(name)
        if not (self.slam and track and self._is_placed(name)):
            return replace(camera, world_from_camera=None, verdict=None)
        metres, radians = self.slam.spread(self._numbers[name])
        verdict = Verdict("placed", round(2 * metres, 3), round(2 * math.degrees(radians), 2), "moves")  # 95 % bounds
        lens, view = camera.lens, view_of(track.prior, track.mean)[0]
        if track.prior.free[unknown.LOG_FOCAL] and not (lens and abs(lens.fx / view["fx"] - 1) < SAME_FOCAL):
            lens = opencv_lens(view)
        return replace(camera, lens=lens, world_from_camera=pose_of(track.mean), verdict=verdict)


class LiveCameras:
    def __init__(self, rig: Rig | None, moving: Collection[str] | bool, executor: Executor | None) -> None:
        self.calibrator, self._online = OnlineCalibrator(rig, moving, executor), OnlineSlam()
        self._configured: tuple[object, object] = None, None
        self._results = 0
        self._priors: dict[str, tuple[object, Estimate]] = {}  # with what each was made from
        self._parked: dict[str, Array] = {}  # each fixed camera's first odometry
        self._held: Sightings | None = None

    @property
    def moving(self) -> tuple[Camera, ...]:
        return tuple(self._online.now.values())

    @property
    def waiting_for(self) -> str:
        cameras = [self._online.now.get(camera.name, camera) for camera in self.calibrator.rig.cameras]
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
        if change is None:
            self._online = OnlineSlam()
        elif self._online.slam:
            self._online.slam.move_frame(change)

    def offer(self, sightings: Sightings) -> tuple[Sightings, list[Camera]]:
        """The frames whose turn has come, and the moving cameras' paths through them."""
        calibrator = self.calibrator
        # Only the filter can join a newcomer to a map that moving cameras hold.
        calibrator.follow_newcomers = any(camera.placed for camera in self.moving) and not calibrator.rig.placed
        stood = {name: calibrator.rig[name] for name in self._setting_off(sightings) if name in calibrator.rig.names}
        for camera in stood.values():
            calibrator.introduce(camera, moves=True)
        calibrator.offer(sightings)
        if calibrator.moving:
            self._configure()
        for name, camera in stood.items():
            if camera.world_from_camera is not None:
                time_s = float(camera.reference_time(sightings.times_of(name)[0]))
                self._online.set_off(name, camera.world_from_camera, time_s - IN_STEP_S)
        sightings = self._delayed(sightings)
        return sightings, self._online.update(sightings) if calibrator.moving else []

    def _setting_off(self, sightings: Sightings) -> set[str]:
        if sightings.odometry is None:
            return set()
        names = set()
        for frame in np.flatnonzero(np.isfinite(sightings.odometry[:, 0])):
            name, odometry = sightings.cameras[sightings.frame_camera[frame]], sightings.odometry[frame]
            if (abs(odometry - self._parked.setdefault(name, odometry)) > SET_OFF).any():
                names.add(name)
        return names - self.calibrator.moving

    def _configure(self) -> None:
        rig, result, moving = self.calibrator.rig, self.calibrator.result, self.calibrator.moving
        if rig is self._configured[0] and result is self._configured[1]:
            return
        if result and result is not self._configured[1]:
            self._results, self._online.stature_m = self._results + 1, result.stature_m
        self._configured = rig, result
        cameras, priors = [camera for camera in rig.cameras if camera.name in moving], dict[str, Estimate]()
        has_frame = rig.placed or len(cameras) == len(rig.cameras)  # else the fixed ones will set it
        for camera in cameras if has_frame else ():
            given = (camera.lens, camera.mount)
            key = given if all(given) else (*given, (self._results - 1) // 3)  # a guess gets the time of three results
            if camera.name in self._priors and self._priors[camera.name][0] == key:
                priors[camera.name] = self._priors[camera.name][1]
            elif all(given):
                priors[camera.name] = known_prior(camera)
            elif options := result and result.priors.get(camera.name):
                priors[camera.name] = options[(self._results - 1) // 3 % len(options)]
            if camera.name in priors:
                self._priors[camera.name] = key, priors[camera.name]
        self._online.configure(rig.placed, cameras, priors)

    def _delayed(self, sightings: Sightings) -> Sightings:
        """A delay line: frames that are ahead on the map's clock wait for those of the slowest camera."""
        offsets_s = {camera.name: camera.time_offset_s for camera in self.calibrator.rig.cameras if camera.placed}
        least_s = min(offsets_s.values(), default=0.0)
        in_step = self._held is None and max(offsets_s.values(), default=0.0) < least_s + IN_STEP_S
        if in_step or not len(sightings.frame_time_s):
            return sightings
        now_s = sightings.frame_time_s.max() + least_s
        if self._held is not None:
            sightings = Sightings.concatenate([self._held, sightings])
        own_s = np.array([offsets_s.get(name, least_s) for name in sightings.cameras])[sightings.frame_camera]
        due = sightings.frame_time_s + own_s < now_s + IN_STEP_S
        self._held = None if due.all() else sightings.keep_frames(~due)
        return sightings.keep_frames(due)
