"""Past a limit there is a quick refusal, and far within one no cost, under a cap on memory and time."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

MEMORY_BYTES, CPU_S = 1_500_000_000, 60
# Runs each command, and prints its exit status and its last complaint.
CAPPED = f"""
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_BYTES}, {MEMORY_BYTES}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_S}, {CPU_S}))
from birdsight.cli import main
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(command.split())
        except SystemExit as ending:
            status = ending.code
    print(json.dumps([status, said.getvalue()]))
"""
BOXES = "camera,time_s,x1,y1,x2,y2,image_width,image_height\na,0,1,1,30,90,640,480\n"
TRACKS = "time_s,id,x_m,y_m\n0,1,0,0\n1,1,1,1\n"
POSE = [[1, 0, 0, 1e200], [0, 0, 1, 0], [0, -1, 0, 3]]
JAGGED = [[radius * np.cos(n / 1e4), radius * np.sin(n / 1e4)] for n, radius in enumerate([3, 4] * 30_000)]
FILES = {
    "boxes.csv": BOXES,
    "wide.csv": BOXES.replace("640", "1000000"),
    "cameras.csv": BOXES + "".join(f"c{n},0,1,1,30,90,640,480\n" for n in range(5000)),
    "crowd.csv": BOXES + "".join(f"a,0,{n % 300},{n // 300},{n % 300 + 30},400,640,480\n" for n in range(20_000)),
    "name.csv": BOXES + 1000 * "a,1,,,,,640,480\n" + 1_000_000 * "a" + ",0,,,,,640,480",
    "early.csv": BOXES.replace("a,0", "a,-1e18"),
    "frames.txt": "".join(f"{frame},-1,1,1,20,50,1\n" for frame in (1, 2, 10**12)),
    "tracks.csv": TRACKS,
    "far.csv": TRACKS + "2,2,1e200,0",
    "decades.csv": TRACKS + "1.7e9,1,5e6,4e6",
    "many/truth.csv": TRACKS + "".join(f"{n // 50},{n + 2},{n % 50 * 2},5\n" for n in range(20_000)),
    "many/scene.json": {"area_m": [-1, -1, 99, 99]},
    "far.json": {"cameras": [{"name": "a", "image_size": [640, 480], "world_from_camera": POSE}]},
    "county.json": {"type": "Polygon", "coordinates": [[[-1e7, -1e7], [1e7, -1e7], [0, 1e7]]]},
    "cosmos.json": {"type": "Polygon", "coordinates": [[[-1e99, -1e99], [1e99, -1e99], [0, 1e99]]]},
    "jagged.json": {"type": "Polygon", "coordinates": [JAGGED]},
    "zones.json": [{"type": "LineString", "coordinates": [[n, 0], [n, 1]]} for n in range(1001)],
    "deep.json": 100_000 * "[",
}
CAUSES = {  # none for what is taken
    "run pictures --fps 1 --out out": "megapixels",
    "run wide.csv --out out": "at most 100,000 pixels a side",
    "run cameras.csv --out out": "5001 cameras",
    "run crowd.csv --out out": "boxes in one picture",
    "run name.csv --out out": "camera is too long",
    "run early.csv --out out": "must be in seconds",
    "run frames.txt --fps 25 --size 640x480 --out out": "not frame numbers",
    "run boxes.csv --rig far.json --out out": "100,000,000 m from the origin",
    "track far.csv --out out.csv": "x_m is past 100,000,000",
    "stats tracks.csv --zones cosmos.json": "100,000,000 m from the origin",
    "stats tracks.csv --zones jagged.json": "60,000 corners",
    "stats tracks.csv --zones zones.json": "1001 shapes",
    "stats tracks.csv --zones deep.json": "nested too deeply",
    "stats tracks.csv --interval 1e-9": "at most 1,000,000 intervals",
    "render decades.csv": "Choose a stretch",
    "convert tracks.csv out.txt --to pedpy --fps 1e9": "50,000,000 rows",
    "simulate demo --duration 1e9 --out out": "at most 100000 s",
    "stats decades.csv --zones county.json": None,
    "convert decades.csv out.txt --to mot --fps 1": None,
    "score many many/truth.csv": None,
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name in ("many", "pictures"):
        (folder / name).mkdir()
    Image.new("1", (9000, 9000)).save(folder / "pictures/0.png")
    for name, content in FILES.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    done = subprocess.run([sys.executable, "-c", CAPPED, *CAUSES], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return dict(zip(CAUSES, map(json.loads, done.stdout.splitlines()), strict=True))


def test_each_is_refused_with_its_cause_or_done(endings):
    for command, cause in CAUSES.items():
        status, said = endings[command]
        assert (status, (cause or "") in said) == (2 if cause else 0, True), f"{command}: {said}"
