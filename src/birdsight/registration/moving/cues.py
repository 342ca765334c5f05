"""The boxes that the filter uses, and what tells their people apart besides where they stand."""

from dataclasses import dataclass

import numpy as np

from birdsight.association.tracklets import link_boxes
from birdsight.core import Array, Sightings
from birdsight.registration.facing import facing, sure_joints
from birdsight.registration.instant.skeletons import has_skeleton
from birdsight.registration.instant.spots import find_overlaps
from birdsight.registration.trails import confident, unit_looks

JOINTS_TRUST, HIDDEN_FEET_TRUST = 2.0, 0.2  # as factors of one over the standard deviation
LONGEST_GAP_S = 0.7  # of a tracklet
CONTINUED = 1.5  # nats for going on with a tracklet, and against leaving one
LOOKS_WEIGHT, STRANGERS_LOOKS = 4.0, 0.7  # nats for each unit of cosine, and what strangers get by chance
FACING_SURENESS, STRANGERS_FACING = 2.0, 0.6


@dataclass(frozen=True, eq=False)
class Cues:
    sightings: Sightings
    trust: Array  # (N, 2) in a box, and in its lower edge if that is higher than expected
    tracklet: Array  # (N,)
    looks: Array  # (N, D) unit length; D may be 0
    facing: Array  # (N,) x + iy, where 1 is straight away from the camera

    @classmethod
    def of(cls, sightings: Sightings) -> "Cues":
        sightings = sightings.keep_boxes(confident(sightings.score))
        double, covered = np.zeros((2, len(sightings)), bool)
        find_overlaps(sightings.frame_starts, np.ascontiguousarray(sightings.boxes, float), double, covered)
        sightings = sightings.keep_boxes(~double)
        tracklets, looks, starts = [], [], sightings.frame_starts
        bounds = np.searchsorted(sightings.frame_camera, np.arange(len(sightings.cameras) + 1))
        for name, first, end in zip(sightings.cameras, bounds[:-1], bounds[1:], strict=True):
            rows, own_starts = slice(starts[first], starts[end]), starts[first : end + 1] - starts[first]
            tracklets.append(link_boxes(sightings.times_of(name), own_starts, sightings.boxes[rows], LONGEST_GAP_S))
            looks.append(
                np.empty((own_starts[-1], 0))
                if sightings.appearance is None
                else unit_looks(sightings.appearance[rows])
            )
        joints = None if sightings.joints is None else sure_joints(sightings.joints)
        turned = facing(joints, sightings.boxes, np.ones(len(sightings)))
        drawn = np.zeros(len(sightings), bool) if joints is None else has_skeleton(joints)
        trust = np.where(drawn[:, None], (JOINTS_TRUST, 1), np.where(covered[~double, None], (1, HIDDEN_FEET_TRUST), 1))
        return cls(sightings, trust, np.concatenate(tracklets), np.concatenate(looks), turned)

    def nats(
        self, rows: Array, ray: Array, tracklets: Array, last_rows: Array, last_rays: Array, continuing: bool = True
    ) -> Array:
        """(N, M) for boxes being people, who were last seen in `last_rows`, and by this camera on `tracklets`.

        Going on with a tracklet is no evidence for a camera's place, so it counts only if `continuing`.
        """
        continued = self.tracklet[rows, None] == tracklets
        nats = CONTINUED * np.where(
            continued, continuing, -1.0 * (continued.any(axis=1)[:, None] | continued.any(axis=0))
        )
        ours, theirs = self.looks[rows], self.looks[last_rows]
        nats += LOOKS_WEIGHT * ours @ theirs.T - STRANGERS_LOOKS * np.outer(ours.any(axis=1), theirs.any(axis=1))
        turn = np.outer(self.facing[rows] * ray, (self.facing[last_rows] * last_rays).conj())
        total: Array = nats + FACING_SURENESS * turn.real - STRANGERS_FACING * abs(turn)
        return total
