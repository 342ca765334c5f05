"""Files in and out. Footage is in `io.footage`, apart, because its libraries are slow to import."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.io.calibrations import COLMAP_FILES, export_rig, import_rig
    from birdsight.io.calibrations.conversion import UNKNOWN_SIZE, normalised_cameras, unit_length_m
    from birdsight.io.detections import import_sightings, sightings_files
    from birdsight.io.detections.frames import VideoInfo
    from birdsight.io.documents import Document, read_document, write_document
    from birdsight.io.files import (
        SIGNATURE,
        STAGING_PREFIX,
        atomic_file,
        atomic_files,
        check_writable,
        existing_file,
        file_name,
        is_own,
        locked,
        parsing,
        read_text,
        recover_folder,
        visible,
        write_text,
    )
    from birdsight.io.footage import FOOTAGE_ENDINGS, find_footage
    from birdsight.io.footage.base import SAME_SHAPE, Footage, Sampling, described, with_own_odometry
    from birdsight.io.footage.exports.layouts import exported_camera
    from birdsight.io.footage.pictures import read_still
    from birdsight.io.footage.video import write_video
    from birdsight.io.geojson import (
        ConflictError,
        Drawing,
        drawing_content,
        parse_drawing,
        read_drawing,
        write_drawing,
        write_tracks_geojson,
    )
    from birdsight.io.georeferencing import Overlay, Pins, read_overlay, read_pins, read_plan, write_overlay
    from birdsight.io.lazy_sightings import (
        ADDED,
        GAP_FRAMES,
        GAP_S,
        NO_SIGHTINGS,
        SIGHTINGS,
        Index,
        LazySightings,
        added_files,
        frame_bins,
        joined_stretches_s,
        open_sightings,
        read_sightings,
    )
    from birdsight.io.lazy_tracks import (
        LazyTracks,
        OrderedCsv,
        TracksBetween,
        TracksWriter,
        mapped_tracks,
        open_tracks,
        whole_tracks,
        write_tracks,
    )
    from birdsight.io.masks import MASKS, Masks, read_masks, write_masks
    from birdsight.io.mcap import write_mcap
    from birdsight.io.names import (
        CAMERAS_HEADER,
        DATE_FORMAT,
        DISTORTION_TERMS,
        OTHERS,
        TRACKS_HEADER,
        by_camera,
        check_named_rates,
        dated,
        plain_name,
        rate_of,
        recording_order,
        tidy_name,
    )
    from birdsight.io.rigs import RigFile, read_rig, rig_document, rig_from, write_rig
    from birdsight.io.scenes import read_scene, write_scene, writing_shop
    from birdsight.io.sightings import write_boxes, write_sightings
    from birdsight.io.streams import Address, is_address, redact_argument, redacted, split_name
    from birdsight.io.streams.connection import (
        OPENING_S,
        Clock,
        Connection,
        StreamClock,
        check_connections,
        named_streams,
        now,
    )
    from birdsight.io.streams.consumers import Decoder, Picture, StreamRecorder
    from birdsight.io.streams.feeds import Exposure, Feed, Pose, pose_of, transform_of
    from birdsight.io.streams.ros import join_ros
    from birdsight.io.streams.security import tls_context
    from birdsight.io.tables import csv_lines, open_table, write_pieces, write_table
    from birdsight.io.tracks import (
        Odometry,
        PoseRow,
        holds_points,
        parse_path_lines,
        parse_track_lines,
        path_lines,
        poses_at,
        read_odometry,
        read_points,
        read_tracks,
        track_lines,
        write_camera_paths,
    )
    from birdsight.io.trajectories import write_mot, write_mot_boxes, write_pedpy
    from birdsight.io.workbook import write_workbook
    from birdsight.settings import PathLike
else:
    __getattr__, __dir__ = lazy_exports(__name__)
