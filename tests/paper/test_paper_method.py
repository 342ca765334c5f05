from dataclasses import replace

import numpy as np
import pytest

import birdsight
from birdsight.core import Lens, Mount, Sim2
from birdsight.core.geometry import pose_from_angles
from birdsight.methods.graph_paper.consensus import consensus
from birdsight.methods.graph_paper.dataset import distinct_skeletons, labelled_samples, upright_joints
from birdsight.methods.graph_paper.model import PaperModel
from birdsight.methods.graph_paper.propagation import Poses, Thresholds, fuse_instant, register, similarities
from birdsight.methods.graph_paper.validation import Prediction, evaluate, sweep_thresholds
from birdsight.simulation import simulate
from birdsight.tracking.output import link_nearest


@pytest.fixture(scope="module")
def scene():
    return simulate("csrd-o", 2, duration_s=60)


@pytest.fixture(scope="module")
def exact(scene):
    """As if both networks were perfect."""
    found = labelled_samples(scene.sightings, scene.rig, scene.truth)
    return [Prediction(e, Poses(e.true.camera, *e.on_own_floors()), np.eye(e.present)[e.person]) for e in found]


def test_similarity_spans_what_unit_features_allow():
    features = np.array([(1, 0), (-1, 0), (0.34, (1 - 0.34**2) ** 0.5)])
    assert similarities(features)[0] == pytest.approx([0.5, 0.119, 0.24], abs=1e-3)


def test_perfect_networks_give_the_truth_and_chains_place_more_than_the_root_alone(exact):
    found = {order: evaluate(exact, Thresholds(), order) for order in ("breadth-first", "depth-first", "straight")}
    for each in found.values():
        assert each.cameras[:, :2].max() < 1e-3
        assert each.people.max() < 1e-3
        assert (each.pairing, each.doubled) == (1, 0)
    assert found["straight"].placed < found["breadth-first"].placed == found["depth-first"].placed
    assert found["breadth-first"].cameras[:, 2].mean() < found["depth-first"].cameras[:, 2].mean()


def test_only_the_most_similar_pair_joins_two_cameras_and_any_may_be_the_root():
    own = Poses(np.array([0, 0, 1, 1, 2]), np.array([1, 1, 1j, 1j, 1]), np.array([5j, 2 + 5j, 3j, 9j, 4j]))
    similarity = np.full((5, 5), 0.2)
    similarity[0, 2], similarity[1, 3] = 0.3, 0.4
    found = register(own, np.maximum(similarity, similarity.T), Thresholds())
    assert found.root_from[1] == pytest.approx((-1j, -7 + 5j))
    assert found.placed.tolist() == [True] * 4 + [False]
    assert register(own, np.maximum(similarity, similarity.T), Thresholds(), root=1).root_from[0] == pytest.approx(
        (1j, 5 + 7j)
    )


@pytest.mark.parametrize(
    ("change", "merged"),
    [({}, True), ({"similarity": 0.45}, False), ({"distance_m": 0.4}, False), ({"angle_deg": 15}, False)],
)
def test_each_threshold_can_keep_two_apart_and_the_nearer_of_one_camera_wins(change, merged):
    # The first two join the cameras. The third and fourth compete for the last, across the wrap at 180°.
    direction = np.exp(1j * np.radians([0, 0, 170, 170, -170]))
    own = Poses(np.array([0, 1, 0, 0, 1]), direction, np.array([0, 0, 6, 5.5, 5 + 0j]))
    features = np.array([(1, 0, 0), (1, 0, 0), (0, 1, 0), (0, 1, 0), (0, 0.96, 0.28)])
    seen = fuse_instant(own, features, Thresholds(**change))
    assert (seen.person[3] == seen.person[4]) == merged
    assert seen.person[2] != seen.person[4]
    if merged:
        assert (seen.direction[seen.person[4]], seen.place_m[seen.person[4]]) == pytest.approx((-1, 5.25))


def test_the_sweep_finds_a_similarity_between_strangers_and_the_same_person(exact):
    strangers_alike = [replace(t, features=np.insert(t.features, 0, 2, axis=1) / 5**0.5) for t in exact[:4]]
    swept = sweep_thresholds(strangers_alike)
    assert (0.347 < swept.similarity < 0.5, swept.margin) == (True, None)


def test_the_sweep_takes_a_consensus_where_headings_are_too_poor_for_one_pair(exact):
    rng = np.random.default_rng(0)
    turned = [t.own.direction * np.exp(0.4j * rng.normal(size=len(t.features))) for t in exact[:4]]
    poor = [replace(t, own=replace(t.own, direction=each)) for t, each in zip(exact, turned, strict=False)]
    swept = sweep_thresholds(poor)
    found, published = (evaluate(poor, each) for each in (swept, replace(swept, margin=None)))
    assert found.placed > 0.5
    assert found.cameras[:, 0].mean() < 1 < 3 < published.cameras[:, 0].mean()


