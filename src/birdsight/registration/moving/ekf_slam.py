"""The filter's steps for each frame, in order of time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Sim2, moved_pose
from birdsight.registration.fixed.estimate import UNKNOWNS
from birdsight.registration.graph import floor_pose
from birdsight.registration.moving.association import Frame
from birdsight.registration.moving.observations import Shot
from birdsight.registration.moving.relocalisation import GUESS_COVARIANCE, Finder, Journey, Ride, same_place, spread_of
from birdsight.registration.moving.state import Belief, Company, Rider, pose_of

ADRIFT_M, ADRIFT_RAD = 0.5, np.radians(3.5)  # when even the surest camera is this unsure, the fixed ones have let go
LONGEST_PAUSE_S = 3.0
LONGEST_DRIFT_S = 20.0  # beside fixed cameras that see people, whom a drifted map would contradict
FEWEST_TO_START = 2
DOUBT_S, DOUBTFUL_SHARE = 1.5, 0.5  # a camera that shares fewer of its people for about that long is looked for afresh


class Swarm:
    def __init__(
        self, riders: Mapping[int, Rider], fixed: Mapping[int, Rider], stature_m: float, look_size: int
    ) -> None:
        """Cameras are known by small numbers."""
        self.riders, self.has_fixed, self.stature_m = riders, bool(fixed), stature_m
        self.finders = {camera: Finder(rider, stature_m) for camera, rider in {**riders, **fixed}.items()}
        self.belief, self.company = Belief(len(riders)), Company(max(self.finders) + 1, look_size)
        self.rides: dict[int, Ride] = {}
        self.journeys: dict[int, list[Journey]] = {camera: [] for camera in riders}
        self.time_s = self.fixed_saw_s = -np.inf
        self.adrift_since_s: float | None = None
        self.drifts: list[tuple[float, float, Sim2]] = []  # from when to when, and what put the map right again
        self._last_s = dict.fromkeys(self.finders, -np.inf)

    def see(self, camera: int, shot: Shot, time_s: float, fixed_view: Array | None) -> None:
        self._advance(time_s)
        step_s, self._last_s[camera] = time_s - self._last_s[camera], time_s
        if step_s > LONGEST_PAUSE_S:
            self.finders[camera].trials.clear()
        if fixed_view is None:
            self._see_moving(camera, shot, step_s)
        elif self.adrift_since_s is None or self._retied(camera, shot, fixed_view):
            seen = shot.boxes, shot.trust, self.stature_m
            self._take(camera, shot, Frame(fixed_view, np.empty(0, int), np.empty((UNKNOWNS, 0)), *seen), step_s)
        self.fixed_saw_s = time_s if fixed_view is not None and len(shot.boxes) else self.fixed_saw_s

    def mount(self, camera: int, ride: Ride) -> Ride:
        """Takes a camera into the belief, at the state of a ride elsewhere."""
        slot = list(self.riders).index(camera)
        self.belief.set_camera(slot, *ride.state)
        self.rides[camera] = replace(ride, belief=self.belief, slot=slot)
        return self.rides[camera]

    def forget_past(self) -> None:
        """Keeps only what the next frames need, where nothing will be smoothed."""
        self.drifts.clear()
        for journeys in self.journeys.values():
            del journeys[:-1]
        for ride in (*self.rides.values(), *(each.ride for finder in self.finders.values() for each in finder.trials)):
            ride.journey.forget_past()

    def finish(self) -> None:
        for camera, ride in list(self.rides.items()):
            self._lose(camera, strayed=ride.journey.sharing < DOUBTFUL_SHARE and len(self.finders[camera].trials) > 0)

    def _advance(self, time_s: float) -> None:
        if time_s <= self.time_s:
            return
        self.company.prune(self.belief, self.time_s)
        self._hold_frame()
        astray = self.adrift_since_s is not None and self.fixed_saw_s > self.adrift_since_s + LONGEST_DRIFT_S
        for camera, ride in list(self.rides.items()):
            if astray or ride.lost or time_s > ride.time_s + LONGEST_PAUSE_S:
                self._lose(camera, strayed=ride.lost)
        if self.has_fixed and not self.rides and self.adrift_since_s is not None:
            self.drifts.append((self.adrift_since_s, self.time_s, Sim2()))
            self.adrift_since_s = None
            self.company.prune(self.belief, np.inf)
        self.belief.move_people(min(time_s - self.time_s, LONGEST_PAUSE_S))
        self.time_s = time_s

    def _hold_frame(self) -> None:
        """Where no fixed camera does, the moving one that shares the most people holds the frame."""
        lately = self.company.lately(self.time_s)
        shared = {
            camera: np.count_nonzero(lately[lately[:, camera]].sum(axis=1) > self.has_fixed) for camera in self.rides
        }
        spreads = [spread_of(ride.state[1]) for ride in self.rides.values()]
        let_go = all(metres > ADRIFT_M or radians > ADRIFT_RAD for metres, radians in spreads)
        if any(shared.values()) and (let_go or not self.has_fixed or self.adrift_since_s is not None):
            self.adrift_since_s = self.time_s if self.adrift_since_s is None else self.adrift_since_s
            self.belief.anchor(self.rides[max(shared, key=shared.__getitem__)].slot)
            for ride in self.rides.values():
                ride.journey.change_frame()

    def _see_moving(self, camera: int, shot: Shot, step_s: float) -> None:
        if ride := self.rides.get(camera):
            ride.advance(shot, self.time_s)
        if ride and ride.journey.sharing >= DOUBTFUL_SHARE:
            self.finders[camera].trials.clear()
        elif found := self._find(camera, shot) or self._found_map(camera, shot):
            if ride:
                self._lose(camera, strayed=not same_place(ride, found))
            ride = self.mount(camera, found)
        if ride and len(shot.boxes):
            shared = self._take(camera, shot, ride.frame(shot, self.stature_m), step_s)
            ride.journey.share(shared, len(shot.boxes), min(step_s / DOUBT_S, 1), DOUBTFUL_SHARE)
            if shared:
                ride.rider.adapt(*ride.state, step_s)

    def _take(self, camera: int, shot: Shot, frame: Frame, step_s: float) -> int:
        """Gives the number of its people whom another camera sees too."""
        belief, company = self.belief, self.company
        pairs = frame.pairs(belief, shot.nats(frame.ray, company.people, company.people["tracklet"][:, camera]))
        before = belief.mean[frame.columns]
        frame.correct(belief, pairs, step_s)
        company.saw(camera, pairs.person, shot, pairs.box, frame.ray, self.time_s)
        shared = np.count_nonzero(company.known_to_others(camera, self.time_s)[pairs.person])
        if len(new := pairs.strangers):
            mean, covariance, by_camera = (column[new] for column in frame.lifted)
            belief.add_people(
                mean + by_camera @ (belief.mean[frame.columns] - before), covariance, frame.columns, by_camera
            )
            company.add(camera, shot, new, frame.ray, self.time_s)
        company.merge_doubles(belief, camera, self.time_s)
        return int(shared)

    def _find(self, camera: int, shot: Shot) -> Ride | None:
        return self.finders[camera].offer(shot, self.time_s, self.company.onlookers(self.belief, camera, self.time_s))

    def _found_map(self, camera: int, shot: Shot) -> Ride | None:
        """With nothing else on the map, it starts under this camera, or goes on from where that last was."""
        if self.has_fixed or self.rides or len(shot.boxes) < FEWEST_TO_START:
            return None
        self.company.prune(self.belief, np.inf)
        rider, earlier = self.riders[camera], self.journeys[camera]
        pose = moved_pose(rider.start.pose, *(floor_pose(pose_of(earlier[-1].states[-1])) if earlier else Sim2()))
        ride = Ride(replace(rider), Belief(1), 0, self.time_s, Journey(found=False))
        ride.belief.set_camera(0, *rider.first_state(pose, np.zeros((3, 3))))
        return ride

    def _retied(self, camera: int, shot: Shot, view: Array) -> bool:
        """A fixed camera that is found on the drifting map puts that map right."""
        if (found := self._find(camera, shot)) is None:
            return False
        assert self.adrift_since_s is not None
        pose = np.column_stack([view["rotation"][0], view["position_m"][0]])
        change = floor_pose(pose) @ floor_pose(pose_of(found.state[0])).inverse
        self.drifts.append((self.adrift_since_s, self.time_s, change))
        self.adrift_since_s = None
        for other, ride in self.rides.items():
            self._end_journey(other)
            ride.journey = Journey(found=False)
        self.belief.move_frame(*change)
        self.belief.loosen_frame(GUESS_COVARIANCE / 4, complex(*pose[:2, 3]))
        return True

    def _end_journey(self, camera: int) -> None:
        self.rides[camera].note(1.0)
        self.journeys[camera].append(self.rides[camera].journey)

    def _lose(self, camera: int, strayed: bool) -> None:
        self.rides[camera].journey.strayed = strayed
        self._end_journey(camera)
        self.belief.set_camera(self.rides.pop(camera).slot, 0.0, 0.0)
        self.company.forget(camera)
