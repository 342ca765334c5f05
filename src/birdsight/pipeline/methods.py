"""The choice of method, checked before any work is done and without importing PyTorch for the default one."""

from typing import TYPE_CHECKING

from birdsight.core import InputError
from birdsight.pipeline.settings import Reading

if TYPE_CHECKING:
    from birdsight.pipeline.paper import PaperMethod

NEEDS_JOINTS = (
    "--method paper needs people's joints. Give sightings that have them, or footage and --pose: a transformers pose "
    "model such as usyd-community/vitpose-base-simple, or MediaPipe's pose_landmark_full.tflite."
)


def paper_method(
    reading: Reading, filmed: bool, known_length: object = None, odometry: object = None
) -> "PaperMethod | None":
    """None for the default method."""
    if reading.method not in ("default", "paper"):
        raise InputError(f"There is no method {reading.method!r}. Choose default or paper.")
    if reading.method == "default":
        if reading.model:
            raise InputError("--model is for --method paper. Give both, or neither.")
        return None
    if known_length or odometry or reading.appearance:
        raise InputError("--method paper goes by its own networks: it takes no known length, odometry or --appearance.")
    if filmed and not reading.pose:
        raise InputError(NEEDS_JOINTS)
    from birdsight.pipeline.paper import PaperMethod

    return PaperMethod(reading)
