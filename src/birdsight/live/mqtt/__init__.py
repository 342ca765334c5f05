"""People, counts and events for an MQTT broker."""

from typing import TYPE_CHECKING

from birdsight._imports import require_extra
from birdsight.core import InputError
from birdsight.live.messages import EventLog
from birdsight.settings import PathLike

if TYPE_CHECKING:
    from birdsight.live.mqtt.sender import Sender


def connect(address: str | None, ca: PathLike | None, discovery: str, events: EventLog) -> "Sender | None":
    """It does not wait for the broker, which may be down."""
    if address is None:
        if ca is not None:
            raise InputError("--mqtt-ca needs --mqtt.")
        return None
    require_extra("mqtt", "paho", "--mqtt")
    from birdsight.live.mqtt.sender import Sender, Topics, parse_broker

    broker = parse_broker(address, ca)
    return Sender(broker, Topics(broker.prefix, discovery), events)
