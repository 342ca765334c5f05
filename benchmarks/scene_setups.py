"""The footage that scene_models.py makes for itself. Each is kept in its folder."""

from dataclasses import replace

import av
import numpy as np

from birdsight import io, simulation
from birdsight.core import Sightings, Tracks
from birdsight.pipeline.scenes import save_scene
from birdsight.simulation.presets import Behaviour, Scenario, SimulatedCamera, aimed_camera, random_lens


def crowd_scene(folder):
    """Fourteen people on 7×7 m, and the time at which learning ends."""
    if not (folder / "scene.json").exists():
        save_scene(simulation.simulate("demo", 0, duration_s=40, people=14), folder, videos=True)
    return folder, 28


def floor_scene(folder):
    """Seven 1080p cameras round 12×36 m, at two frames a second, and the time at which learning ends."""

    def scenario(rng):
        size, cameras = (1920, 1080), []
        stands = [(-2, -3, 6, 9), (14, -3, 6, 9), (-2, 39, 6, 27), (14, 39, 6, 27), (-4, 10, 6, 19), (16, 26, 6, 17)]
        for index, (x, y, *target) in enumerate([*stands, (16, 12, 5, 20)]):
            camera = aimed_camera(
                rng, f"c{index}", size, random_lens(rng, size, 65), (x, y, rng.uniform(3.5, 5)), (*target, 0.5)
            )
            cameras.append(SimulatedCamera(camera, 2))
        paths_m, nowhere = np.array([(0.3, 0.3, 11.7, 35.7)]), np.empty((0, 2))
        return Scenario(tuple(cameras), (0, 0, 12, 36), paths_m, nowhere, 24, 50, behaviour=Behaviour(leaves=0))

    if not (folder / "scene.json").exists():
        simulation.PRESETS["floor"] = scenario
        save_scene(simulation.simulate("floor"), folder, videos=True)
    return folder, 40


def repeated_run(run, videos, folder, length_s, times):
    """A run and its footage, played over and over."""
    if (folder / "tracks.csv").exists():
        return folder
    shifts_s = length_s * np.arange(times)
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    for video in videos.iterdir():
        _repeat(video, folder / "videos" / video.name, shifts_s)
    seen, tracks = io.read_sightings(run / "sightings.parquet"), io.read_tracks(run / "tracks.csv")
    parts = [replace(seen, frame_time_s=seen.frame_time_s + by) for by in shifts_s]
    io.write_sightings(Sightings.concatenate(parts), folder / "sightings.parquet")
    io.write_rig(io.read_rig(run / "rig.json"), folder / "rig.json")
    io.write_tracks(
        Tracks.concatenate([replace(tracks, time_s=tracks.time_s + by) for by in shifts_s]), folder / "tracks.csv"
    )
    return folder


def _repeat(video, out, shifts_s):
    """By copying its packets, which takes no time."""
    with av.open(out, "w") as target:
        for shift_s in shifts_s:
            with av.open(video) as source:
                if not target.streams:
                    stream = target.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda packet: packet.dts is not None, source.demux(video=0)):
                    ticks = round(shift_s / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + ticks, packet.dts + ticks, stream
                    target.mux(packet)
