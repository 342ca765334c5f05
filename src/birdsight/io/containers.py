"""Opening FFmpeg's containers alike in every version of PyAV.

Pictures to an H.264 video.
"""

import warnings
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from birdsight.core import Array
from birdsight.io.files import SIGNATURE, PathLike, atomic_file

# Cameras write tags that are not UTF-8. Before version 19, PyAV refuses such a file unless it is told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


def open_container(source: str, options: dict[str, str], **others: Any) -> InputContainer:
    # Which options apply is known only once the source has answered.
    warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
    container: InputContainer = av.open(source, "r", container_options=options, **others, **LENIENT)
    return container


TICK_S = Fraction(1, 90_000)


def write_video(path: PathLike, frames: Iterable[tuple[float, Array]]) -> None:
    """From times, which must rise from zero or later, and (H, W, 3) RGB pictures."""
    import av  # slow to import, and work on sightings needs none

    with atomic_file(path) as staged, av.open(str(staged), "w") as container:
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
