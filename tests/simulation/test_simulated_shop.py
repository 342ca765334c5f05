from datetime import datetime

import numpy as np
import pytest

from birdsight.core import InputError, Tracks
from birdsight.simulation import Shop


def test_a_week_is_seven_days_with_the_nights_missing_and_one_hour_less_before_sunday():
    spans_s = np.array([day.span_s for day in Shop(hours=84).days()])
    assert (np.diff(spans_s, axis=1) == 12 * 3600).all()
    assert (np.diff(spans_s[:, 0]) / 3600).tolist() == [24, 24, 24, 24, 24, 23]
    with pytest.raises(InputError, match="hours at most"):
        Shop(hours=1e6)


def test_a_day_does_not_depend_on_what_else_is_filmed():
    *_, later = Shop(3, datetime(2026, 3, 23, 19, 59), 11 / 60).days()
    (alone,) = Shop(3, datetime(2026, 3, 24, 8, 5), 5 / 60).days()
    first, second = (day.sightings(list(day.stretches())[-1]) for day in (later, alone))
    assert len(first) > 1000
    assert np.array_equal(first.boxes, second.boxes) and np.array_equal(first.time_s, second.time_s)


def test_the_true_visits_are_those_of_the_true_tracks():
    (day,) = Shop(1, datetime(2026, 3, 28, 8, 20), 0.5).days()
    tracks, visits = Tracks.concatenate([day.tracks(crowd) for crowd in day.stretches()]), day.truth()["visits"]
    in_fruit = tracks.inside((0, 5.5, 2.6, 9.5))
    assert (visits["leave_s"] - visits["enter_s"])[visits["zone"] == "fruit"].sum() == pytest.approx(
        len(in_fruit), 0.02
    )
    served = set(visits["id"][visits["outcome"] == "served"])
    assert len(served) > 5 and len(served ^ set(visits["id"][visits["zone"] == "till"])) <= 3  # some are cut off
