"""Sightings → Rig: each camera's lens, place and clock, and a verdict on it."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.registration.calibration import calibrate, calibrate_groups, warn_of_unused
    from birdsight.registration.fixed.calibration import calibrate_part, on_reference_clock
    from birdsight.registration.fixed.given import (
        is_synchronised,
        mount_fits_people,
        rig_evidence,
        without_stale_history,
    )
    from birdsight.registration.fixed.history import RigHistory, checked
    from birdsight.registration.fixed.known import FEWEST_PINS, Known, KnownLength, Pin
    from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE
    from birdsight.registration.graph import (
        AHEAD_DEG,
        SAME_INSTANT_S,
        Edge,
        Order,
        floor_pose,
        instants,
        path_lengths,
        traverse,
        with_path,
    )
    from birdsight.registration.moving.calibration import MOST_MOVING, without_place
    from birdsight.registration.online.calibrator import same_pose
    from birdsight.registration.online.cameras import LiveCameras
    from birdsight.registration.single_frame.search import place_each_instant
else:
    __getattr__, __dir__ = lazy_exports(__name__)
