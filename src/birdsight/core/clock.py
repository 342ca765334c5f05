"""The calendar of a recording whose start is known, and the dates and times that users type."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core.arrays import Array, InputError

QUARTER_HOUR_S = 900  # clocks are put forward and back at multiples of this


@dataclass(frozen=True)
class Clock:
    timezone: str = "UTC"  # an IANA name
    zero_s: float = 0.0  # the Unix time of timestamp 0. It is 0 where timestamps are Unix times

    def local(self, time_s: float) -> datetime:
        return datetime.fromtimestamp(self.zero_s + time_s, ZoneInfo(self.timezone))

    def text(self, time_s: float) -> str:
        return f"{self.local(round(time_s, 3)):%Y-%m-%d %H:%M:%S}"

    def time_s(self, moment: datetime) -> float:
        """One without an offset is a local time."""
        return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))).timestamp() - self.zero_s

    def readings_s(self, wall_s: ArrayLike) -> Array:
        """(N, 2) timestamps of local times that were counted as if they were UTC: before and after a change of clocks.

        The two are mostly the same. The first is less in the repeated hour, and greater in the missing one.
        """
        wall_s = np.atleast_1d(np.asarray(wall_s, float))
        quarters_s, index = np.unique(wall_s // QUARTER_HOUR_S * QUARTER_HOUR_S, return_inverse=True)
        walls = (datetime.fromtimestamp(each, UTC).replace(tzinfo=None) for each in quarters_s.tolist())
        read_s = np.reshape([self.time_s(wall.replace(fold=fold)) for wall in walls for fold in (0, 1)], (-1, 2))
        return np.asarray(wall_s[:, None] + (read_s - quarters_s[:, None])[index])

    def typed_s(self, moment: date | time, option: str, span_s: tuple[float, float] | None) -> float:
        """A date is its first moment. A time of day is on the only day of the recording, which runs `span_s`."""
        if isinstance(moment, time):
            days = (
                sorted({self.local(each).date() for each in (span_s[0], max(span_s[0], span_s[1] - 1))})
                if span_s
                else []
            )
            if len(days) != 1:
                why = f"the recording runs from {days[0]} to {days[1]}" if days else "the recording's day is not known"
                raise InputError(f"{option} {moment} needs a date, since {why}. Write it like '2027-01-05 {moment}'.")
            moment = datetime.combine(days[0], moment)
        if not isinstance(moment, datetime):
            return self.time_s(datetime.combine(moment, time()))
        first_s, second_s = (self.time_s(moment.replace(fold=fold)) for fold in (0, 1))
        if moment.tzinfo or moment.fold or first_s == second_s:
            return self.time_s(moment)
        if first_s > second_s:
            raise InputError(f"{option} {moment} does not exist in {self.timezone}: the clocks were put forward.")
        choices = " or ".join(f"'{self.local(each)}'" for each in (first_s, second_s))
        raise InputError(
            f"{option} {moment} came twice in {self.timezone}, as the clocks were put back. Write {choices}."
        )


def parse_moment(given: object, option: str) -> float | date | time:
    """Seconds, or a date, a time of day or both as ISO 8601 has them. Noughts in front may be left out."""
    if isinstance(given, date | time):
        return given
    if isinstance(given, np.datetime64):  # which would otherwise pass for a number
        given = str(given.astype("datetime64[us]"))
    with suppress(ValueError, TypeError):
        return float(given)  # type: ignore[arg-type]
    text = re.sub(r"(?<![\d.,])(\d)(?!\d)", r"0\1", " ".join(str(given).upper().split()))
    text = re.sub(r" ?(Z|UTC)$", "+00:00", re.sub(r"(?<=:\d\d) (?=[-+])", "", text))
    with suppress(ValueError, OverflowError):
        if re.match(r"\d\d:\d\d", text):
            return time.fromisoformat(text)
        day = date.fromisoformat(text[:10])
        if re.fullmatch("[ T]24:00(:00)?", text[10:]):
            return day + timedelta(1)
        return datetime.fromisoformat(text) if text[10:] else day
    raise InputError(f"{option} takes seconds, or a local time like 2027-01-05 or '2027-01-05 09:00', not {given!r}.")
