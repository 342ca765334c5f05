"""SCFusion's equations, and what is built round them, with no training."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from birdsight import io
from birdsight.core import Camera, InputError, Lens, Sightings, common_instants
from birdsight.core.geometry import pose_from_angles
from birdsight.mapper import Driver
from birdsight.methods.scfusion.dataset import Sample, copy_paste
from birdsight.methods.scfusion.labels import (
    ANNOTATIONS,
    Labels,
    diverse_subset,
    read_annotations,
    read_labelled,
    weighted_by_detections,
)
from birdsight.methods.scfusion.loss import Targets, focal_loss, heads_loss
from birdsight.methods.scfusion.mapper import instants
from birdsight.methods.scfusion.model import CENTRE, OFFSET, OUTPUTS, Design, Grid
from birdsight.methods.scfusion.network import Projector
from birdsight.methods.scfusion.peaks import PEAK, boxes_in_view, find_peaks, peak_points
from birdsight.methods.scfusion.projection import Projection
from birdsight.settings import InputSettings

LENS = Lens("pinhole", 300, 300, 192, 160, (-0.2, 0.03, 0, 0, 0))
CAMERA = Camera("a", (384, 320), LENS, pose_from_angles((0, -2, 3), 90, 30, 0))
GRID = Grid.over((-4, 0, 4, 9), 0.15)
FLOOR_ONLY = Design(heights_m=(0.0,), rays=1)


def labels(xy_m, time_s=0.0, ids=None, weight=None):
    xy_m = np.array(xy_m, float).reshape(-1, 2)
    ids, weight = np.array(ids or [-1] * len(xy_m)), np.array(weight or [1.0] * len(xy_m))
    return Labels(time_s, xy_m, ids, np.full(len(xy_m), np.nan), weight)


def test_each_pixel_lands_in_the_one_cell_that_its_distorted_ray_meets():
    table = Projection.of(CAMERA, GRID, FLOOR_ONLY).table
    cell, pixel = table.nonzero()
    assert len(set(pixel)) == len(pixel) > 500
    met_m = CAMERA.lift((np.column_stack([pixel % 48, pixel // 48]) + 0.5) * 8)
    assert np.abs(met_m - GRID.places(np.column_stack([cell % GRID.columns, cell // GRID.columns]))).max() <= 0.0751
    assert np.allclose(table.sum(axis=1)[cell], 1)


def test_far_cells_are_sparse_and_weigh_less_where_the_baseline_fills_them():
    sparse = Projection.of(CAMERA, GRID, FLOOR_ONLY)
    dense = Projection.of(CAMERA, GRID, replace(FLOOR_ONLY, sparse=False, weighted=False))
    near, far = np.s_[4:8, 22:32], np.s_[45:58, 22:32]
    assert sparse.confidence[near].mean() > 0.9 > 0.4 > sparse.confidence[far].mean()
    assert (dense.confidence[far] == 1).all()
    across = dense.table @ np.tile((np.arange(48) + 0.5) * 8, 40)
    seen_at = CAMERA.project(np.append(GRID.places(np.array([30, 50])), 0))
    assert across[50 * GRID.columns + 30] == pytest.approx(seen_at[0], abs=0.01)


def test_the_projector_and_its_gradient_are_the_table_and_its_transpose():
    projection, rng = Projection.of(CAMERA, GRID, Design()), np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(40, 48, 4, 3)), dtype=torch.float32, requires_grad=True)
    cells = Projector(projection, "cpu")(features)
    assert np.allclose(cells.detach().reshape(-1, 3), projection.table @ features.detach().reshape(-1, 3), atol=1e-5)
    cells.backward(cells.detach())
    assert np.allclose(features.grad.reshape(-1, 3), projection.table.T @ cells.detach().reshape(-1, 3), atol=1e-5)


def test_the_focal_loss_leaves_out_invalid_and_doubtful_cells():
    targets = Targets.of(labels([(0, 4), (2, 6)], weight=[1.0, 0.0]), None, GRID, "cpu")
    outputs, valid = torch.zeros(OUTPUTS, GRID.rows, GRID.columns), torch.zeros(GRID.rows, GRID.columns)

    def loss_at(xy_m):
        column, row = np.rint(GRID.cells(np.array(xy_m))).astype(int)
        valid.zero_()[row, column] = 1
        return focal_loss(outputs, targets, valid).item() / (0.25 * np.log(2))

    assert [loss_at(place) for place in ((0, 4), (-3, 1), (2.1, 6))] == pytest.approx([1, 1, 0])
    assert loss_at((0.15, 4)) == pytest.approx((1 - np.exp(-0.5 * (0.15 / 0.2) ** 2)) ** 4, rel=1e-3)


def test_motion_is_learnt_only_where_both_instants_have_the_id():
    def loss(now, then):
        targets = Targets.of(labels([(0, 4)], ids=[now]), labels([(0.3, 4)], ids=[then]), GRID, "cpu")
        return heads_loss(torch.zeros(OUTPUTS, GRID.rows, GRID.columns), targets, GRID.cell_m).item()

    assert loss(-1, -1) == loss(1, 2) == pytest.approx(loss(1, 1) - 2 * 0.3)


def test_peaks_give_back_the_labels():
    places_m = np.array([(0.04, 4.02), (-3.9, 0.1), (0.6, 4.1)])
    targets, outputs = Targets.of(labels(places_m), None, GRID, "cpu"), np.zeros((OUTPUTS, GRID.rows, GRID.columns))
    outputs[CENTRE] = 8 * targets.found.numpy() - 4
    outputs[OFFSET, targets.cells[:, 1], targets.cells[:, 0]] = targets.offset.T
    assert np.allclose(np.sort(find_peaks(outputs, GRID, 0.5)["xy_m"], axis=0), np.sort(places_m, axis=0), atol=0.01)


def test_motion_reaches_the_tracker():
    def first_speed(motion_m):
        driver = Driver()
        for step in range(2):
            peaks = np.array([((0.4 * step, 0), 0.9, motion_m, 0)], PEAK)
            people = driver.update(step / 4, peak_points(peaks, 0.35))[0]
        return people.speed_m_s[-1]

    assert first_speed((np.nan, np.nan)) < first_speed((-0.4, 0)) < 1.6


def test_a_runs_people_weigh_as_much_as_their_boxes():
    boxes = boxes_in_view(CAMERA, np.array([(-1.5, 4.0), (2.0, 3.0)]))[1]
    sightings = Sightings.from_arrays("a", 0.0, boxes, CAMERA.image_size, [0.8, 0.95])
    (result,) = weighted_by_detections([labels([(-1.5, 4), (0, 5)])], sightings, [CAMERA])
    assert result.weight.tolist() == [0.8, 0]
    assert np.allclose(result.left_out_m, [(0, 5), (2, 3)], atol=0.3)


def test_a_long_recording_gives_its_rare_instants():
    dull = [labels([(0.5, 0.5)], time_s) for time_s in range(600)]
    dull[400:403] = [labels([(5.5, step)], 400 + step) for step in range(3)]
    chosen = [each.time_s for each in diverse_subset(dull, 24)]
    assert len(chosen) == 24 and {400, 401, 402} <= set(chosen)


def test_an_overlaid_instant_shows_whoever_is_nearer_and_keeps_both_apart():
    def sample(xy_m, value, before=None):
        stages = tuple(torch.full((1, 1, 40 >> stage, 48 >> stage), value) for stage in range(3))
        return Sample(labels(xy_m, ids=[7] * len(xy_m)), (0,), stages, before)

    def shown_at(xy_m):
        column, row = (CAMERA.project(np.array([*xy_m, 0.9])) / 8).astype(int)
        return both.inputs[0][0, 0, row, column]

    under, rng = sample([(0, 3)], 0.0, sample([(0, 2.8)], 0.0)), np.random.default_rng(0)
    both = copy_paste(under, [sample([(0, 3.5), (2, 4)], 1.0, sample([(0, 3.7)], 1.0))], [CAMERA], rng)
    assert [shown_at(place) for place in ((0, 3.5), (2, 4), (-3, 6))] == [0, 1, 0]
    assert both.before.labels.id.tolist() == both.labels.id[:2].tolist() and both.labels.id[0] != both.labels.id[1]
    assert copy_paste(under, [sample([(0.1, 3)], 1.0)], [CAMERA], rng) is under


def test_instants_follow_the_clocks_and_outlast_the_first_camera():
    cameras = [CAMERA, replace(CAMERA, name="b", time_offset_s=-10.05)]
    frames = {"a": ((step / 4, None) for step in range(4)), "b": ((10 + step / 4, None) for step in range(1, 8))}
    found = list(instants(cameras, frames))
    assert [time_s for time_s, _ in found] == pytest.approx([0, 0.25, 0.5, 0.75, 0.95, 1.2, 1.45, 1.7])
    assert [own["b"][0] for _, own in found[1:]] == [10 + step / 4 for step in range(1, 8)]
    assert list(found[-1][1]) == ["b"]


def test_streamed_instants_are_those_of_the_whole_recording_at_any_rates():
    times_s = {"a": np.r_[2:5:0.25, 8:9:0.25], "b": np.arange(0.07, 11, 0.25), "c": np.arange(0.5, 10, 0.5)}
    frames = {name: ((time_s, None) for time_s in own_s) for name, own_s in times_s.items()}
    found = dict(instants([replace(CAMERA, name=name) for name in times_s], frames))
    assert set(times_s["a"]) <= found.keys() <= set(common_instants(times_s.values()))
    assert np.diff([0, *found, 11]).max() < 0.76  # the longest lag, and one frame interval
    assert all(abs(own["c"][0] - time_s) <= 0.25 for time_s, own in found.items() if 0.5 < time_s < 9.5)


def test_the_data_sets_own_folders_give_their_converted_truth(shared):
    folder = shared / "data/multiviewx-sample"
    read, true = read_labelled(folder, InputSettings()), io.read_scene(folder)
    assert np.allclose(np.concatenate([each.xy_m for each in read.labels]).sum(axis=0), true.truth.xy_m.sum(axis=0))
    for camera, other in zip(read.rig.cameras, true.rig.cameras, strict=True):
        assert np.allclose(camera.world_from_camera, other.world_from_camera, atol=1e-3)


def test_wildtracks_positions_and_a_damaged_file(tmp_path):
    (folder := tmp_path / ANNOTATIONS).mkdir()
    (tmp_path / "calibrations/intrinsic_zero").mkdir(parents=True)
    for number, people in ((0, []), (5, []), (15, [{"personID": 7, "positionID": 480 * 40 + 80}])):
        (folder / f"{number:08}.json").write_text(json.dumps(people))
    times_s, people = read_annotations(tmp_path)
    assert times_s.tolist() == [0, 0.5, 1.5] and people.xy_m.tolist() == [[-1, -8]]
    (folder / "00000020.json").write_text('[{"personID": 1}]')
    with pytest.raises(InputError, match=r"00000020\.json"):
        read_annotations(tmp_path)
