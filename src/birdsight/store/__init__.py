"""What birdsight keeps on disk: a run's folder, a live map's folder, and their frame."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.store.corrections import CORRECTIONS, Correction, Kind, Pick, change_corrections, read_corrections
    from birdsight.store.editing import SAME_M, ShapeEditor, folder_key, save_shapes, zones_lock
    from birdsight.store.finished import (
        DESCRIPTION,
        FinishedRun,
        Input,
        group_folder,
        group_folders,
        is_run,
        used_rig_file,
    )
    from birdsight.store.frames import (
        ZONES,
        FrameMove,
        GroupMove,
        as_drawing,
        laid_overlays,
        overlay_file,
        own_pictures,
        read_shapes,
        standing_pins,
        total,
    )
    from birdsight.store.live_folder import (
        CAMERAS,
        FRAMES,
        MANIFEST,
        PARTITION_S,
        RECORDED,
        RECORDED_HEADER,
        RIG,
        TRACKS,
        LiveFolder,
        Manifest,
        Partition,
        PartitionWriter,
        check_not_live,
        is_live,
        partitions,
        running_line,
    )
    from birdsight.store.result import Result, is_pinned, is_recording_of, saved, start_s, store_rig
    from birdsight.store.run_folder import (
        FILM,
        HEAT_MAP,
        PLOTS,
        RUN_FILES,
        SIGHTINGS,
        TRACKS_FILE,
        WORKBOOK,
        Change,
        Contents,
        camera_times_s,
        check_output,
        check_run_folder,
        earlier_folder,
        read_groups,
        set_aside_stale,
        store,
        stored_sightings,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)
