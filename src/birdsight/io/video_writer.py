"""Pictures to an H.264 video."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from birdsight.core import Array
from birdsight.io.files import SIGNATURE, PathLike, whole_file

TICK_S = Fraction(1, 90_000)


def write_video(path: PathLike, frames: Iterable[tuple[float, Array]]) -> None:
    """From times, which must rise from zero or later, and (H, W, 3) RGB pictures."""
    import av  # slow to import, and work on sightings needs none

    with whole_file(path) as staged, av.open(str(staged), "w") as container:
        container.metadata["comment"] = SIGNATURE
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21", "bf": "0"})
        codec = stream.codec_context
        stream.time_base = codec.time_base = TICK_S
        for index, (time_s, picture) in enumerate(frames):
            if index == 0:
                codec.height, codec.width = picture.shape[:2]
                codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts, frame.time_base = round(time_s / TICK_S), TICK_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
