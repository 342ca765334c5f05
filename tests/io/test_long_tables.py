from dataclasses import replace

import numpy as np

from birdsight import io, simulation
from birdsight.io import tables as table_writer


def test_sightings_that_are_written_in_parts_come_back_whole(tmp_path, monkeypatch):
    seen = simulation.simulate("demo", 0, duration_s=2).sightings
    seen = replace(seen, appearance=np.random.default_rng(0).random((len(seen), 5)).astype(np.float16))
    monkeypatch.setattr(table_writer, "WIDE_ROWS", len(seen) // 3)
    io.write_sightings(seen, path := tmp_path / "camera=x [1]" / "a.parquet")
    read = io.read_sightings(path)
    assert (list(path.parent.iterdir()), read.cameras) == ([path], seen.cameras)
    for name in ("frame", "frame_time_s", "boxes", "appearance"):
        np.testing.assert_array_equal(getattr(read, name), getattr(seen, name))
