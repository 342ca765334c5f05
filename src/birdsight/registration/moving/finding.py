"""Finds a lost camera again. One instant can mislead, so a place must go on fitting while the people walk on."""

from dataclasses import dataclass, field

import numpy as np

from birdsight.association.views import VIEW
from birdsight.core import Array
from birdsight.registration.graph import IDENTITY, Transform
from birdsight.registration.instant.layout import Fitter
from birdsight.registration.instant.search import Guess, pair_guesses
from birdsight.registration.instant.spots import SPOT, Spots, looks_alike

TRY_EVERY_S, FORGOTTEN_S = 0.3, 1.5
FASTEST_M_S, FASTEST_RAD_S = 1.5, 0.5
NEAR_M, NEAR_RAD = 0.8, 0.12  # the errors of one instant's place
FRESH_M, LEAST_FRESH = 0.3, 0.2  # people who have walked this far are new evidence, and those who stand a little
KEPT, FORETOLD = 0.85, 6.0  # the share of a place's evidence that lasts to the next try, and nats for needing no search
ENOUGH, MARGIN = 22.0, 10.0
MOST_GUESSES = 8


@dataclass(eq=False)
class Finder:
    guesses: list[Guess] = field(default_factory=list)
    time_s: float = -np.inf

    def due(self, time_s: float) -> bool:
        return time_s >= self.time_s + TRY_EVERY_S

    def offer(self, time_s: float, both: Spots, speed_m_s: float) -> Transform | None:
        """`both` has the map as its first camera, and `speed_m_s` is that of the people there."""
        step_s, self.time_s = time_s - self.time_s, time_s
        fitter, fresh = Fitter(both), np.clip(speed_m_s * step_s / FRESH_M, LEAST_FRESH, 1)
        searched = pair_guesses(both, fitter)[0, 1]
        found = [(min(nats, ENOUGH - 1), pose) for nats, pose in searched]
        for old, pose in self.guesses if step_s < FORGOTTEN_S else ():
            layout = fitter.fitted((0, 1), np.array([IDENTITY, pose]).T.copy())
            onward = tuple(layout.poses[:, 1].tolist())
            for nats, new in [(layout.nats, onward), *searched]:
                if _near(pose, new, NEAR_M + FASTEST_M_S * step_s, NEAR_RAD + FASTEST_RAD_S * step_s):
                    found.append((KEPT * old + fresh * (nats + FORETOLD), new))
        self.guesses = []
        for nats, pose in sorted(found, key=lambda guess: -guess[0]):
            if len(self.guesses) < MOST_GUESSES and not any(
                _near(pose, other, NEAR_M, NEAR_RAD) for _, other in self.guesses
            ):
                self.guesses.append((nats, pose))
        best, pose = self.guesses[0]
        elsewhere = [nats for nats, other in self.guesses if not _near(pose, other, 3 * NEAR_M, 3 * NEAR_RAD)]
        return pose if best >= max([ENOUGH, *(nats + MARGIN for nats in elsewhere)]) else None


def beside_map(own: Spots, mean: Array, covariance: Array, appearance: Array | None) -> Spots:
    """The map's people as the spots of a first camera. `appearance` is theirs, and then that of the camera's spots."""
    people = np.zeros(len(mean), SPOT)
    people["mean"], people["covariance"] = mean, covariance
    camera = np.repeat([0, 1], [len(people), len(own.spots)])
    looks = np.zeros((len(camera),) * 2) if appearance is None else looks_alike(appearance, camera)
    views = np.concatenate([np.zeros(1, VIEW), own.views], dtype=VIEW)
    return Spots(views, camera, np.concatenate([people, own.spots], dtype=SPOT), looks, own.stature_m, camera)


def _near(first: Transform, second: Transform, metres: float, radians: float) -> bool:
    return bool(abs(first[0] - second[0]) < radians and abs(first[1] - second[1]) < metres)
