"""Whether `stats` adds up over splits of a run, and how a strip's visits depend on its width.

    python benchmarks/stats_splits.py RUN

RUN is what `birdsight run` makes of terrace's detections. The line and the strips lie along y = 6 m.
"""

import sys
from itertools import pairwise

import numpy as np
from shapely import LineString, box

import birdsight
from birdsight.store import FinishedRun

STRIPS = {f"{width_m} m": box(-5, 6 - width_m / 2, 10, 6 + width_m / 2) for width_m in (0.5, 0.2, 0.1)}
SHAPES = {"line": LineString([(-5, 6), (10, 6)]), **STRIPS, "square": box(-1, 4, 2, 7)}


def main(run):
    tracks, rng = FinishedRun(run).tracks, np.random.default_rng(0)
    whole, first_s, last_s = birdsight.stats(tracks, SHAPES), *tracks.time_s[[0, -1]]
    print(
        f"{whole.lines['crossings'][0]} crossings; visits:",
        dict(zip(STRIPS, whole.zones["visits"].tolist(), strict=False)),
    )
    splits = [[second] for second in range(int(first_s) + 1, int(last_s))]
    splits += [sorted(rng.uniform(first_s, last_s, 9).tolist()) for _ in range(30)]
    wrong, worst_s = 0, 0.0
    for cuts_s in splits:
        parts = [
            birdsight.stats(tracks, SHAPES, start=start, end=end) for start, end in pairwise([None, *cuts_s, None])
        ]
        wrong += sum(part.lines["crossings"][0] for part in parts) != whole.lines["crossings"][0]
        worst_s = max(worst_s, *abs(sum(part.zones["total_dwell_s"] for part in parts) - whole.zones["total_dwell_s"]))
    print(f"{len(splits)} splits: the crossings differ in {wrong}, and dwell by at most {worst_s:.2g} s")


if __name__ == "__main__":
    main(sys.argv[1])
