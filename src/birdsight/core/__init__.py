"""The types that pass between the stages. NumPy only, no I/O."""

from birdsight.core import stretches
from birdsight.core.arrays import Array, InputError, as_numbers, run_starts
from birdsight.core.clock import QUARTER_HOUR_S, Clock, parse_moment
from birdsight.core.frames import SAME_FRAME_M, SAME_PLACES_M, Marks, Sim2, chained, frame_change, landmarks, since, tie
from birdsight.core.geometry import (
    STRAIGHT_DOWN_DEG,
    ahead,
    area_polygon,
    box_intersections,
    box_iou,
    fit_similarity,
    moved_pose,
    pose_angles,
    pose_from_angles,
    snapped,
)
from birdsight.core.lens import WIDEST_RAD, Lens, fisheye, pinhole
from birdsight.core.parts import APART_M, part_of, part_origin_m
from birdsight.core.rig import (
    ASSUMED_STATURE_M,
    GROUND,
    MOST_CAMERAS,
    Camera,
    Level,
    Link,
    Mount,
    Move,
    Platform,
    Rig,
    Scale,
    Verdict,
    corrected,
    uncorrected,
)
from birdsight.core.sightings import (
    FRAME_COLUMNS,
    JOINT_NAMES,
    OPTIONAL_COLUMNS,
    PERSON_CLASSES,
    SPARSE_COLUMNS,
    LensCues,
    Sightings,
    numbered_person,
    packed,
    unpacked,
)
from birdsight.core.synchronisation import (
    FORGOTTEN_S,
    LONGEST_LAG_S,
    SIMULTANEOUS_S,
    Frame,
    Instant,
    Synchroniser,
    common_instants,
    nearest,
)
from birdsight.core.tracks import UNIX_TIME_S, Tracks, TrackSource, person_colours
