"""Moves the tuned constants by 30 %, a group at a time, and compares the scores with those of the code as it is.

    python benchmarks/sensitivity.py count [SOURCE]         # how many constants there are, and how many are tuned
    python benchmarks/sensitivity.py sweep FOLDER [GROUP...]

A constant is tuned if its own comment, or the one that opens its block, says so. Each group runs twice on a copy of the
source. The first run moves each constant up or down at random, and the second moves each the other way. A share over
one half moves by 30 % of what it lacks of 1. Whole numbers stay whole.
"""

import ast
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parent / "src"
# The files of each group, and the groups of regression.py that try them.
GROUPS = {
    "measurement": (["measurement/*"], ["real", "few"]),
    "fusion": (["fusion/*"], ["given"]),
    "tracking": (["tracking/*"], ["given"]),
    "single-view": (
        ["registration/fixed/" + name for name in ("tracklets", "single_view", "ground_plane")],
        ["real", "few"],
    ),
    "search": (["registration/fixed/" + name for name in ("voting", "incremental", "verification")], ["real", "few"]),
    "adjustment": (["registration/fixed/*adjustment", "registration/fixed/pose_changes"], ["real", "few"]),
    "moving": (["registration/moving/*", "registration/single_frame/*"], ["moving"]),
}


def constants(text):
    """Each numeric constant of a module: its numbers' nodes, and whether it is tuned."""
    lines = text.splitlines()
    for node in ast.parse(text).body:
        if isinstance(node, ast.Assign) and re.match(r"[A-Z][A-Z\d_]*\b", lines[node.lineno - 1]):
            parts = list(ast.walk(node.value))
            numbers = [each for each in parts if isinstance(each, ast.Constant) and type(each.value) in (int, float)]
            if numbers and not any(isinstance(each, (ast.Call, ast.Subscript)) for each in parts):
                block = "\n".join(lines[: node.lineno]).rsplit("\n\n")[-1].splitlines()
                said = [line for line in block if line.startswith("#")] + block[-1:]
                names = [each for each in ast.walk(node.targets[0]) if isinstance(each, ast.Name)]
                yield len(names), numbers, any(re.search("#.*tuned", line, re.IGNORECASE) for line in said)


def moved(text, rng, way):
    lines = [line.encode() for line in text.split("\n")]
    numbers = [number for _, own, tuned in constants(text) if tuned for number in own]
    for node in sorted(numbers, key=lambda node: -node.col_offset):
        factor, value, line = 1 + 0.3 * way * rng.choice((-1, 1)), node.value, lines[node.lineno - 1]
        new = 1 - (1 - value) * factor if 0.5 < value < 1 else value * factor
        written = repr(round(new) if isinstance(value, int) else new).encode()
        lines[node.lineno - 1] = line[: node.col_offset] + written + line[node.end_col_offset :]
    return b"\n".join(lines).decode()


def count(source=SOURCE):
    found = [(names, tuned) for file in Path(source).rglob("*.py") for names, _, tuned in constants(file.read_text())]
    print(
        f"{sum(names for names, _ in found)} constants, {sum(names * tuned for names, tuned in found)} marked as tuned"
    )


def regression(source, *arguments):
    command = [sys.executable, HERE / "regression.py", *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, check=True)


def sweep(folder, *groups):
    folder, groups = Path(folder), groups or GROUPS
    regression(SOURCE, "record", folder / "unmoved", *{scenes for group in groups for scenes in GROUPS[group][1]})
    for group in groups:
        patterns, scenes = GROUPS[group]
        for way in (1, -1):
            out, rng = folder / f"{group}{way:+}", random.Random(0)
            shutil.copytree(SOURCE, out / "src", ignore=shutil.ignore_patterns("__pycache__"))
            for file in sorted(file for pattern in patterns for file in out.glob(f"src/birdsight/{pattern}.py")):
                file.write_text(moved(file.read_text(), rng, way))
            print(f"== {out.name}", flush=True)
            regression(out / "src", "record", out, *scenes)
            regression(SOURCE, "compare", folder / "unmoved", out)


if __name__ == "__main__":
    {"count": count, "sweep": sweep}[sys.argv[1]](*sys.argv[2:])
