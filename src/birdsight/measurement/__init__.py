"""The human model, the box model and assignment, which registration, fusion and tracking share."""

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
        PART_HEIGHT_M,
        PIXEL,
        UNIFIED,
        VIEW,
        Lifted,
        View,
        body_edges,
        draw_boxes,
        edge_error,
        invert_symmetric,
        is_cut,
        lift,
        make_view,
        project,
        project_points,
        rough_rays,
        shared_area,
    )
    from birdsight.measurement.human import (
        CROWD_PER_M2,
        FAST_M_S,
        FOOT_RADIUS_M,
        GIRTH,
        JOINT_HEIGHTS,
        SKELETON,
        STANDING_M_S,
        STATURE_SPREAD,
        STATURE_SPREAD_M,
        SURE_JOINT_SCORE,
        WALKING_SPREAD_M_S,
        facing,
        sure_joints,
        unit_appearance,
    )
    from birdsight.measurement.jit import Record, cached_njit, inner, kernel, sigmoid, softplus, variable
    from birdsight.measurement.matching import match_chances
    from birdsight.measurement.records import DETECTION, INDEPENDENT_S, PREDICTION, REID_SIZE, sum_rows
    from birdsight.measurement.tracklets import link_boxes
else:
    __getattr__, __dir__ = lazy_exports(__name__)
