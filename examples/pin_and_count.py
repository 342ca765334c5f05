"""Pins a run to two measured cameras, counts a zone and a line, and exports the tracks for PedPy.

python examples/pin_and_count.py out    # the folder of own_detector.py
"""

import sys
from pathlib import Path

import polars
from shapely import LineString, Point

import birdsight
from birdsight.simulation import simulate

run = Path(sys.argv[1])
scene = simulate("demo", seed=0)  # stands in for a tape measure
rows = [f"{each.name},{each.world_from_camera[0, 3]},{each.world_from_camera[1, 3]}" for each in scene.rig.cameras[:2]]
(run / "pins.csv").write_text("\n".join(["camera,x_m,y_m", *rows]))
print(f"Scaled by {birdsight.pin(run, run / 'pins.csv').scale:.2f}")

x0, y0, x1, y1 = scene.area_m
middle = Point((x0 + x1) / 2, (y0 + y1) / 2)
stats = birdsight.stats(run, {"middle": middle.buffer(2), "halfway": LineString([(middle.x, y0), (middle.x, y1)])})
print(polars.DataFrame(stats.visits).sort("dwell_s"))
print(polars.DataFrame(stats.lines))

birdsight.convert(run, run / "pedpy.txt", to="pedpy")
