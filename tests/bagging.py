"""Writes bags for tests and benchmarks."""

from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from birdsight.core import pose_from_angles

KINDS = ("ros1", "sqlite", "mcap")
UNIX_S = 1_700_000_040  # a whole minute
LATENCY_S = 0.03


@cache
def types(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return store


@contextmanager
def bag(path, kind="ros1", compression=None):
    """`compression` is BZ2 or LZ4 for ROS 1, and FILE, MESSAGE or STORAGE for ROS 2."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "ros1":
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        yield Recorder(writer, kind == "ros1")


class Recorder:
    def __init__(self, writer, is_ros1):
        self.writer, self.is_ros1, self.store, self.connections = writer, is_ros1, types(is_ros1), {}

    def raw(self, topic, time_s, data, size, encoding, step, big=False, **when):
        layout = {"width": size[0], "height": size[1], "encoding": encoding, "step": step, "is_bigendian": int(big)}
        self.send(topic, "sensor_msgs/msg/Image", time_s, data=np.frombuffer(bytes(data), np.uint8), **layout, **when)

    def picture(self, topic, time_s, picture, **when):
        self.raw(topic, time_s, picture.tobytes(), picture.shape[1::-1], "rgb8", 3 * picture.shape[1], **when)

    def compressed(self, topic, time_s, picture, ending=".jpg", format="rgb8; jpeg compressed bgr8", **when):
        data = cv2.imencode(ending, picture[..., ::-1] if picture.ndim == 3 else picture)[1].ravel()
        self.send(topic, "sensor_msgs/msg/CompressedImage", time_s, format=format, data=data, **when)

    def info(self, topic, time_s, size, k, d=(), model="plumb_bob", p=None, r=None, binning=0, roi=(0,) * 4, **when):
        p = np.reshape(k, (3, 3)) @ np.eye(3, 4) if p is None else p
        arrays = {"d": d, "k": k, "r": np.eye(3) if r is None else r, "p": p}
        arrays = {name.upper() if self.is_ros1 else name: np.ravel(each).astype(float) for name, each in arrays.items()}
        window = self.new("sensor_msgs/msg/RegionOfInterest", roi[0], roi[1], roi[3], roi[2], False)
        rest = {"distortion_model": model, "binning_x": binning, "binning_y": binning, "roi": window}
        self.send(topic, "sensor_msgs/msg/CameraInfo", time_s, width=size[0], height=size[1], **arrays, **rest, **when)

    def odometry(self, topic, time_s, pose, child="base_link", frame="odom", **when):
        place, turn = self.parts(pose, "Point")
        still = self.new("geometry_msgs/msg/Twist", *[self.new("geometry_msgs/msg/Vector3", 0, 0, 0)] * 2)
        pose = self.new(
            "geometry_msgs/msg/PoseWithCovariance", self.new("geometry_msgs/msg/Pose", place, turn), np.zeros(36)
        )
        twist = self.new("geometry_msgs/msg/TwistWithCovariance", still, np.zeros(36))
        self.send(
            topic, "nav_msgs/msg/Odometry", time_s, child_frame_id=child, pose=pose, twist=twist, frame=frame, **when
        )

    def link(self, parent, child, pose, time_s=0, topic="/tf_static"):
        transform = self.new("geometry_msgs/msg/Transform", *self.parts(pose, "Vector3"))
        stamped = self.new("geometry_msgs/msg/TransformStamped", self.header(time_s, parent), child, transform)
        self.write(topic, self.new("tf2_msgs/msg/TFMessage", [stamped]), UNIX_S + time_s)

    def send(self, topic, kind, time_s, frame="optical", stamp_s=None, **fields):
        """`stamp_s` is a header stamp that is not from the recorder's clock."""
        message = self.new(kind, header=self.header(time_s, frame, stamp_s), **fields)
        self.write(topic, message, UNIX_S + time_s + LATENCY_S)

    def write(self, topic, message, recorded_s):
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, kind, typestore=self.store)
        data = (self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr)(message, kind)
        self.writer.write(self.connections[topic], round(recorded_s * 1e6) * 1000, data)

    def header(self, time_s, frame, stamp_s=None):
        stamp_ns = UNIX_S * 10**9 + round(time_s * 1e9) if stamp_s is None else round(stamp_s * 1e9)
        stamp = self.new("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9))
        return self.new("std_msgs/msg/Header", *[0] * self.is_ros1, stamp, frame)

    def parts(self, pose, place):
        turn = self.new("geometry_msgs/msg/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        return self.new(f"geometry_msgs/msg/{place}", *pose[:3, 3]), turn

    def new(self, kind, *values, **fields):
        return self.store.types[kind](*values, **fields)


OPTICAL = pose_from_angles((0, 0, 0), 0, 0, 0)


def body(x_m=0, y_m=0, z_m=0, yaw_deg=0, pitch_deg=0):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("ZY", [yaw_deg, pitch_deg], degrees=True).as_matrix()
    pose[:3, 3] = x_m, y_m, z_m
    return pose
