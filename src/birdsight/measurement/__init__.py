"""Which sightings are one person, and where each puts them. Shared by registration, fusion and tracking."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.measurement.assignment import Assignment, add_pair, assign
    from birdsight.measurement.box_model import (
        BORDER,
        BY_FOOT_RADIUS,
        BY_GIRTH,
        BY_STATURE,
        BY_X,
        BY_Y,
        BY_Z,
        EDGE_COLUMNS,
        EDGE_NOISE,
        FOOT_RADIUS_M,
        GIRTH,
        PART_HEIGHT_M,
        PIXEL,
        UNIFIED,
        VIEW,
        Lifted,
        View,
        body_edges,
        edge_error,
        invert_symmetric,
        is_cut,
        lift,
        make_view,
        project,
        rough_rays,
        shared_area,
    )
    from birdsight.measurement.human import (
        JOINT_HEIGHTS,
        SKELETON,
        STATURE_SPREAD_M,
        SURE_JOINT_SCORE,
        facing,
        sure_joints,
        unit_appearance,
    )
    from birdsight.measurement.jit import Record, cached_njit, chance, inner, kernel, softplus, variable
    from birdsight.measurement.people import (
        CROWD_PER_M2,
        EXPECTED,
        FIX,
        INDEPENDENT_S,
        LOOK_SIZE,
        STANDING_M_S,
        STATURE_SPREAD,
        WALKING_SPREAD_M_S,
        log_normal,
        sum_rows,
    )
    from birdsight.measurement.tracklets import link_boxes
else:
    __getattr__, __dir__ = lazy_exports(__name__)
