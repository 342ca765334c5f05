"""What a set of boxes allows, if the truth says which are whose. For tracking_accuracy.py."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import Tracks
from birdsight.measurement.box_model import lift, make_view

FARTHEST = 3.5  # standard deviations between a box's person and a label
LABEL_NOISE_M = 0.15


def with_the_truths_help(sightings, rig, truth):
    """Tracks that put each labelled person where their own boxes say, and an (N,) mask of those boxes."""
    cameras = [rig[name] for name in sightings.cameras]
    views = [make_view(camera.lens, camera.image_size, camera.world_from_camera) for camera in cameras]
    lifted = lift(np.concatenate(views, dtype=views[0].dtype), sightings.camera, sightings.boxes)
    places, information = lifted.mean[:, :2], np.linalg.inv(lifted.covariance[:, :2, :2] + LABEL_NOISE_M**2 * np.eye(2))

    label, starts = np.full(len(sightings), -1), sightings.frame_starts
    for frame, time_s in enumerate(sightings.frame_time_s):
        own, present = np.arange(starts[frame], starts[frame + 1]), np.flatnonzero(np.abs(truth.time_s - time_s) < 0.05)
        error = places[own, None] - truth.xy_m[present]
        distance2 = np.einsum("bli,bij,blj->bl", error, information[own], error)
        boxes, labels = linear_sum_assignment(np.minimum(distance2, FARTHEST**2))
        near = distance2[boxes, labels] < FARTHEST**2
        label[own[boxes[near]]] = present[labels[near]]

    used, total, pull = label >= 0, np.zeros((len(truth), 2, 2)), np.zeros((len(truth), 2, 1))
    np.add.at(total, label[used], information[used])
    np.add.at(pull, label[used], information[used] @ places[used, :, None])
    seen = np.unique(label[used])
    xy_m, blank = np.linalg.solve(total[seen], pull[seen])[..., 0], np.zeros(len(seen))
    return Tracks(truth.time_s[seen], truth.id[seen], xy_m, blank, blank), used
