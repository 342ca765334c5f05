from dataclasses import dataclass

import pytest

from birdsight.cli import main


@dataclass
class Ending:
    status: int
    out: str
    err: str


@pytest.fixture
def birdsight(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Ending(ending.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="package")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    with pytest.raises(SystemExit, match="0"):
        main(["simulate", "demo", "--seed", "1", "--out", str(folder)])
    return folder
