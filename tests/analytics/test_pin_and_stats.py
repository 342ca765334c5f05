import csv
import json
from dataclasses import replace
from importlib import import_module
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from shapely import box

import birdsight
from birdsight.core import Move
from birdsight.core.frames import landmarks
from birdsight.io import georeferencing as earth
from birdsight.io import read_rig, read_tracks
from birdsight.io.geojson import Drawing, write_drawing
from birdsight.store.finished import FinishedRun

ORIGIN_DEG = (46.52, 6.57)


def camera_pins(scene, true=lambda x, y: (x, y), columns="x_m,y_m"):
    rows = ("{},{},{}".format(each.name, *true(*each.world_from_camera[:2, 3])) for each in scene.rig.cameras)
    return "\n".join([f"camera,{columns}", *rows])


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def feature(name, kind, coordinates):
    return {"type": "Feature", "properties": {"name": name}, "geometry": {"type": kind, "coordinates": coordinates}}


def collection(*features):
    return {"type": "FeatureCollection", "features": features}


def test_floor_points_and_a_camera_bring_a_run_to_the_true_frame(scene, run, command, tmp_path):
    first, second = scene.rig.cameras[:2]
    pixels = np.array([[0.3, 0.8], [0.7, 0.7]]) * first.image_size
    rows = [[first.name, *pixel, *first.lift(pixel)] for pixel in pixels]
    rows.append([second.name, "", "", *second.world_from_camera[:2, 3]])
    as_excel_saves_it = "\r\n".join(";".join(map(str, row)).replace(".", ",") for row in rows)
    points = written(tmp_path / "pins.csv", f"\ufeffSurvey\r\nCamera;U (px);V (px);X (m);Y (m)\r\n{as_excel_saves_it}")
    status, printed = command("pin", run, points)
    assert status == 0
    assert "error left is 0.00 m" in printed
    assert "scaled by 1.111" in printed
    rig, tracks = read_rig(run / "rig.json"), read_tracks(run / "tracks.csv")
    for camera in scene.rig.cameras:
        assert rig[camera.name].world_from_camera == pytest.approx(camera.world_from_camera, abs=1e-6)
    assert tracks.xy_m == pytest.approx(scene.truth.xy_m, abs=2e-3)
    assert tracks.speed_m_s == pytest.approx(scene.truth.speed_m_s, abs=0.02)
    assert np.abs((tracks.heading_deg - scene.truth.heading_deg + 180) % 360 - 180).max() < 0.11
    assert rig.scale.source != "assumed stature"


def test_a_camera_that_moves_pins_from_where_it_was(scene, tmp_path):
    first, second = scene.rig.cameras[:2]
    rover = replace(
        first, world_from_camera=None, moves=(Move(2, first.world_from_camera), Move(6, second.world_from_camera))
    )
    birdsight.Result(scene.sightings, replace(scene.rig, cameras=(rover, *scene.rig.cameras[1:])), scene.truth).save(
        tmp_path
    )
    (x0, y0), (x1, y1) = (camera.world_from_camera[:2, 3] + (10, 0) for camera in (first, second))
    rows = f"camera,x_m,y_m,time_s\n{first.name},{x0},{y0},3\n{first.name},{x1},{y1},"
    with pytest.raises(birdsight.InputError, match="needs a time_s"):
        birdsight.pin(tmp_path, written(tmp_path / "pins.csv", rows))
    birdsight.pin(tmp_path, written(tmp_path / "pins.csv", rows + "7"))
    with (tmp_path / "cameras.csv").open() as file:
        path = [row["x_m"] for row in csv.DictReader(file) if row["camera"] == first.name]
    assert (path[0], float(path[-1])) == ("", pytest.approx(x1, abs=1e-3))


def test_zones_and_a_plan_follow_the_map(scene, run, tmp_path):
    x, y = np.median(read_tracks(run / "tracks.csv").xy_m, axis=0)
    drawing = Drawing({"middle": box(x - 1, y - 1, x + 1, y + 1)}, landmarks(read_rig(run / "rig.json")))
    for path in (run / "zones.geojson", tmp_path / "downloaded.geojson"):
        write_drawing(drawing, path)
    dwell_s = birdsight.stats(run).zones["total_dwell_s"]
    assert dwell_s > 1
    Image.new("RGB", (40, 30), "white").save(tmp_path / "plan.jpg")
    birdsight.pin(run, written(tmp_path / "a.csv", camera_pins(scene)), plan=tmp_path / "plan.jpg", plan_width=20)
    birdsight.pin(run, written(tmp_path / "b.csv", camera_pins(scene, lambda x, y: (-y, x + 5))), out=tmp_path / "new")
    assert FinishedRun(run).overlay("plan.png").edge_m == pytest.approx(np.array([[0, 0], [20, 0]]))
    assert FinishedRun(tmp_path / "new").overlay("plan.png").edge_m == pytest.approx(np.array([[0, 5], [0, 25]]))
    for zones in (None, tmp_path / "downloaded.geojson"):
        assert birdsight.stats(tmp_path / "new", zones).zones["total_dwell_s"] == pytest.approx(dwell_s, rel=0.02)
    write_drawing(Drawing(drawing.shapes, {"elsewhere": [[0, 0], [0, 2]]}), run / "zones.geojson")
    with pytest.raises(birdsight.InputError, match="cameras stood elsewhere"):
        birdsight.stats(run)


