"""Files in and out. Footage is in `io.footage`, apart, because its libraries are slow to import."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.io.containers import write_video
    from birdsight.io.documents import Document, read_document, write_document
    from birdsight.io.files import (
        ASIDE,
        SIGNATURE,
        PathLike,
        check_writable,
        existing_file,
        is_own,
        read_text,
        settle,
        whole_file,
        whole_files,
        write_text,
    )
    from birdsight.io.footage.finding import FOOTAGE_ENDINGS, find_footage
    from birdsight.io.footage.sampling import SAME_SHAPE, Footage, Sampling, described, with_own_odometry
    from birdsight.io.formats.calibration import UNKNOWN_SIZE, Foreign, settled, unit_length_m
    from birdsight.io.formats.frames import Filming
    from birdsight.io.formats.geojson import (
        Drawing,
        drawing_content,
        parse_drawing,
        read_drawing,
        write_drawing,
        write_tracks_geojson,
    )
    from birdsight.io.formats.mcap import write_mcap
    from birdsight.io.formats.overlays import Overlay, read_overlay, read_plan, write_overlay
    from birdsight.io.formats.parsing import parsing, visible
    from birdsight.io.formats.pins import Pins, read_pins
    from birdsight.io.formats.rigs import COLMAP_FILES, read_foreign_rig, write_foreign_rig
    from birdsight.io.formats.sightings import read_foreign_sightings, sightings_files
    from birdsight.io.formats.trajectories import resampled, write_mot, write_pedpy
    from birdsight.io.names import (
        OTHERS,
        Fps,
        by_camera,
        check_named_rates,
        plain_name,
        rate_of,
        recording_order,
        tidy_name,
    )
    from birdsight.io.rigs import DISTORTION_TERMS, RigFile, read_rig, rig_document, rig_from, write_rig
    from birdsight.io.scenes import read_scene, write_scene
    from birdsight.io.sightings import read_sightings, write_sightings
    from birdsight.io.streams.addresses import Address, is_address, shown, split_name, stand_in
    from birdsight.io.streams.connection import OPENING_S, Clock, Connection, StreamClock, check_connections, now
    from birdsight.io.streams.decoding import Decoder, Picture, Tape
    from birdsight.io.streams.security import named_streams, tls_context
    from birdsight.io.tables import FORMULA, open_table, write_table
    from birdsight.io.tracks import (
        CAMERAS_HEADER,
        PAGE_S,
        TRACKS_HEADER,
        Odometry,
        Page,
        PageWriter,
        dated,
        holds_points,
        pages,
        poses_at,
        read_odometry,
        read_page,
        read_points,
        read_tracks,
        track_lines,
        tracks_of,
        write_camera_paths,
        write_tracks,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)
