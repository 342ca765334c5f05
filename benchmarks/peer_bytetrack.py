"""Times `trackers`' ByteTrack, one per camera, on the boxes that tracking_speed.py saves. Runs in the peers' Python."""

import sys
import time

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

saved = dict(np.load(sys.argv[1]))
starts, seconds = saved["frame_starts"], 0.0
for camera in np.unique(saved["frame_camera"]):
    frames = np.flatnonzero(saved["frame_camera"] == camera)
    rows = [slice(starts[frame], starts[frame + 1]) for frame in frames]
    detections = [sv.Detections(saved["boxes"][own], confidence=saved["score"][own]) for own in rows]
    tracker = ByteTrackTracker(frame_rate=(len(frames) - 1) / np.ptp(saved["frame_time_s"][frames]))
    began = time.process_time()
    for frame in detections:
        tracker.update(frame)
    seconds += time.process_time() - began
print(seconds)
