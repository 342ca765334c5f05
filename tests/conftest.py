import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run side by side


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real recordings are not in ../shared")
    return folder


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
