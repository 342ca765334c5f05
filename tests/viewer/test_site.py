"""A site of two rooms in the browser: groups, joining them, levels and masks."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest
from drawing import SHOWN_CAMERAS, click, draw, expect_saved, names, pin, pixels
from PIL import Image
from playwright.sync_api import expect
from publishing import RIG, RUNNING, ask, eventually, hurry, snapshot
from shapely import box
from staging import SIZE, camera, film, walk

import birdsight
from birdsight import Result, io
from birdsight.core import Camera, Level, Rig, Sightings, Sim2, Tracks, Verdict
from birdsight.live.server import Publisher
from birdsight.store import FinishedRun, Pick, change_corrections

HALL = Rig((camera("a", -7, -7), camera("b", 7, -7)))
SHOP = Rig((camera("<i>c", -6, -7), camera("d", 7, -5)))  # in a frame of its own
UPSTAIRS = Level("first floor", 3.5)
APART = "Group <i>c, not joined"


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    """One walker crosses the hall's green floor. On the shop's blue one, two do."""
    folder, times_s = tmp_path_factory.mktemp("rooms"), np.arange(41) / 5
    results, inputs, backgrounds = [], [], {}
    for rig, colour, lanes in ((HALL, (40, 200, 40), {1: 0}), (SHOP, (40, 40, 200), {2: -2, 3: 2})):
        paths = [walk(times_s, (0, -3, y_m), (8, 3, y_m)) for y_m in lanes.values()]
        for name in rig.names:
            picture = np.full((90, 160, 3), colour, np.uint8)
            io.write_video(folder / f"{len(inputs)}.mp4", ((time_s, picture) for time_s in range(9)))
            backgrounds[name] = np.dstack([picture, np.full((90, 160), 255, np.uint8)])
            inputs.append({"name": name, "path": folder / f"{len(inputs)}.mp4"})
        ids, xy_m = np.tile(list(lanes), len(times_s)), np.stack(paths, axis=1).reshape(-1, 2)
        tracks = Tracks(times_s.repeat(len(lanes)), ids, xy_m, 0.0 * ids, 0.75 + 0 * ids)
        results.append(Result(film(rig, times_s, paths), rig, tracks, backgrounds=backgrounds))
    off = Verdict("not placed", group=SHOP.names)
    rig = HALL.with_cameras_of(Rig(tuple(Camera(name, SIZE, verdict=off) for name in SHOP.names)))
    seen = replace(Sightings.concatenate([each.sightings for each in results]), person_id=None)
    site = replace(results[0], sightings=seen, rig=rig, about={"inputs": inputs}, groups={"<i>c": results[1]})
    site.save(folder / "run")
    return folder / "run"


@pytest.fixture
def run(rooms, tmp_path):
    return shutil.copytree(rooms, tmp_path / "run")


def expect_shown(page, title, cameras, people):
    page.select_option("#level", title)
    expect(page.locator("#present")).to_have_text(people)
    expect(page.locator("figure:not([hidden]) button")).to_have_text(list(cameras))


def marked(page, video):
    """The ids that the server marks in a video."""
    answer = page.request.get(page.url.replace("?", f"videos/{video}?time_s=4&")).json()
    return {person for person, *_ in answer["marks"]["people"]}


def place_of(run, name):
    return io.read_rig(run / "rig.json")[name].world_from_camera[:2, 3]


def test_a_group_is_shown_dragged_upstairs_and_taken_back(visit, run):
    with birdsight.view(run) as address:
        page = visit(address)
        expect(page.locator("#level option")).to_have_text(["Ground", APART])
        expect_shown(page, APART, SHOP.names, "2 people")
        assert (marked(page, 0), marked(page, 1)) == ({"2", "3"}, {"1"})
        draw(page, SHOP, (0, -3), (0, 3))
        expect(page.locator("#zone-list .note")).to_have_text("2 crossings · 2 L→R · 0 R→L")
        expect_shown(page, "Ground", "ab", "1 person")
        assert names(page) == []

        page.get_by_role("tab", name="Groups").click()
        page.get_by_text("Drag it onto the map").click()
        middle = [float(page.input_value(f"#join-{axis}")) for axis in "xy"]
        # The group reaches from (-6, -7) to (7, 2), and its handle is 5.58 m above its middle.
        for drag in ((middle, (0, 1)), ((0, 6.58), (-4, 1))):
            start, end = pixels(page, HALL, *drag)
            page.mouse.move(*start)
            page.mouse.down()
            page.mouse.move(*end)
            page.mouse.up()
        page.fill("#join-level", "=1+1")
        page.fill("#join-height", "3,5")
        page.click("#join")
        expect(page.locator("#join-fault")).to_contain_text("a level's name")
        page.fill("#join-level", UPSTAIRS.name)
        pin(run, HALL, moved := Sim2(-1, 100 + 50j))  # the page is now out of date
        page.click("#join")
        expect(page.locator("#groups-done")).to_have_text("Group <i>c is on the map.")
        assert place_of(run, "d") == pytest.approx(moved.points(np.array([2.5, 7.5])), abs=0.2)
        assert io.read_rig(run / "rig.json")["d"].level == UPSTAIRS

        expect(page.locator("#level")).to_have_value(UPSTAIRS.name)
        page.locator("#time").fill("4")
        expect_shown(page, UPSTAIRS.name, SHOP.names, "2 people")
        assert (len(marked(page, 0)), len(marked(page, 1)), names(page)) == (2, 1, ["Line 1"])
        draw(page, io.read_rig(run / "rig.json").of_cameras(SHOP.names), (96, 49), (101, 45), (101, 53))
        expect_saved(page, 2)
        expect_shown(page, "Ground", "ab", "1 person")
        assert names(page) == [] and page.locator("i").count() == 0
    assert FinishedRun(run).shapes().levels == dict.fromkeys(["Line 1", "Zone 1"], UPSTAIRS.name)
    assert birdsight.stats(run).lines["crossings"] == [2]
    floors = [each.floors for each in FinishedRun(run).shown().levels().values()]
    assert [[floor.picture[..., :3].sum(axis=(0, 1)).argmax() for floor in each.values()] for each in floors] == [
        [1],
        [2],
    ]
    with av.open(str(birdsight.render(run, start=4, end=4.05))) as video:
        maps = next(video.decode()).to_ndarray(format="rgb24")[:, -1280:]
    assert [half.sum(axis=(0, 1)).argmax() for half in np.hsplit(maps, 2)] == [1, 2]
    birdsight.unpin(run)
    group = FinishedRun(run).groups["<i>c"]
    assert group.overlay("floor.png") and len(list(run.glob("floor*"))) == 1
    assert list(FinishedRun(run).shapes()) == ["Zone 1"] and group.shapes().levels == {"Line 1": ""}
    assert group.shapes()["Line 1"].bounds == pytest.approx((0, -3, 0, 3), abs=0.05)


def test_floor_points_place_a_camera_and_a_mask_hides_a_person(visit, run):
    def on_video(pixel):
        video = page.locator("figure:not([hidden]) canvas").first.bounding_box()
        return (np.array(pixel) * video["width"] / SIZE[0] + (video["x"], video["y"])).tolist()

    with birdsight.view(run) as address:
        page = visit(address)
        page.get_by_role("tab", name="Groups").click()
        page.get_by_text("Click floor points in d").click()
        for spot in ((-2, -2), (2, -2), (3, 1), (-2, 0)):
            expect(page.locator("#join")).to_be_disabled()
            click(page, HALL, np.add(spot, (1, -4)))
            page.mouse.click(*on_video(SHOP["d"].project(np.array([*spot, 0]))))
        page.click("#join")
        expect(page.locator("#groups-done")).to_contain_text("The error left is 0.")
        assert place_of(run, "d") == pytest.approx([8, -9], abs=0.3)
        expect(page.locator("#level")).to_be_hidden()
        expect(page.locator("#summary")).to_contain_text("3 people")

        (run / "masks.csv").write_text(
            "camera,x1,y1,x2,y2\nb,0,0,1280,720\nd,0,0,1280,720\n"
        )  # since the page was made
        page.get_by_role("tab", name="Masks").click()
        page.click("#draw-mask")
        page.mouse.move(*on_video((1270, 600)))
        page.mouse.down()
        page.mouse.move(*on_video((-20, 10)))
        page.mouse.up()
        page.reload()
        page.get_by_role("tab", name="Masks").click()
        expect(page.locator("#mask-list .name")).to_have_text(["b", "d", "<i>c"])
        page.get_by_label("Delete this mask of b").click()
        page.click("#save-masks")
        expect(page.locator("#masks-done")).to_contain_text("tracked again")
        expect(page.locator("#summary")).to_contain_text("1 person")
    masks = io.read_masks(run / "masks.csv")
    assert [file.name for file in run.glob("earlier/*/*")] == ["masks.csv"]
    assert masks.camera.tolist() == ["d", "<i>c"] and masks.corners[1] == pytest.approx([0, 10, 1270, 600], abs=6)


def test_each_level_has_its_own_plan_and_both_go_with_their_cameras(run, tmp_path):
    def pinned(rows, shade=None, **options):
        (tmp_path / "pins.csv").write_text("camera,x_m,y_m,level,level_height_m\n" + "\n".join(rows.split()))
        if shade:
            Image.new("L", (8, 8), shade).save(tmp_path / "plan.png")
            options |= {"plan": tmp_path / "plan.png", "plan_width": 20}
        birdsight.pin(run, tmp_path / "pins.csv", **options)
        levels = FinishedRun(run).shown().levels().items()
        return {level.name: (own.plan and own.plan.picture[0, 0, 0], list(own.shapes)) for level, own in levels}

    io.write_drawing(io.Drawing({"till": box(-1, -1, 1, 1)}), run / "zones.geojson")
    assert pinned("a,3,3,, b,17,3,,", 50) == {"": (50, ["till"])}
    assert pinned("a,3,3,cellar,-3 b,17,3,,") == {"cellar": (50, ["till"])}
    assert pinned("<i>c,4,3,,0 d,17,5,,", 90) == {"cellar": (50, ["till"]), "": (90, [])}
    with pytest.raises(birdsight.InputError, match="no level 'attic'"):
        pinned("a,3,3,, b,17,3,,", 70, plan_level="attic")


def test_the_live_page_and_the_api_keep_levels_apart(visit, tmp_path, monkeypatch):
    hurry(monkeypatch)
    rig = Rig((RIG.cameras[0], replace(RIG["far"], level=UPSTAIRS)))

    def publish(time_s, cameras=RUNNING):
        """One person is on the ground, and two right above them."""
        state = snapshot(time_s, [(0, 0), (0, 0.1), (0.1, 0)], rig, cameras)
        levels = {"level": np.array(["", UPSTAIRS.name, UPSTAIRS.name]), "z_m": np.array([0, 3.5, 3.5])}
        publisher.publish(replace(state, people=replace(state.people, **levels)))

    def counts():
        return {zone["name"]: zone["count"] for zone in ask(publisher, "/api/v1/state")[1]["zones"]}

    io.write_drawing(io.Drawing({"below": box(-1, -1, 1, 1)}), tmp_path / "zones.geojson")
    with closing(Publisher(tmp_path, port=0)) as publisher:
        publish(0)
        page = visit(publisher.address)
        expect(page.locator("#level option")).to_have_text(["Ground", UPSTAIRS.name])
        page.select_option("#level", UPSTAIRS.name)
        expect(page.locator(".camera .name")).to_have_text(["far"])
        assert len(page.evaluate(SHOWN_CAMERAS)) == 1
        page.keyboard.press("n")
        expect(page.locator("#picked")).to_contain_text("Person 8")
        page.get_by_role("tab", name="Zones and lines").click()
        page.click("#draw-line")
        for across in (200, 300):
            page.mouse.click(across, 300)
        page.keyboard.press("Enter")
        expect_saved(page, 1)
        drawing = ask(publisher, "/api/v1/zones")[1]
        assert drawing["features"][1]["properties"] == {"name": "Line 1", "level": UPSTAIRS.name}
        drawing["features"][1] = drawing["features"][0] | {"properties": {"name": "above", "level": UPSTAIRS.name}}
        ask(publisher, "/api/v1/zones", "PUT", json.dumps(drawing))
        eventually(lambda: list(counts()), ["below", "above"])
        publish(1)
        eventually(counts, {"below": 1, "above": 2})
        person = ask(publisher, "/api/v1/state")[1]["people"][1]
        assert (person["z_m"], person["level"]) == (3.5, UPSTAIRS.name)
        publish(2, (RUNNING[0], replace(RUNNING[1], link="lost")))
        eventually(counts, {"below": 1, "above": None})


def test_a_correction_in_a_group_holds_when_the_group_is_joined_upstairs(run, tmp_path):
    group = FinishedRun(run).groups["<i>c"]
    change_corrections(run, lambda _: [group.corrected.made("delete", [Pick(id=3, time_s=4)])])
    site = FinishedRun(run)
    assert (set(site.tracks.id), set(site.groups["<i>c"].tracks.id)) == ({1}, {2})
    rows = "".join(
        f"{each.name},{each.world_from_camera[0, 3]},{each.world_from_camera[1, 3] + 3},up,3\n" for each in SHOP.cameras
    )
    (tmp_path / "pins.csv").write_text(f"camera,x_m,y_m,level,level_height_m\n{rows}")
    birdsight.pin(run, tmp_path / "pins.csv")
    lanes = [
        np.unique(each.between(0, 9).xy_m[:, 1].round()).tolist()
        for each in (FinishedRun(run).stored, FinishedRun(run))
    ]
    assert lanes == [[0, 1, 5], [0, 1]]
