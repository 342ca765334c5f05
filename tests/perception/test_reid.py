import logging
import zipfile

import cv2
import numpy as np
import pytest

from birdsight import InputError, Sightings, io
from birdsight.core import unpacked
from birdsight.perception import reid
from birdsight.perception.appearance import thumbnails
from birdsight.settings import DEFAULT_REID
from birdsight.tracking.reidentification import Gallery, Samples


@pytest.fixture(scope="module")
def network():
    return reid.ReidNetwork(reid.reid_checkpoint(DEFAULT_REID), "cpu")


def test_real_people_are_known_again_in_another_camera(network, shared):
    archive, people = zipfile.ZipFile(shared / "data/ward/crops.zip"), np.arange(25)
    names = [f"camera{camera}/person{each + 1:02}_{k}.jpg" for camera in (1, 2) for each in people for k in range(8)]
    crops = [cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), cv2.IMREAD_COLOR)[..., ::-1] for name in names]
    rows = unpacked(np.array([network(each, np.array([0, 0, *each.shape[1::-1]])) for each in crops], object))
    visit = np.arange(len(rows)) // 8
    gallery = Gallery(Samples(visit, visit // 25, rows), 50, np.array([people[1:], people[:-1]]))
    ratios = gallery.log_ratio(people.repeat(25), 25 + np.tile(people, 25)).reshape(25, 25)
    assert np.mean(ratios.argmax(axis=1) == people) >= 0.85
    assert np.median(np.diag(ratios)) > 1 > -1 > np.median(ratios)


def test_the_clear_boxes_take_turns_and_their_descriptions_are_stored(network, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (200, 400, 3), np.uint8)
    boxes = np.array([[20, 20, 60, 120], [100, 20, 140, 120], [105, 30, 150, 160], [302, 20, 338, 120.0]])
    found = [network.of_one(time_s, picture, boxes, np.array([1, 1, 1, 0.4])) for time_s in (0.0, reid.EVERY_S)]
    assert [np.flatnonzero(each.astype(bool)).tolist() for each in found] == [[0], [2]]
    columns = {"embedding": found[1], "thumbnail": thumbnails(picture, boxes)}
    seen = Sightings.from_rows(np.full(4, "a"), np.zeros(4), boxes, np.ones(4), (400, 200), **columns)
    io.write_sightings(seen, tmp_path / "seen.parquet")
    again = io.read_sightings(tmp_path / "seen.parquet")
    assert all(getattr(again, name).tolist() == column.tolist() for name, column in columns.items())
    same = unpacked(thumbnails(picture // 2 + 40, boxes + 0.4)).astype(float) - unpacked(columns["thumbnail"])
    assert np.linalg.norm(same, axis=1).max() < 0.1


def test_without_the_default_model_it_says_so_and_another_must_be_there(monkeypatch, caplog, tiny_resnet):
    with pytest.raises(InputError, match="takes a DINOv2 model"):
        reid.reid_checkpoint(tiny_resnet)

    def offline(name):
        raise InputError(f"{name} could not be downloaded")

    monkeypatch.setattr(reid, "find_checkpoint", offline)
    with caplog.at_level(logging.WARNING):
        assert reid.reid_checkpoint(DEFAULT_REID) is None and "colours alone" in caplog.text
    with pytest.raises(InputError, match="could not be"):
        reid.reid_checkpoint("my/model")
