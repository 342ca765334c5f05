"""Boxes from a detector of your own → a map, saved for `birdsight view` and as a pandas frame.

python examples/own_detector.py out
"""

import sys

import birdsight
from birdsight.simulation import simulate


def detections():
    """Stands in for your detector: each frame's camera, time, boxes, scores and size."""
    seen = simulate("demo", seed=0).sightings
    for frame, (camera, time_s) in enumerate(zip(seen.frame_camera, seen.frame_time_s, strict=True)):
        own = seen.frame == frame
        yield seen.cameras[camera], time_s, seen.boxes[own], seen.score[own], seen.image_sizes[camera]


# With supervision, a frame is birdsight.Sightings.from_supervision(detections, camera, time_s, size).
frames = [
    birdsight.Sightings.from_arrays(camera, time_s, boxes, size, scores)
    for camera, time_s, boxes, scores, size in detections()
]
result = birdsight.run(birdsight.Sightings.concatenate(frames))  # in a notebook, `result` shows as the map
result.save(sys.argv[1])

print(f"{len(result.rig.placed)} cameras placed")
print(result.tracks.to_pandas().groupby("id")["speed_m_s"].describe().round(2))
