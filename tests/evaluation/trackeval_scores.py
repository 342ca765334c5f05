"""Prints TrackEval's scores of the truth and tracks in an .npz. Runs in the peers' environment, without birdsight."""

import json
import sys

import numpy as np
from trackeval.datasets import MotChallenge2DBox
from trackeval.metrics import CLEAR, HOTA, Identity

with np.load(sys.argv[1]) as file:
    truth, found = file["truth"], file["found"]  # rows of time, id, x, y
for table in (truth, found):
    table[:, 1] = np.unique(table[:, 1], return_inverse=True)[1]
instants = [(truth[truth[:, 0] == time], found[found[:, 0] == time]) for time in np.unique(truth[:, 0])]
data = {
    "num_timesteps": len(instants),
    "num_gt_ids": int(truth[:, 1].max()) + 1,
    "num_tracker_ids": int(found[:, 1].max()) + 1,
    "num_gt_dets": len(truth),
    "num_tracker_dets": sum(len(given) for _, given in instants),
    "gt_ids": [true[:, 1].astype(int) for true, _ in instants],
    "tracker_ids": [given[:, 1].astype(int) for _, given in instants],
    "similarity_scores": [MotChallenge2DBox._calculate_euclidean_similarity(a[:, 2:], b[:, 2:]) for a, b in instants],
}
quiet = {"PRINT_CONFIG": False}
clear, identity, hota = (metric.eval_sequence(data) for metric in (CLEAR(quiet), Identity(quiet), HOTA()))
scores = {
    "MOTA": 100 * clear["MOTA"],
    "MOTP": 100 * (2 * clear["MOTP"] - 1),  # its similarity falls to 0 at twice the gate
    "MT": 100 * clear["MTR"],
    "ML": 100 * clear["MLR"],
    "id_switches": clear["IDSW"],
    "IDF1": 100 * identity["IDF1"],
    "HOTA": 100 * hota["HOTA"].mean(),
}
print(json.dumps({name: float(score) for name, score in scores.items()}))
