"""Runs the commands and code of the tutorials, as their pages have them, on less footage."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, birdsight, shorter):
    text = (DOCS / page).read_text()
    for long, short in shorter.items():
        assert text.count(long) == 1
        text = text.replace(long, short)
    for command, file, content, code in re.findall(
        r"^    (\S[^\n]*)$|`(\S+)`:\n\n```json\n(.*?)```|```python\n(.*?)```", text, re.MULTILINE | re.DOTALL
    ):
        if file:
            Path(file).write_text(content)
        elif code:
            exec(code, {})
        elif (words := shlex.split(command))[0] == "cp":
            shutil.copy(*words[1:])
        else:
            ending = birdsight(*words[1:])
            assert (words[0], ending.status) == ("birdsight", 0), ending.err
    names = {path.name for path in Path("out/stats").iterdir()} | {path.stem for path in Path("out/stats").iterdir()}
    names |= {name for path in Path("out/stats").glob("*.csv") for name in pd.read_csv(path, nrows=0)}
    looked_up = re.search(r"\| Where to look.*?\n\n", text, re.DOTALL)[0].partition("\n")[2]
    assert set(re.findall(r"`(.*?)`", looked_up)) - {"shop"} <= names


@pytest.mark.slow
def test_a_shops_week(birdsight):
    shorter = {
        "--hours 72": "--start 2026-03-24T09:10 --hours 0.04",
        "2026-03-29 --hours 12": "2026-03-29T09:10 --hours 0.01",
        "sightings --out out": "sightings --out out --rig shop/rig.json",  # placing the cameras takes long
    }
    follow("shop.md", birdsight, shorter)
    days = pd.read_csv("out/stats/zones_by_day.csv").query("zone == 'shop'")
    assert days.from_local.str[:10].tolist() == [f"2026-03-{day}" for day in range(24, 30)]
    assert days.mean_present.notna().tolist() == [True, False, False, False, False, True]
    staff = pd.read_csv("shop/truth/people.csv").query("staff").id
    true = pd.read_csv("shop/truth/visits.csv").query("zone == 'shop'")
    true = true[~true.id.isin(staff)]
    found = pd.read_csv("tuesday/zones.csv").set_index("zone")
    assert found.total_dwell_s["shop"] == pytest.approx((true.leave_s - true.enter_s).sum(), rel=0.05)


def test_a_study_of_a_crowd(birdsight):
    follow("crowd.md", birdsight, {"--duration 180": "--duration 15"})
    truth = pd.read_csv("scene/truth.csv")
    density = len(truth.query("abs(x_m) < 4 and abs(y_m) < 4")) / truth.time_s.nunique() / 64
    assert pd.read_csv("out/stats/zones.csv").density_per_m2[0] == pytest.approx(density, rel=0.05)
