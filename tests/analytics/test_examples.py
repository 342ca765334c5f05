import re
import runpy
from pathlib import Path

from birdsight.io import read_rig

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    def printed(name):
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    monkeypatch.setattr("sys.argv", ["example", str(tmp_path)])
    assert printed("own_detector.py").split()[0] == str(len(read_rig(tmp_path / "rig.json").cameras))
    counted = printed("pin_and_count.py")
    assert 0.9 < float(re.search(r"Scaled by (\S+)", counted)[1]) < 1.1
    assert "middle" in counted
    assert (tmp_path / "pedpy.txt").stat().st_size > 1000
    assert {"enters", "leaves"} <= set(printed("live_events.py").split())
    assert len(list(EXAMPLES.glob("*.py"))) == 3
