from dataclasses import replace

import pytest

import birdsight
from birdsight.cli import main
from birdsight.core import Scale
from birdsight.core.frames import Sim2
from birdsight.simulation import simulate


@pytest.fixture(scope="module")
def scene():
    return simulate("demo", 0, duration_s=12)


@pytest.fixture
def run(scene, tmp_path):
    """The scene's truth as a run's folder, in a frame of its own and a tenth too small."""
    move = Sim2(0.54 + 0.72j, 3 - 8j)
    rig = replace(move.rig(scene.rig), scale=Scale("assumed stature", 1.7))
    birdsight.Result(scene.sightings, rig, move.tracks(scene.truth)).save(tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def command(capsys):
    """Runs birdsight, and gives its exit status and all that it printed."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, "".join(capsys.readouterr())

    return run_command
