"""Live maps: cameras and swarms on a network, and where their people are published."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.live.session import LiveMap, live_map
    from birdsight.live.state import Snapshot
    from birdsight.live.swarm.keys import AUTHORITY, make_keys
    from birdsight.live.swarm.node import publish
    from birdsight.live.swarm.transport import Network
else:
    __getattr__, __dir__ = lazy_exports(__name__)
