"""Opens a folder of exports with the other programs' own libraries, and prints what they find as JSON.

Runs in the peers' environment, where only birdsight's core can be imported.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pedpy
import pycolmap
import supervision
from aniposelib.cameras import CameraGroup
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from trackeval.datasets import MotChallenge2DBox
from trackeval.metrics import CLEAR, Identity

from birdsight import Sightings

folder = Path(sys.argv[1])
points = np.load(folder / "points.npy")


def colmap():
    model = pycolmap.Reconstruction(folder / "colmap")
    (folder / "binary").mkdir()
    model.write_binary(folder / "binary")
    return [[model.images[n].project_point(point).tolist() for point in points] for n in sorted(model.images)]


def anipose():
    group = CameraGroup.load(str(folder / "calibration.toml"))
    return {"names": group.get_names(), "pixels": group.project(points).tolist()}


def trajectories():
    loaded = pedpy.load_trajectory(trajectory_file=folder / "pedpy.txt")
    speeds = pedpy.compute_individual_speed(traj_data=loaded, frame_step=1)
    rows = loaded.data[["frame", "id", "x", "y"]].to_numpy().tolist()
    return {"fps": loaded.frame_rate, "rows": rows, "speed": speeds["speed"].median()}


def crowd():
    tracks = pedpy.load_trajectory(trajectory_file=folder / "crowd.txt")
    area, line = pedpy.MeasurementArea([(-2, -2), (2, -2), (3, 2), (-2, 2)]), pedpy.MeasurementLine([(0, -9), (0, 9)])
    step, sided = round(tracks.frame_rate / 2), pedpy.SpeedCalculation.BORDER_SINGLE_SIDED
    speeds = pedpy.compute_individual_speed(traj_data=tracks, frame_step=step, speed_calculation=sided)
    density = pedpy.compute_classic_density(traj_data=tracks, measurement_area=area)["density"].to_numpy()
    speed = pedpy.compute_mean_speed_per_frame(traj_data=tracks, individual_speed=speeds, measurement_area=area)
    crossed = pedpy.compute_n_t(traj_data=tracks, measurement_line=line)[1].sort_values("id")
    cells = pedpy.compute_individual_voronoi_polygons(
        traj_data=tracks, walkable_area=pedpy.WalkableArea([(-40, -40), (40, -40), (40, 40), (-40, 40)])
    )
    neighbours = pedpy.compute_neighbors(cells, as_list=False)
    distances = pedpy.compute_neighbor_distance(traj_data=tracks, neighborhood=neighbours)
    return {
        "density": density.tolist(),
        "speed": np.average(speed["speed"], weights=density),
        "crossed_s": (crossed["frame"] / tracks.frame_rate).tolist(),
        "nearest": distances.groupby(["id", "frame"])["distance"].min().mean(),
    }


def mot():
    dataset = MotChallenge2DBox(
        {"GT_FOLDER": str(folder), "GT_LOC_FORMAT": "{gt_folder}/truth.txt", "TRACKERS_FOLDER": str(folder)}
        | {"TRACKERS_TO_EVAL": ["."], "TRACKER_SUB_FOLDER": "", "SEQ_INFO": {"mot": 200}, "SKIP_SPLIT_FOL": True}
        | {"BENCHMARK": "MOT15", "PRINT_CONFIG": False}
    )
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data(".", "mot"), "pedestrian")
    clear, identity = (metric({"PRINT_CONFIG": False}).eval_sequence(data) for metric in (CLEAR, Identity))
    return {"MOTA": 100 * clear["MOTA"], "IDF1": 100 * identity["IDF1"]}


def mcap():
    found = {"frames": [], "markers": []}
    with (folder / "tracks.mcap").open("rb") as file:
        for _, channel, record, message in make_reader(file, True, [DecoderFactory()]).iter_decoded_messages():
            for each in message.markers if channel.topic == "/people" else ():
                place = each.pose.position
                found["markers"].append([record.log_time / 1e9, each.ns, each.id, each.action, place.x, place.y])
            for each in () if channel.topic == "/people" else message.transforms:
                place, turn, stamp = each.transform.translation, each.transform.rotation, each.header.stamp
                pose = [place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w]
                found["frames"].append([channel.topic, each.child_frame_id, stamp.sec + stamp.nanosec / 1e9, *pose])
    return found


def detections():
    boxes, names = np.array([[1.0, 2, 30, 80], [50, 50, 90, 70]]), {"class_name": np.array(["person", "dog"])}
    frames = [
        supervision.Detections(boxes, confidence=np.array([0.9, 0.8]), data=names),
        supervision.Detections.empty(),
    ]
    seen = Sightings.concatenate(
        [Sightings.from_supervision(each, "door", n, (640, 480)) for n, each in enumerate(frames)]
    )
    return [seen.frame_time_s.tolist(), seen.boxes.tolist(), seen.score.tolist()]


print(json.dumps({job.__name__: job() for job in (colmap, anipose, trajectories, crowd, mot, mcap, detections)}))
