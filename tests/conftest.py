import importlib
import json
import os
import runpy
import signal
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from birdsight import io

pytest_plugins = ["economy"]

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run side by side
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, and so would children


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real recordings are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def judged(shared):
    """What the recordings' own scorer prints for these arguments."""
    main = runpy.run_path(str(shared / "score.py"))["main"]

    def judge(*arguments):
        with patch("sys.argv", ["score.py", *map(str, arguments)]), redirect_stdout(StringIO()) as printed:
            main()
        return json.loads(printed.getvalue())

    return judge


@pytest.fixture(scope="session")
def hard_scenes(shared):
    """The generator that comes with the recordings."""
    with pytest.MonkeyPatch.context() as patched:
        patched.syspath_prepend(shared / "cases")
        return importlib.import_module("scenes")


@pytest.fixture
def site(hard_scenes, tmp_path):
    """Writes one of its scenes, and gives the sightings and the true rig."""

    def write(name, seed, change=lambda scene: scene):
        rng = np.random.default_rng(seed)
        hard_scenes.write_scene(change(getattr(hard_scenes, name)(rng)), rng, tmp_path)
        return io.read_sightings(tmp_path / "detections.csv"), io.read_rig(tmp_path / "rig.json")

    return write


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    import transformers as t

    t.set_seed(0)
    folder = tmp_path_factory.mktemp("resnet")
    config = t.ResNetConfig(embedding_size=16, hidden_sizes=[16] * 4, depths=[1] * 4, layer_type="basic")
    t.ResNetModel(config).save_pretrained(folder)
    t.ConvNextImageProcessorPil().save_pretrained(folder)
    return str(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr}"
    return report
