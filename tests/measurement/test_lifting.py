import numpy as np
import pytest

from birdsight.measurement.box_model import lift, make_view
from birdsight.measurement.tracklets import link_boxes
from birdsight.simulation import simulate


@pytest.mark.parametrize("preset", ["demo", "room", "junction", "phones"])
def test_boxes_lift_to_where_people_stand_within_their_covariance(preset):
    scene = simulate(preset, 1, duration_s=10, detector="modest")
    sightings, truth, camera = scene.sightings, scene.truth, scene.rig.cameras[0]
    places = dict(zip(zip(truth.time_s, truth.id, strict=True), truth.xy_m, strict=True))
    keys = list(zip(sightings.time_s, sightings.person_id, strict=True))
    rows = [row for row in np.flatnonzero((sightings.camera == 0) & (sightings.score > 0.7)) if keys[row] in places]
    view = make_view(camera.lens, camera.image_size, camera.world_from_camera)
    lifted = lift(view, np.zeros(len(rows), int), sightings.boxes[rows])
    error = lifted.mean[:, :2] - [places[keys[row]] for row in rows]
    chi2 = np.einsum("ni,nij,nj->n", error, np.linalg.inv(lifted.covariance[:, :2, :2]), error)
    assert len(rows) > 30
    assert 0.3 < np.median(chi2) < 4  # 1.39 for a perfect model


def test_tracklets_seldom_join_two_people():
    sightings = simulate("demo", 0, detector="modest").sightings
    sightings = sightings.keep_frames(sightings.frame_camera == 0)
    sightings = sightings.keep_boxes(sightings.score > 0.6)
    tracklet = link_boxes(sightings.frame_time_s, sightings.frame_starts, sightings.boxes, 1.0)
    order = np.argsort(tracklet, kind="stable")
    linked = np.diff(tracklet[order]) == 0
    assert linked.mean() > 0.85
    assert (np.diff(sightings.person_id[order])[linked] == 0).mean() > 0.95
