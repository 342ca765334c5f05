import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from birdsight.perception.runtime.checkpoint import cached


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("BIRDSIGHT_CACHE", str(tmp_path))
    return []


def read(builds, fail=False):
    def build(folder):
        builds.append(folder)
        (folder / "model.bin").write_text("weights")
        time.sleep(0.05)
        if fail:
            raise KeyboardInterrupt

    return (cached("key", build) / "model.bin").read_text()


def test_runs_at_once_build_once(builds):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [builds] * 4)) == ["weights"] * 4
    assert len(builds) == 1


def test_a_damaged_or_interrupted_entry_is_built_again(builds, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        read(builds, fail=True)
    assert read(builds) == "weights"
    (tmp_path / "key" / "model.bin").write_text("weighty")
    assert read(builds) == "weights"
    assert len(builds) == 3
