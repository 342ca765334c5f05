"""Opens the workbook of `stats` in LibreOffice, and compares each cell's type and value with the tables.

Needs `soffice`, which Debian has in libreoffice-calc. The tracks are two true hours of the simulated shop, either side
of a night, and its queue is named =1+1.
"""

import subprocess
from collections import Counter
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
from shapely import LineString, box

import birdsight
from birdsight.analytics import Shapes
from birdsight.core import Tracks
from birdsight.simulation import DOOR_LINE, ROLES, ZONES_M, Shop

TABLE, OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))


def cells(row):
    """As LibreOffice holds them: a number, a date, text or None."""
    for cell in row:
        assert f"{TABLE}formula" not in cell.attrib
        kind = cell.get(f"{OFFICE}value-type")
        if kind == "date":
            value = datetime.fromisoformat(cell.get(f"{OFFICE}date-value"))
        else:
            value = kind and (
                "".join(cell.itertext()).strip() if kind == "string" else float(cell.get(f"{OFFICE}value"))
            )
        yield from [value] * min(int(cell.get(f"{TABLE}number-columns-repeated", 1)), 99)


def agrees(found, wanted):
    if wanted != wanted or wanted == "":
        return found is None
    if isinstance(wanted, datetime):
        return isinstance(found, datetime) and abs(found - wanted).total_seconds() < 0.02
    return found == wanted if isinstance(wanted, str) else isinstance(found, float) and abs(found - wanted) < 6e-4


def main():
    days = Shop(200, datetime(2026, 3, 28, 19), 2).days()
    tracks = Tracks.concatenate([day.tracks(crowd, 4) for day in days for crowd in day.stretches()])
    shapes = Shapes({name: box(*each) for name, each in ZONES_M.items()} | {"door": LineString(DOOR_LINE)}, roles=ROLES)
    shapes = shapes.renamed({name: name for name in shapes} | {"queue": "=1+1"}, "")
    with TemporaryDirectory() as folder:
        stats = birdsight.stats(tracks, shapes, timezone="Europe/Berlin", out=folder)
        command = [
            "soffice",
            f"-env:UserInstallation={Path(folder).as_uri()}/office",
            "--headless",
            "--convert-to",
            "fods",
        ]
        subprocess.run([*command, "figures.xlsx"], cwd=folder, check=True, capture_output=True)
        sheets = {
            each.get(f"{TABLE}name"): each for each in ElementTree.parse(f"{folder}/figures.fods").iter(f"{TABLE}table")
        }
    counts = Counter()
    for name in sheets.keys() & stats.tables.keys() - {"heat_map"}:
        table = stats.tables[name]
        head, *rows = (list(cells(row)) for row in sheets[name].iter(f"{TABLE}table-row"))
        for key, column in table.items():
            for row, wanted in zip(rows[: len(column)], column.tolist(), strict=True):
                kind = (
                    "blank"
                    if wanted != wanted or wanted == ""
                    else "=1+1"
                    if wanted == "=1+1"
                    else type(wanted).__name__
                )
                counts[kind, "right" if agrees(row[head.index(key)], wanted) else "WRONG"] += 1
    print(f"{len(sheets)} sheets;", ", ".join(f"{count} {kind} {how}" for (kind, how), count in sorted(counts.items())))
    grid = [value for row in list(sheets["heat_map"].iter(f"{TABLE}table-row"))[1:] for value in list(cells(row))[1:]]
    print(f"The heat map sums to {sum(filter(None, grid)):.0f} s of {np.nansum(stats.heat_maps[0].seconds):.0f} s.")


if __name__ == "__main__":
    main()
