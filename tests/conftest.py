import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the real recordings are not in ../shared")
    return folder
