"""The graph-registration paper's experiments, on birdsight's simulator. These are not figures of the paper's data.

    python benchmarks/paper.py table2

The first one draws the scenes and trains, which takes about eight minutes of one core.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from paper_setup import ABLATIONS, FULL, PREPARED, UNPREPARED, Setup
from scipy.optimize import linear_sum_assignment

import birdsight
from birdsight import io
from birdsight.core.geometry import ahead
from birdsight.evaluation import path_errors
from birdsight.methods.graph_paper.model import SHIPPED, PaperModel, load_loconet
from birdsight.methods.graph_paper.propagation import Thresholds
from birdsight.methods.graph_paper.validation import (
    ANGLES_DEG,
    DISTANCES_M,
    SIMILARITIES,
    evaluate,
    predict,
    sweep_thresholds,
)

SHELF = Path(__file__).resolve().parents[2] / "shared/data/shelf"
ORDERS = ("breadth-first", "depth-first", "straight")
SUMMARY = ("Placed", "Cameras", "Found", "People")


def table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def percent(share):
    return f"{100 * share:.0f} %"


def mean(sizes):
    return f"{sizes[:, 0].mean():.2f} m, {sizes[:, 1].mean():.1f}°" if len(sizes) else ""


def median(sizes):
    return "{:.2f} m, {:.1f}°".format(*np.median(sizes[:, :2], axis=0))


def summary(found):
    return percent(found.placed), mean(found.cameras), percent(found.found), mean(found.people)


def table2(setup):
    """Breadth-first against depth-first and against every camera straight to the root."""
    model, rows = setup.model(), {"Cameras": [], "People": []}
    for name, instants in setup.tests.items():
        predictions = predict(model, instants)
        for order in ORDERS:
            found = evaluate(predictions, model.thresholds, order)
            for kind, sizes, share in (("Cameras", found.cameras, found.placed), ("People", found.people, found.found)):
                bands = [(sizes[:, :1] < (0.5, 1, 1.5)).mean(axis=0), (sizes[:, 1:2] < (5, 10, 15)).mean(axis=0)]
                within = [" / ".join(f"{100 * each:.0f}" for each in shares) for shares in bands]
                rows[kind].append((name, order, percent(share), mean(sizes), *within))
    for kind, share in (("Cameras", "Placed"), ("People", "Found")):
        table((kind, "Order", share, "Mean error", "% < 0.5 / 1 / 1.5 m", "% < 5 / 10 / 15°"), rows[kind])


def table3(setup, start=PREPARED):
    """The ablations, each with thresholds swept for it."""
    variants = [*((name, name, ORDERS[0]) for name in ABLATIONS), (ORDERS[1], FULL, ORDERS[1])]
    for test in ("csrd-o", "csrd"):
        rows = []
        for label, name, order in (*variants, (start, start, ORDERS[0])):
            model = setup.model(name) if name == start else setup.model(name, start)
            found = evaluate(predict(model, setup.tests[test]), model.thresholds, order)
            rows.append((label, model.thresholds.similarity, *summary(found)))
        table((test, "Similarity", *SUMMARY), rows)


def unprepared(setup):
    """The same ablations with no preparation: from the shipped LocoNet and random last layers."""
    table3(setup, UNPREPARED)


def sweep(setup):
    """Each threshold in turn on the validation scenes, with the other two as chosen."""
    model = setup.model()
    predictions, chosen = predict(model, setup.validation), model.thresholds
    print(f"Chosen: {chosen}\n")
    rows = [("published", Thresholds())]
    rows += [(f"similarity {each:g}", replace(chosen, similarity=each)) for each in SIMILARITIES[12::4]]
    rows += [(f"distance {each:g} m", replace(chosen, distance_m=each)) for each in DISTANCES_M]
    rows += [(f"angle {each:g}°", replace(chosen, angle_deg=each)) for each in ANGLES_DEG]
    found = [(label, evaluate(predictions, thresholds)) for label, thresholds in rows]
    cells = [(label, *summary(each), percent(each.doubled), f"{each.pairing:.2f}") for label, each in found]
    table(("Threshold", *SUMMARY, "Doubled", "Pairs' F1"), cells)


def paths(setup):
    """Error by the number of links to the root. Depth-first supplies the long paths."""
    model, rows = setup.model(), []
    predictions = predict(model, setup.tests["csrd-o"])
    for order in ORDERS[:2]:
        cameras = evaluate(predictions, model.thresholds, order).cameras
        for length in np.unique(cameras[:, 2]):
            sizes = cameras[cameras[:, 2] == length]
            rows.append((order, int(length), len(sizes), mean(sizes), median(sizes)))
    table(("Order", "Links", "Cameras", "Mean error", "Median"), rows)


def of_first(sample, cameras):
    rows = sample.true.camera < cameras
    columns = {name: getattr(sample, name)[rows] for name in ("joints", "appearance", "person", "true")}
    return replace(sample, world_from=sample.world_from[:cameras], **columns)


def views(setup):
    """Error with only the first few cameras."""
    model, rows = setup.model(), []
    for count in range(2, 6):
        fewer = [of_first(sample, count) for sample in setup.tests["csrd-o"]]
        rows.append((count, *summary(evaluate(predict(model, fewer), model.thresholds))))
    table(("Views", *SUMMARY), rows)


def causes(setup):
    """What the errors on csrd-o come of, and what a user gets without training or without pictures."""
    model, shipped, instants = setup.model(), PaperModel.load(), setup.tests["csrd-o"]
    predictions = predict(model, instants)
    # Each person's features in columns of their own: strangers are then as unlike as can be, and the rest stay.
    apart = [np.eye(t.sample.present)[t.sample.person, :, None] * t.features[:, None] for t in predictions]
    same_only = [replace(t, features=each.reshape(len(each), -1)) for t, each in zip(predictions, apart, strict=True)]
    general = predict(shipped, instants)
    rows = [
        ("trained", evaluate(predictions, model.thresholds)),
        ("trained, with no stranger ever paired", evaluate(same_only, model.thresholds)),
        ("shipped", evaluate(general, shipped.thresholds)),
        ("shipped, without pictures", evaluate([replace(t, features=None) for t in general], shipped.thresholds)),
    ]
    table(("Model", *SUMMARY), [(label, *summary(found)) for label, found in rows])


def shelf(setup):
    """`run --method paper` on TUM's shelf: real joints and no pictures, with the true lenses and mounts."""
    true = io.read_scene(SHELF)
    result = birdsight.run(SHELF / "detections.csv", rig=true.rig, method="paper")
    cameras = path_errors(result.rig, true.rig, result.rig.move_times_s)[:, 1:].reshape(-1, 2)
    root, people = true.rig.reference.world_from_camera, []
    turn, shift_m = ahead(root) / 1j, complex(*root[:2, 3])
    for time_s in np.unique(true.truth.time_s):
        found, wanted = (each[abs(each.time_s - time_s) < 0.01] for each in (result.tracks, true.truth))
        apart_m = abs((turn * (found.xy_m @ (1, 1j)) + shift_m)[:, None] - wanted.xy_m @ (1, 1j))
        rows, columns = linear_sum_assignment(apart_m)  # the boxes have no ids, so each label takes the nearest
        turned = turn * np.exp(1j * np.radians(found.heading_deg[rows] - wanted.heading_deg[columns]))
        people += zip(apart_m[rows, columns], abs(np.angle(turned, deg=True)), strict=True)
    placed, people = cameras[np.isfinite(cameras[:, 0])], np.array(people)
    cells = percent(len(placed) / len(cameras)), mean(placed), percent(len(people) / len(true.truth)), mean(people)
    table((*SUMMARY, "Cameras' median", "People's"), [(*cells, median(placed), median(people))])


def ship(setup):
    """Writes the shipped model: the trained appearance layers, beside the general LocoNet that is there."""
    model = replace(setup.model(), loconet=load_loconet())
    model.thresholds = sweep_thresholds(predict(model, setup.validation))
    model.save(SHIPPED)


if __name__ == "__main__":
    experiments = {
        each.__name__: each for each in (table2, table3, unprepared, sweep, paths, views, causes, shelf, ship)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    listing = "\n".join(f"{name}: {each.__doc__}" for name, each in experiments.items())
    parser.add_argument("experiments", nargs="+", choices=experiments, help=listing)
    parser.add_argument("--cache", type=Path, default=Path("out/paper"), help="delete it after changing the code")
    arguments = parser.parse_args()
    shared = Setup(arguments.cache)
    for name in arguments.experiments:
        experiments[name](shared)
