"""The user's inputs and rig, opened and checked, and the detection that turns footage into sightings."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.inputs.cluster import Workers, connected
    from birdsight.inputs.dating import chosen_s, dated
    from birdsight.inputs.lens_cues import read_backgrounds
    from birdsight.inputs.recording import record
    from birdsight.inputs.resuming import Unfinished
    from birdsight.inputs.rigs import (
        SAME_SHAPE,
        check_cameras,
        check_numbering,
        given_masks,
        given_rig,
        measured,
        moving_cameras,
        read_any_rig,
        taken_as_given,
        whole_rig,
        with_described,
    )
    from birdsight.inputs.scheduling import detect_footage
    from birdsight.inputs.sources import (
        Inputs,
        InputsLike,
        given_students,
        holds_sightings,
        is_table,
        named_path,
        named_paths,
        named_texts,
        read_any_sightings,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)