@pytest.mark.parametrize("seed", range(10))
def test_a_consensus_outvotes_the_most_similar_pair_and_one_person_makes_no_edge(seed):
    rng = np.random.default_rng(seed)
    true = Sim2(np.exp(1j * rng.uniform(-3, 3)), complex(*rng.normal(0, 3, 2)))
    ours = Sim2(np.exp(1j * rng.uniform(-3, 3, 6)), rng.uniform(-4, 4, (6, 2)) @ (1, 1j) + 6j)
    theirs = true.inverse @ ours
    theirs = Sim2(theirs.turn * np.exp(0.3j * rng.normal(size=6)), theirs.shift_m)
    surplus = rng.uniform(-0.1, 0.05, (6, 6)) + 0.1 * np.eye(6)
    surplus[0, 1] = 0.2
    margin, found = consensus(ours, theirs, surplus)
    assert margin > 0.5
    assert abs(found.turn - true.turn) < 0.08
    assert abs(found(theirs.shift_m) - ours.shift_m).mean() < 0.2
    assert consensus(theirs, ours, surplus.T) == (pytest.approx(margin), pytest.approx(found.inverse))
    assert consensus(Sim2(ours.turn[:1], ours.shift_m[:1]), theirs, np.full((1, 6), 0.2))[0] < 1e-6


def test_without_pictures_the_layout_pairs_people_or_leaves_the_camera_out(exact):
    found = evaluate([replace(prediction, features=None) for prediction in exact], Thresholds())
    assert found.placed > 0.3
    assert np.mean(found.cameras[:, 0] < 0.01) > 0.9
    alone = Poses(np.array([0, 1]), np.ones(2, complex), np.array([4j, 6j]))
    assert fuse_instant(alone, None, Thresholds()).registration.edges == []


def test_the_shipped_loconet_places_and_turns_people_that_it_never_saw(exact):
    model = PaperModel.load()
    direction, place_m = model.locate(np.concatenate([prediction.sample.joints for prediction in exact]))
    assert abs(np.angle(direction / np.concatenate([t.own.direction for t in exact]), deg=True)).mean() < 5
    assert abs(place_m / np.concatenate([t.own.place_m for t in exact]) - 1).mean() < 0.07


def test_a_lens_and_a_tilt_are_undone():
    lens, points_m = Lens("fisheye", 400, 405, 630, 370, (-0.02, 0.001, 0, 0)), np.array([(1, 4, 0.5), (-2, 5, 1.5)])
    pose = pose_from_angles((0, 0, 2.5), 90, 25, -8)
    joints = np.column_stack([lens.project((points_m - pose[:3, 3]) @ pose[:3, :3]), [1, 0.1]])
    upright = upright_joints(joints[None], lens, Mount(2.5, 25, -8))[0]
    assert upright[0] == pytest.approx((2.5, 5), abs=1e-3)
    assert np.isnan(upright[1]).all()


def test_second_boxes_and_false_ones_are_left_out(scene):
    seen = replace(scene.sightings, score=np.ones(len(scene.sightings)))
    kept = seen.keep_boxes(distinct_skeletons(seen))
    assert len(set(zip(seen.frame, seen.person_id, strict=True))) < len(seen)
    assert len(set(zip(kept.frame, kept.person_id, strict=True))) == len(kept) > 0.6 * len(seen)
    assert kept.person_id.min() >= 0


def test_cameras_without_usable_joints_or_off_the_clock_are_not_placed(scene):
    seen = scene.sightings.between(0, 20)
    blank = replace(seen, joints=np.full_like(seen.joints, (np.nan, np.nan, 0)))
    late = replace(seen, frame_time_s=seen.frame_time_s + 0.5 * (seen.frame_camera > 0))
    for sightings in (blank, late):
        result = birdsight.run(sightings, method="paper")
        assert [camera.name for camera in result.rig.placed] == ["ugv1"]
        assert len(result.rig.move_times_s) == 5
        assert bool(len(result.tracks)) == (sightings is late)
    assert result.rig["ugv1"].world_from_camera[2, 3] == pytest.approx(0.9, abs=0.25)


def test_cameras_that_are_half_a_default_step_apart_share_an_instant(scene):
    seen = scene.sightings.between(0, 20)
    late = replace(seen, frame_time_s=seen.frame_time_s + 0.125 * (seen.frame_camera > 0))
    on_time, out_of_step = (labelled_samples(each, scene.rig, scene.truth) for each in (seen, late))
    assert [len(each.person) for each in out_of_step] == [len(each.person) for each in on_time]


def test_ids_follow_near_people_and_leave_their_places_alone():
    places_m = [(0.0, [0, 5]), (0.25, [5.3, 20, 0.2j]), (0.5, []), (9.0, [20])]
    tracks = link_nearest((time_s, np.full(len(m), 1j), np.array(m, complex)) for time_s, m in places_m)
    assert tracks.id.tolist() == [1, 2, 1, 2, 3, 4]
    assert tracks.xy_m[2:5].tolist() == [[0, 0.2], [5.3, 0], [20, 0]]
    assert set(tracks.heading_deg) == {90}
