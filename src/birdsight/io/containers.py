"""Opening FFmpeg's containers alike in every version of PyAV."""

import warnings
from typing import Any

import av
from av.container import InputContainer

# Cameras write tags that are not UTF-8. Before version 19, PyAV refuses such a file unless it is told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


def open_container(source: str, options: dict[str, str], **others: Any) -> InputContainer:
    # Which options apply is known only once the source has answered.
    warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
    container: InputContainer = av.open(source, "r", container_options=options, **others, **LENIENT)
    return container
