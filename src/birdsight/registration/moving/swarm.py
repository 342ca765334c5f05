"""The filter's steps for each frame, in order of time."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag

from birdsight.core import Array, Sightings
from birdsight.core.poses import moved_pose
from birdsight.registration.estimate import UNKNOWNS
from birdsight.registration.graph import IDENTITY, Transform, compose, invert
from birdsight.registration.instant.spots import MOST_SPOTS, Spots
from birdsight.registration.moving import rider
from birdsight.registration.moving.belief import VELOCITY, Belief
from birdsight.registration.moving.company import Company
from birdsight.registration.moving.finding import Finder, beside_map
from birdsight.registration.moving.journey import SHORTEST_S, Journey, spread_of
from birdsight.registration.moving.own_motion import own_motion
from birdsight.registration.moving.rider import HEADING, PITCH, SEEN, SIZE, Rider
from birdsight.registration.moving.sighting import Frame, associate
from birdsight.registration.paths import floor_pose, on_own_floor

FOUND_COVARIANCE = np.diag([0.3, 0.3, 0.04]) ** 2  # x, y and heading
LOST_M, LOST_RAD = 1.2, np.radians(10)  # standard deviations
ADRIFT_M, ADRIFT_RAD = 0.5, np.radians(3.5)  # when even the surest camera is this unsure, the fixed ones have let go
LONGEST_PAUSE_S = 3.0
LONGEST_DRIFT_S = 20.0  # beside fixed cameras that see people, whom a drifted map would contradict
INDEPENDENT_S = 0.4  # boxes of one person that are closer in time err alike
BOX_TAIL, MOTION_TAIL = 3.0, 4.0
FEWEST_TO_START = 2


class Swarm:
    def __init__(self, sightings: Sightings, hidden_feet: Array, riders: Mapping[int, Rider], stature_m: float) -> None:
        """Cameras are known by their index in the sightings."""
        self.sightings, self.hidden_feet, self.riders, self.stature_m = sightings, hidden_feet, riders, stature_m
        self.slots = {camera: slot for slot, camera in enumerate(riders)}
        self.belief, self.company = Belief(len(riders)), Company(len(sightings.cameras))
        self.finders = [Finder() for _ in sightings.cameras]
        self.under_way: dict[int, Journey] = {}
        self.journeys: dict[int, list[Journey]] = {camera: [] for camera in riders}
        self.time_s = self.fixed_saw_s = -np.inf
        self.adrift_since_s: float | None = None
        self.drifts: list[tuple[float, float, Transform]] = []  # from when to when, and what put the map right again
        self._starts, self._last_s = sightings.frame_starts, np.full(len(sightings.cameras), -np.inf)

    def see(self, frame: int, time_s: float, fixed_view: Array | None, has_fixed: bool) -> None:
        camera, rows = int(self.sightings.frame_camera[frame]), np.arange(*self._starts[frame : frame + 2])
        step_s, self._last_s[camera] = time_s - self._last_s[camera], time_s
        self._advance(time_s, has_fixed)
        if fixed_view is not None:
            self.fixed_saw_s = time_s if len(rows) else self.fixed_saw_s
            if self.adrift_since_s is None or self._retied(camera, rows, fixed_view):
                self._update(camera, rows, fixed_view, np.zeros(2), step_s)
        elif camera in self.under_way:
            self._ride(camera, frame, rows, step_s)
        elif self._found(camera, rows, has_fixed):
            self.riders[camera].time_s = time_s
            self._update(camera, rows, None, np.diag(FOUND_COVARIANCE)[2:].repeat(2) * (1, 1e-6), step_s)

    def finish(self) -> None:
        for camera in list(self.under_way):
            self._lose(camera)

    def _advance(self, time_s: float, has_fixed: bool) -> None:
        if time_s <= self.time_s:
            return
        self.company.prune(self.belief, self.time_s)
        spreads = {camera: spread_of(self.belief.camera(self.slots[camera])[1]) for camera in self.under_way}
        seeing = self.company.seeing(self.time_s)
        tied = [
            camera for camera in spreads if seeing[camera, list(spreads)].sum() > has_fixed * seeing[camera, camera]
        ]
        unsure = all(metres > ADRIFT_M or radians > ADRIFT_RAD for metres, radians in spreads.values())
        if tied and (unsure or not has_fixed or self.adrift_since_s is not None):
            self.adrift_since_s = self.time_s if self.adrift_since_s is None else self.adrift_since_s
            self.belief.anchor(self.slots[max(tied, key=lambda camera: seeing[camera].sum())])
        astray = self.adrift_since_s is not None and self.fixed_saw_s > self.adrift_since_s + LONGEST_DRIFT_S
        for camera in spreads:
            metres, radians = spread_of(self.belief.camera(self.slots[camera])[1])
            if astray or metres > LOST_M or radians > LOST_RAD or time_s > self._last_s[camera] + LONGEST_PAUSE_S:
                self._lose(camera)
        if has_fixed and not self.under_way and self.adrift_since_s is not None:
            self.drifts.append((self.adrift_since_s, self.time_s, IDENTITY))
            self.adrift_since_s = None
            self.company.prune(self.belief, np.inf)
        self.belief.move_people(min(time_s - self.time_s, LONGEST_PAUSE_S))
        self.time_s = time_s

    def _ride(self, camera: int, frame: int, rows: Array, step_s: float) -> None:
        own, slot = self.riders[camera], self.slots[camera]
        if step_s > LONGEST_PAUSE_S:
            return self._lose(camera)
        state, covariance = self.belief.camera(slot)
        before, (transition, noise) = own.view(state), own.motion(step_s)
        self.under_way[camera].note(own.time_s, state, covariance, transition, noise)
        self.belief.move_camera(slot, transition, noise)
        own.time_s, turn_variance = self.time_s, np.diag(noise)[[HEADING, PITCH]]
        for slopes, errors in own_motion(self.sightings, frame, state, before, step_s):
            self.belief.update(slot * SIZE + np.arange(SIZE), slopes, errors, MOTION_TAIL)
            turning = np.diag(self.belief.camera(slot)[1])[[rider.TURNING, rider.TURNING + 1]]
            turn_variance = np.minimum(turn_variance, turning * step_s**2 + 1e-9)
        if self._update(camera, rows, None, turn_variance, step_s):
            own.adapt(*self.belief.camera(slot), step_s)
            self.under_way[camera].shared_s += step_s

    def _update(self, camera: int, rows: Array, fixed_view: Array | None, turn_variance: Array, step_s: float) -> bool:
        """True if it sees somebody whom another camera sees too."""
        if not len(rows):
            return False
        belief, frame = self.belief, self._frame(camera, rows, fixed_view)
        boxes, people, _, turn = associate(frame, belief, turn_variance)
        if len(boxes):
            if fixed_view is None:
                self._swerve(camera, np.maximum(turn**2 - 2 * turn_variance, 0), step_s)
            by_person, by_camera, errors = frame.rows(boxes, belief.people[people, :3])
            slopes = np.hstack([by_camera.reshape(errors.size, -1), block_diag(*by_person)])
            trust = np.sqrt(min(step_s / INDEPENDENT_S, 1))
            columns = np.concatenate([frame.columns, belief.person_rows[people, :3].ravel()])
            belief.update(columns, trust * slopes, trust * errors.ravel(), BOX_TAIL * trust**2)
        shared = self.company.saw(camera, people, rows[boxes], self.time_s)
        if len(strangers := np.delete(rows, boxes)):
            frame = self._frame(camera, strangers, fixed_view)
            plausible, mean, covariance, by_camera = frame.lifted()
            belief.add_people(mean, covariance, frame.columns, by_camera)
            self.company.add(camera, strangers[plausible], self.time_s)
        return shared

    def _swerve(self, camera: int, variance: Array, step_s: float) -> None:
        """Makes room for a turn that is sharper than the camera's usual ones."""
        pushes = np.zeros((SIZE, 2))
        pushes[[HEADING, PITCH], [0, 1]], pushes[[rider.TURNING, rider.TURNING + 1], [0, 1]] = 1, 1 / step_s
        self.belief.camera(self.slots[camera])[1][:] += pushes * variance @ pushes.T

    def _frame(self, camera: int, rows: Array, fixed_view: Array | None) -> Frame:
        seen = self.sightings.boxes[rows], self.hidden_feet[rows], self.stature_m
        if fixed_view is not None:
            return Frame(fixed_view, np.empty(0, int), np.empty((UNKNOWNS, 0)), *seen)
        state, columns = self.belief.camera(self.slots[camera])[0], self.slots[camera] * SIZE + np.arange(SEEN.stop)
        return Frame(self.riders[camera].view(state), columns, rider.from_unknowns(state), *seen)

    def _found(self, camera: int, rows: Array, has_fixed: bool) -> bool:
        own, earlier = self.riders[camera], self.journeys[camera]
        founding = not has_fixed and not self.under_way and len(rows) >= FEWEST_TO_START
        if founding:  # nothing else is on the map, so it goes on from where this camera last was
            self.company.prune(self.belief, np.inf)
        last = floor_pose(rider.pose_of(earlier[-1].states[-1])) if earlier else IDENTITY
        if (place := last if founding else self._search(camera, rows, own.start.view)) is None:
            return False
        state = own.first_state(moved_pose(own.start.pose, *place), FOUND_COVARIANCE * (not founding))
        self.belief.set_camera(self.slots[camera], *state)
        self.under_way[camera] = Journey(shared_s=SHORTEST_S * founding)
        return True

    def _retied(self, camera: int, rows: Array, view: Array) -> bool:
        """A fixed camera that is found on the drifting map puts that map right."""
        pose, own_view = np.eye(4), view.copy()
        pose[:3, :3], pose[:3, 3] = view["rotation"][0], view["position_m"][0]
        own_view["rotation"], own_view["position_m"] = on_own_floor(pose)[:3, :3], on_own_floor(pose)[:3, 3]
        if (place := self._search(camera, rows, own_view)) is None:
            return False
        assert self.adrift_since_s is not None
        self.drifts.append((self.adrift_since_s, self.time_s, compose(floor_pose(pose), invert(place))))
        self.adrift_since_s, going_on = None, list(self.under_way)
        for other in going_on:
            self._end_journey(other)
            self.under_way[other] = Journey(shared_s=self.journeys[other][-1].shared_s)
        self.belief.move_frame(*self.drifts[-1][2])
        self.belief.loosen_frame(FOUND_COVARIANCE, complex(*pose[:2, 3]))
        return True

    def _search(self, camera: int, rows: Array, own_view: Array) -> Transform | None:
        if len(rows) < 2 or not self.finders[camera].due(self.time_s):
            return None
        seen, known = self.sightings, np.flatnonzero(self.company.known_to_others(camera, self.time_s))
        own = Spots.of(own_view, 0 * rows, seen.boxes[rows], None if seen.joints is None else seen.joints[rows])
        places = self.belief.person_rows[known, :3]
        covariance = self.belief.covariance[places[:, :, None], places[:, None]]
        best = np.argsort(covariance[:, 0, 0] + covariance[:, 1, 1])[: 2 * MOST_SPOTS]
        if min(len(best), len(own.row)) < 2:
            return None
        looked = np.concatenate([self.company.last_row[known[best]], rows[own.row]])
        appearance = None if seen.appearance is None else seen.appearance[looked]
        both = beside_map(own, self.belief.mean[places[best]], covariance[best], appearance)
        speed_m_s = np.linalg.norm(self.belief.people[known, VELOCITY], axis=1).mean()
        return self.finders[camera].offer(self.time_s, both, float(speed_m_s))

    def _end_journey(self, camera: int) -> None:
        own, journey = self.riders[camera], self.under_way.pop(camera)
        journey.note(own.time_s, *self.belief.camera(self.slots[camera]), *own.motion(1.0))
        self.journeys[camera].append(journey)

    def _lose(self, camera: int) -> None:
        self._end_journey(camera)
        self.belief.set_camera(self.slots[camera], 0.0, 0.0)
        self.company.forget(camera)
