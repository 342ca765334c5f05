"""Two rooms that share nobody: each is mapped, one pin joins them, and a level keeps them apart."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely

import birdsight
from birdsight import io
from birdsight.core import Level, landmarks
from birdsight.mapper import track_site
from birdsight.pipeline.site import Site
from birdsight.store import FinishedRun


@pytest.fixture(scope="module")
def rooms(hard_scenes, tmp_path_factory):
    scene, rng = tmp_path_factory.mktemp("rooms"), np.random.default_rng(3)
    hard_scenes.write_scene(replace(hard_scenes.procession(rng), duration_s=120), rng, scene)
    result = birdsight.run(scene / "detections.csv", out=scene / "run")
    return scene, result, io.read_rig(scene / "rig.json")


@pytest.fixture
def run(rooms, tmp_path):
    return shutil.copytree(rooms[0] / "run", tmp_path / "run")


def pins(path, true, names="abcdef", shift_m=0, **others):
    rows = ["camera,x_m,y_m,level,level_height_m"]
    for name in names:
        x_m, y_m = true[name].world_from_camera[:2, 3] - (shift_m * (name > "c"), 0)
        rows.append(f"{name},{x_m},{y_m},{others.get(name, ',')}")
    path.write_text("\n".join(rows))
    return path


def errors_m(rig, true):
    return [np.linalg.norm((each.world_from_camera - true[each.name].world_from_camera)[:2, 3]) for each in rig.placed]


def test_the_second_room_has_a_run_of_its_own_with_the_same_ids(rooms, run, judged, tmp_path):
    scene, result, _ = rooms
    assert [each.name for each in result.rig.placed] == ["a", "b", "c"] and list(result.groups) == ["d"]
    group = FinishedRun(run / "groups/d")
    assert group.rig.names == ("d", "e", "f") and len(group.tracks) == len(result.groups["d"].tracks) > 300
    assert io.read_sightings(run / "groups/d/sightings.parquet").cameras == ("d", "e", "f")
    birdsight.convert(run, tmp_path / "boxes.csv", "boxes")
    scores = judged("boxes", scene, tmp_path / "boxes.csv")
    assert scores["IDF1"] > 90 and scores["purity_percent"] > 98
    birdsight.convert(run, tmp_path / "mot", "mot-boxes")
    lines = [np.loadtxt(tmp_path / f"mot/{name}.txt", delimiter=",") for name in "abcdef"]
    assert sum(map(len, lines)) == len((tmp_path / "boxes.csv").read_text().splitlines()) - 1


def test_a_day_that_one_room_alone_has_filmed_is_added_to_that_room(rooms, run):
    _, result, _ = rooms
    later = result.sightings.of_cameras(["d", "e", "f"]).between(20, 40)
    birdsight.add(run, replace(later, frame_time_s=later.frame_time_s + 86_400))
    main, group = FinishedRun(run), FinishedRun(run / "groups/d")
    assert len(main.tracks) == len(result.tracks) and len(group.recorded["d"]) == 2
    assert group.between(86_400, np.inf).id.min() > max(result.tracks.id.max(), result.groups["d"].tracks.id.max())


@pytest.mark.slow
def test_one_pin_joins_the_rooms_and_the_folder_keeps_them_so_until_it_is_undone(rooms, run, judged, tmp_path):
    scene, result, true = rooms
    group = result.groups["d"]
    zone = shapely.Point(np.median(group.tracks.xy_m, axis=0)).buffer(1, 2)
    io.write_drawing(io.Drawing({"till": zone}, landmarks(group.rig)), run / "groups/d/zones.geojson")
    visits = birdsight.stats(run / "groups/d").zones["visits"]
    assert birdsight.pin(run, pins(tmp_path / "pins.csv", true)).groups.keys() == {"d"}
    for is_run_again in (False, True):
        if is_run_again:
            birdsight.run(run / "sightings.parquet", out=run)
        found = errors_m(io.read_rig(run / "rig.json"), true)
        assert len(found) == 6 and max(found) < 0.5 and not (run / "groups").exists()
        scores = judged("tracks", scene, run / "tracks.csv")
        assert scores["MODA"] > 82 and scores["IDF1"] > 80
        assert birdsight.stats(run).zones["visits"] == pytest.approx(visits, abs=1)
    birdsight.unpin(run)
    assert max(errors_m(io.read_rig(run / "rig.json"), result.rig)) < 0.01
    assert max(errors_m(io.read_rig(run / "groups/d/rig.json"), group.rig)) < 0.01


def test_rooms_on_two_levels_are_never_mixed(rooms, run, judged, tmp_path):
    """The second room is pinned right above the first."""
    scene, result, true = rooms
    birdsight.pin(run, pins(tmp_path / "pins.csv", true, shift_m=20, d="first floor,3.5"))
    rig = io.read_rig(run / "rig.json")
    assert rig["f"].level == Level("first floor", 3.5) and rig["a"].level.name == ""
    later = birdsight.run(scene / "detections.csv", rig=run / "rig.json")
    assert len(later.rig.placed) == 6
    for tracks in (io.read_tracks(run / "tracks.csv"), later.tracks, birdsight.Mapper(rig).update(result.sightings)):
        upstairs = tracks.level == "first floor"
        assert set(tracks.z_m[upstairs]) == {3.5} and set(tracks.z_m[~upstairs]) == {0}
        io.write_tracks(replace(tracks, xy_m=tracks.xy_m + np.outer(upstairs, (20, 0))), tmp_path / "tracks.csv")
        assert judged("tracks", scene, tmp_path / "tracks.csv")["MODA"] > 78


def test_a_joined_group_can_be_moved_again_by_places_on_the_map(rooms, run, tmp_path):
    true, file = rooms[2], tmp_path / "pins.csv"
    birdsight.pin(run, pins(file, true, shift_m=-7))
    file.write_text("group,map_x_m,map_y_m,x_m,y_m\nd,27,0,20,0\nd,37,0,30,0\n")
    birdsight.pin(run, file)
    with pytest.raises(birdsight.InputError, match="already"):
        birdsight.pin(run, file)
    assert max(errors_m(io.read_rig(run / "rig.json"), true)) < 0.5
    birdsight.unpin(run)
    assert errors_m(io.read_rig(run / "rig.json"), true) == pytest.approx([0, 0, 0, 7, 7, 7], abs=0.5)


@pytest.mark.slow
def test_a_camera_alone_is_a_group_and_floor_points_place_it(rooms, tmp_path):
    _, result, true = rooms
    found = birdsight.run(result.sightings.of_cameras(list("abce")), rig=true.of_cameras("abc"), out=tmp_path / "run")
    assert [each.rig.names for each in found.groups.values()] == [("e",)]
    rows = [f"{name},,,{x},{y}" for name in "abc" for x, y in [true[name].world_from_camera[:2, 3]]]
    spots = [(22, 2), (26, 2), (27, 6), (22, 7), (24, 4)]
    rows += ["e,{},{},{},{}".format(*true["e"].project([*spot, 0]), *spot) for spot in spots]
    (tmp_path / "pins.csv").write_text("\n".join(["camera,u_px,v_px,x_m,y_m", *rows]))
    birdsight.pin(tmp_path / "run", tmp_path / "pins.csv")
    assert errors_m(io.read_rig(tmp_path / "run/rig.json"), true)[3] < 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"names": "abcd"}, "group d: it takes two or more"),
        ({"d": "attic,"}, "height of level attic"),
        ({"d": "attic,3", "e": "cellar,-3"}, "on one level"),
        ({"a": "attic,3", "e": "attic,4"}, "two heights"),
        ({"d": "=1+1,3"}, "level's name"),
    ],
)
def test_a_faulty_pin_changes_nothing(rooms, run, tmp_path, options, cause):
    before = {file: file.read_bytes() for file in run.rglob("*.*")}
    with pytest.raises(birdsight.InputError, match=cause):
        birdsight.pin(run, pins(tmp_path / "pins.csv", rooms[2], **options))
    assert before == {file: file.read_bytes() for file in run.rglob("*.*")}


def test_a_mask_hides_what_lies_within_it_and_stays_with_the_folder(rooms, tmp_path):
    _, result, true = rooms
    seen, out = result.sightings.of_cameras(["a"]), tmp_path / "run"
    (tmp_path / "masks.csv").write_text("camera,x1,y1,x2,y2\na,0,0,640,300\na,0,250,640,720\n")
    for options in ({"masks": tmp_path / "masks.csv"}, {}):
        found = birdsight.run(seen, rig=true.of_cameras(["a"]), out=out, **options)
        tracks = found.tracks[found.tracks.cameras > 0]
        assert len(tracks) > 50 and true["a"].project(np.column_stack([tracks.xy_m, tracks.z_m]))[:, 0].min() > 590
        assert len(io.read_sightings(out / "sightings.parquet")) == len(seen)


@pytest.mark.slow
def test_a_group_gets_its_clock_and_its_ids_from_the_people_and_only_if_they_are_the_same(site, judged, tmp_path):
    sightings, true = site("procession", 1)
    apart, is_second = Site(true.of_cameras("abc"), {"d": true.of_cameras("def")}), sightings.frame_camera > 2
    rows = sightings.to_rows()
    backwards = np.where(rows["camera"] > "c", 300 - rows["time_s"], rows["time_s"])
    for late_s in (-70, 200, None):
        seen = birdsight.Sightings.from_rows(**rows | {"time_s": backwards})
        seen = replace(sightings, frame_time_s=sightings.frame_time_s + late_s * is_second) if late_s else seen
        found = apart.synchronised(seen)
        assert found.groups["d"]["e"].time_offset_s == pytest.approx(-(late_s or 0), abs=5)
        ours, theirs = (set(each.id) for each in track_site(seen, found.rigs))
        assert len(ours & theirs) > 0.9 * len(theirs) if late_s else len(ours & theirs) <= 1

    io.write_tracks(birdsight.Mapper(true).update(sightings), tmp_path / "tracks.csv")
    assert judged("tracks", tmp_path, tmp_path / "tracks.csv", "--span", 150, 300)["IDF1"] > 70  # 50 with no link