def test_latitude_and_longitude_in_and_out(scene, run, command, tmp_path):
    def degrees(*xy_m):
        return earth.to_degrees(np.array(xy_m), ORIGIN_DEG)

    assert "Pin the run" in command("convert", run, tmp_path / "tracks.geojson")[1]
    birdsight.pin(run, written(tmp_path / "pins.csv", camera_pins(scene, degrees, "lon,lat")))
    assert command("convert", run / "tracks.csv", tmp_path / "tracks.geojson", "--to", "geojson")[0] == 0
    first = json.loads((tmp_path / "tracks.geojson").read_text())["features"][0]
    own = scene.truth[scene.truth.id == first["properties"]["id"]]
    assert first["geometry"]["coordinates"] == pytest.approx(earth.to_degrees(own.xy_m, ORIGIN_DEG), abs=5e-8)
    x, y = np.median(scene.truth.xy_m, axis=0)
    zone = box(x - 2, y - 2, x + 2, y + 2)
    ring = [degrees(*corner).tolist() for corner in zone.exterior.coords]
    found = birdsight.stats(run, written(tmp_path / "zone.geojson", feature("a", "Polygon", [ring])))
    assert found.visits["dwell_s"] == pytest.approx(
        birdsight.stats(scene.truth, {"a": zone}).visits["dwell_s"], abs=0.1
    )
    swapped = written(tmp_path / "zone.geojson", feature("a", "Polygon", [[corner[::-1] for corner in ring]]))
    assert "longitude first" in command("stats", run, "--zones", swapped)[1]


def test_a_degree_has_its_published_length():
    at_45 = earth.to_metres(np.array([[179.9995, 45.001], [-179.9995, 45.0]]), (45, 179.9995))
    assert at_45 == pytest.approx(np.array([[0, 111.132], [78.847, 0]]), abs=1e-3)


@pytest.mark.parametrize(
    ("true", "cause"),
    [
        (lambda x, y: (x, -y), "mirror image"),
        (lambda x, y: (100 * x, 100 * y), "in metres"),
        (lambda x, y: (x, y + 6 * (x > 3) * (y > 3)), "furthest off"),
        (lambda x, y: (1, 1), "too close together"),
        (lambda x, y: (x, ""), "line 2"),
        ("camera,x_m,y_m\nnobody,0,0\nnone,1,1", "no camera nobody"),
        ("map_x_m,map_y_m,x_m,y_m\n0,0,1,1", "two or more"),
        ("camera,x,y,x_m,y_m\na,300,200,0,0\nb,100,200,3,3", "x, y are pixels"),
        ("x_m,y_m\n0,0\n1,1", "which points"),
        ("a,b\n0,0", "latitude,longitude"),
    ],
)
def test_points_that_cannot_be_right_change_nothing(scene, run, command, tmp_path, true, cause):
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    points = written(tmp_path / "pins.csv", true if isinstance(true, str) else camera_pins(scene, true))
    status, printed = command("pin", run, points)
    assert (status, cause in printed, "pins.csv" in printed) == (2, True, True), printed
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before


def test_names_stay_text_and_nobody_elses_table_is_replaced(run, command):
    names = ["<b>Tür</b>", "=1+1", "_[red]$x^2$ 入口"]
    x, y = np.median(read_tracks(run / "tracks.csv").xy_m, axis=0)
    square = [[x - 3, y - 3], [x + 3, y - 3], [x + 3, y + 3], [x - 3, y + 3]]  # left open, as people type it
    shapes = [feature(name, "Polygon", [square]) for name in names[:2]]
    written(run / "zones.geojson", collection(*shapes, feature(names[2], "LineString", [[x, y - 9], [x, y + 9]])))
    status, printed = command("stats", run)
    assert status == 0
    assert all(name in printed for name in names)
    for table in ("zones", "visits", "occupancy"):
        with (run / "stats" / f"{table}.csv").open(encoding="utf-8") as file:
            assert {row["zone"] for row in csv.DictReader(file)} == {"<b>Tür</b>", "'=1+1"}
    assert all(name in "".join(ElementTree.parse(run / "stats" / "plots.svg").getroot().itertext()) for name in names)
    assert command("stats", run, "--end", 5)[0] == 0
    written(run / "stats" / "people.csv", "name,age\n")
    assert command("stats", run)[0] == 2
    assert (run / "stats" / "people.csv").read_text() == "name,age\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (feature("bow", "Polygon", [[[0, 0], [2, 2], [2, 0], [0, 2]]]), "bow crosses itself"),
        (feature("dot", "LineString", [[1, 1]]), "coordinates of dot"),
        (feature("a", "LineString", [[6.5701, 46.52], [6.5702, 46.52]]), "in degrees"),
        (feature("a", "Point", [1, 1]), "no polygon and no line"),
        (collection(*[feature("a", "LineString", [[0, 0], [1, 1]])] * 2), "two shapes are named a"),
        ("{", "line 1"),
    ],
)
def test_zones_that_cannot_be_right(scene, tmp_path, content, cause):
    with pytest.raises(birdsight.InputError, match=f"zones.json.*{cause}"):
        birdsight.stats(scene.truth, written(tmp_path / "zones.json", content))


def test_a_shape_that_is_saved_while_a_pin_is_at_work_is_kept(scene, run, tmp_path, monkeypatch):
    rig, module = read_rig(run / "rig.json"), import_module("birdsight.pipeline.pin")

    def fit_meanwhile(*arguments, fit=module.fit_pins):
        write_drawing(Drawing({"late": box(3, -8, 4, -7)}, landmarks(rig)), run / "zones.geojson")
        return fit(*arguments)

    write_drawing(Drawing({"early": box(0, 0, 1, 1)}, landmarks(rig)), run / "zones.geojson")
    monkeypatch.setattr(module, "fit_pins", fit_meanwhile)
    birdsight.pin(run, written(tmp_path / "pins.csv", camera_pins(scene)))
    assert FinishedRun(run).shapes()["late"].exterior.coords[3] == pytest.approx((0, 0), abs=0.002)
