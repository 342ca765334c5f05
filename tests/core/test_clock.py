from dataclasses import replace
from datetime import UTC, date, datetime, time

import numpy as np
import pytest

from birdsight import io
from birdsight.core import Camera, Clock, InputError, Lens, Rig, Sightings, Tracks
from birdsight.inputs import Inputs
from birdsight.settings import InputSettings
from birdsight.store import FinishedRun, Result

BERLIN = Clock("Europe/Berlin")
NINE_S = datetime(2027, 1, 5, 8, tzinfo=UTC).timestamp()  # in Berlin
ONE_DAY_S = NINE_S - 3600, NINE_S + 15 * 3600


@pytest.mark.parametrize(
    "typed",
    [
        *("2027-01-05 09:00", "2027-1-5  9:00", "2027-01-05T09:00:00.000", "2027-01-05 03:00-05:00", "9:00"),
        *("2027-01-05 08:00Z", "2027-01-05 10:00 +02:00", "2027-01-05 08:00 UTC", str(NINE_S), NINE_S),
        *(
            datetime(2027, 1, 5, 9),
            datetime(2027, 1, 5, 8, tzinfo=UTC),
            time(9),
            np.datetime64("2027-01-05T09:00", "ns"),
        ),
    ],
)
def test_all_ways_to_give_a_time_agree(typed):
    assert InputSettings(typed).span_on(BERLIN, ONE_DAY_S) == (NINE_S, np.inf)


def test_a_date_is_its_midnight_on_the_recordings_own_timestamps():
    clock = Clock("Europe/Berlin", NINE_S)
    assert InputSettings(date(2027, 1, 5), "2027-01-05 24:00").span_on(clock) == (-9 * 3600, 15 * 3600)


@pytest.mark.parametrize(
    ("options", "clock", "cause"),
    [
        ({"start": "2027-01-05"}, None, "not known when this recording began"),
        ({"start": "09:00"}, BERLIN, "runs from 2027-01-05 to 2027-01-06"),
        ({"end": "2026-10-25 02:30"}, BERLIN, r"came twice.*02:30:00\+02:00' or .*02:30:00\+01:00'"),
        ({"end": "2027-03-28 02:30"}, BERLIN, "does not exist"),
        ({"start": "2027-01-05", "end": "2027-01-05"}, BERLIN, "must come before"),
        ({"start": "05/01/2027"}, BERLIN, "takes seconds, or a local time"),
        ({"timezone": "Berlin"}, BERLIN, "such as Europe/Berlin, not 'Berlin'"),
    ],
)
def test_unclear_times_are_refused(options, clock, cause):
    with pytest.raises(InputError, match=cause):
        InputSettings(**options).span_on(clock, (NINE_S, NINE_S + 86400))


def test_a_tables_dates_are_utc_unless_a_zone_is_given(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text(f"time_s,x_m,y_m\n2027-01-05 09:00:00,0,0\n2027-01-05T09:00:01+01:00,0,0\n{NINE_S + 2},0,0\n")
    assert (io.read_points(path)[0] - NINE_S).tolist() == [1, 2, 3600]
    assert (io.read_points(path, "Europe/Berlin")[0] - NINE_S).tolist() == [0, 1, 2]
    path.write_text("time_s,x_m,y_m\n2026-10-25 02:30:00,0,0\n")
    with pytest.raises(InputError, match="line 2: this time came twice"):
        io.read_points(path, "Europe/Berlin")


def test_sightings_keep_their_calendar(tmp_path):
    seen = Sightings.from_arrays("door", np.arange(4) * 60.0, [[1, 1, 5, 9]] * 4, (64, 48))
    seen = replace(seen, clock=Clock("Europe/Berlin", NINE_S))
    io.write_sightings(seen, tmp_path / "seen.parquet")
    chosen = Inputs(tmp_path / "seen.parquet", InputSettings("09:01", "09:03")).sightings(False)
    assert (chosen.clock, chosen.frame_time_s.tolist()) == (seen.clock, [60, 120])


def test_a_run_keeps_the_calendar_of_its_reference_camera(tmp_path):
    seen = Sightings.from_arrays(["a", "b"], 0.0, [[1, 1, 5, 9]] * 2, (64, 48))
    seen = replace(seen, clock=Clock("Europe/Berlin", NINE_S), clock_hints_s=np.array([[8.0], [0.0]]))
    with pytest.raises(InputError, match="8 s apart"):
        Inputs(seen, InputSettings("2027-01-05 09:00"))
    pose = np.array([[1, 0, 0, 0], [0, 0, 1, -4], [0, -1, 0, 2], [0, 0, 0, 1]], float)
    rig = Rig((Camera("a", (64, 48), Lens("pinhole", 50.0, 50.0, 32.0, 24.0, (0.0,) * 5), pose),))
    tracks = Tracks(np.array([0.0, 90.0]), np.ones(2, int), np.zeros((2, 2)), np.zeros(2), np.zeros(2))
    Result(seen, rig, tracks).save(tmp_path)
    assert FinishedRun(tmp_path).chosen_s("09:01", None) == (52, np.inf)
    assert FinishedRun(tmp_path, timezone="utc").clock == Clock("UTC", NINE_S + 8)
