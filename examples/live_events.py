"""Zone events as they happen: sightings go in one instant at a time.

python examples/live_events.py
"""

import numpy as np
from shapely import box

import birdsight
from birdsight.analytics import Watcher
from birdsight.simulation import simulate

STEP_S = 0.25

scene = simulate("demo", seed=0)  # stands in for cameras and a detector
x0, y0, x1, y1 = scene.area_m
mapper = birdsight.Mapper(scene.rig)
watcher = Watcher({"the west half": box(x0, y0, (x0 + x1) / 2, y1)})

for time_s in np.arange(0, scene.sightings.frame_time_s.max(), STEP_S):
    people = mapper.update(scene.sightings.between(time_s, time_s + STEP_S))
    for event in watcher.update(people, time_s):
        print(f"{event.time_s:5.1f} s: person {event.id} {event.kind}s {event.name}")
