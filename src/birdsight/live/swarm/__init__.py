"""A swarm on Zenoh: nodes publish sightings, and any number of mappers agree on one map of them."""

from birdsight._imports import require_extra

for _module in ("zenoh", "msgpack", "cryptography"):
    require_extra("swarm", _module, "A swarm")
