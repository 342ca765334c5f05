"""What keeps the whole suite within its five minutes. A plugin of conftest.py."""

import gc
from functools import lru_cache

import pytest

# Numba's kernels and the converted detector each take long to make, and are then kept on disk. So one worker starts
# with tests that need the kernels, and the other with tests that need the detector. Neither waits or repeats the other.
KERNELS_FIRST = ("analytics/test_examples", "registration/test_moving", "registration/", "tracking/", "fusion/")
NETWORKS_FIRST = (
    "perception/test_detector",
    "perception/",
    "distillation/",
    "simulation/",
    "networks/",
    "paper/",
    "scene/",
)
THEN_WITH_NETWORKS = ("pipeline/", "cli/")  # where the detector is loaded already
SIZES_KEPT = 8


def pytest_collection_modifyitems(items):
    def among(starts):
        named = [(item, item.nodeid.removeprefix("tests/")) for item in items]
        return list(dict.fromkeys(item for start in starts for item, name in named if name.startswith(start)))

    first, second = among(KERNELS_FIRST), among(NETWORKS_FIRST + THEN_WITH_NETWORKS)
    chosen = {*first, *second}
    rest = [item for item in items if item not in chosen]
    cut = max(len(items) // 2 - len(first), 0)  # each of the two workers is dealt one half
    items[:] = first + rest[:cut] + second + rest[cut:]


def pytest_collection_finish():
    """Compilers make millions of small objects, and each full collection would walk all of PyTorch's too."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


@pytest.fixture(scope="session", autouse=True)
def _networks_are_loaded_once():
    """Loading the detector for one input size takes as long as ten pictures do."""
    from birdsight.perception.runtime import checkpoint as cache
    from birdsight.perception.runtime import inference

    load, first = inference.OpenVinoNetwork._compile, {}

    @lru_cache(SIZES_KEPT)
    def loaded(model, size):
        return load(first[model], size)

    def load_once(network, size):
        model = network._checkpoint.fingerprint, network._task, network.workers, cache.cache_folder()
        first.setdefault(model, network)
        return loaded(model, size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference.OpenVinoNetwork, "_compile", load_once)
        yield
