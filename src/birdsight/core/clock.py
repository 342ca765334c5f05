"""The calendar of a recording whose start is known."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class Clock:
    timezone: str = "UTC"  # an IANA name
    zero_s: float = 0.0  # the Unix time of timestamp 0. It is 0 where timestamps are Unix times

    def local(self, time_s: float) -> datetime:
        return datetime.fromtimestamp(self.zero_s + time_s, ZoneInfo(self.timezone))

    def time_s(self, moment: datetime) -> float:
        """One without an offset is a local time."""
        return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))).timestamp() - self.zero_s
