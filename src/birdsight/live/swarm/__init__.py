"""A swarm on Zenoh: nodes publish sightings, and any number of mappers agree on one map of them."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports, require_extra

if TYPE_CHECKING:
    from birdsight.live.swarm.transport import Network
else:
    __getattr__, __dir__ = lazy_exports(__name__)

for _module in ("zenoh", "msgpack", "cryptography"):
    require_extra("swarm", _module, "A swarm")
