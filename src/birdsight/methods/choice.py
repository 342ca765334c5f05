"""The choice of method, checked before any work is done and without importing PyTorch for the default one."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from birdsight.core import Array, InputError, Rig
from birdsight.inputs import Inputs
from birdsight.settings import InputSettings
from birdsight.store import Result
from birdsight.tracking import within

if TYPE_CHECKING:
    from birdsight.methods.graph_paper.inference import PaperMethod

log = logging.getLogger(__name__)


def paper_method(inputs: Inputs, known_length: object = None, odometry: object = None) -> "PaperMethod | None":
    """None for the default method."""
    if paper := _loaded(inputs.settings, known_length or odometry):
        paper.check(inputs)
    return paper


def _loaded(reading: InputSettings, knowledge: object = None) -> "PaperMethod | None":
    if reading.method not in ("default", "paper"):
        raise InputError(f"There is no method {reading.method!r}. Choose default or paper.")
    if reading.method == "default":
        if reading.model:
            raise InputError("--model is for --method paper, or is a scene model for `run` on footage.")
        return None
    if knowledge or reading.appearance:
        raise InputError("--method paper goes by its own networks: it takes no known length, odometry or --appearance.")
    from birdsight.methods.graph_paper.inference import PaperMethod

    return PaperMethod(reading)


def method_appearance(settings: InputSettings) -> Callable[[Array, Array], Array] | None:
    """The chosen method's own appearance model, if it has one. Detection loads it by this, also on Dask's workers."""
    return paper.describe if (paper := _loaded(settings)) else None


def has_scene_model(reading: InputSettings) -> bool:
    if reading.model is None or reading.method != "default":
        return False
    from birdsight.methods.scfusion.model import is_scene_model

    if not is_scene_model(Path(reading.model)):
        raise InputError(
            f"{reading.model} is not a scene model from `adapt` or `train scfusion`. "
            "Any other --model is for --method paper."
        )
    return True


def by_scene_model(
    opened: Inputs, given: Rig | None, reading: InputSettings, online: bool, area: Array | None, progress: bool
) -> Result | str:
    """The result, or the reason why the general detector has to do the job."""
    from birdsight.methods.scfusion.mapper import map_with_model
    from birdsight.methods.scfusion.model import SceneModel
    from birdsight.methods.scfusion.monitor import ModelMismatchError, resynchronised

    if opened.footage.keys() != opened.image_sizes.keys():
        raise InputError("A scene model looks at pictures. Give footage, not sightings.")
    model = SceneModel.load(Path(reading.model or ""))
    try:
        mapped = partial(map_with_model, model, opened.footage, reading=reading, online=online, progress=progress)
        result = mapped(given)
        if not (online and given) and (
            rig := resynchronised(result.rig, result.tracks, opened.footage, reading, progress)
        ):
            result = mapped(rig)
        return replace(result, tracks=within(result.tracks, area))
    except ModelMismatchError as unfit:
        afresh = "" if given else " The cameras are placed afresh, so the map's frame may not be the model's."
        log.warning("The model %s is not used: %s. The general detector takes over.%s", reading.model, unfit, afresh)
        return str(unfit)
