"""The one place that fetches, loads and compiles networks."""

import os

# Before any of these libraries is imported: each would report its use to its makers.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
