"""How far birdsight's reading of each real calibration is from its format's own definition, in pixels.

python benchmarks/formats.py
"""

import logging
import runpy
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main():
    logging.disable(logging.WARNING)
    definitions = runpy.run_path(str(ROOT / "tests" / "formats" / "definitions.py"))
    with tempfile.TemporaryDirectory() as folder:
        for sample in definitions["SAMPLES"]:
            error_px = definitions["worst_error_px"](ROOT.parent / "shared" / "data", sample, Path(folder, "rig.json"))
            print(f"{error_px:8.1e}  {sample}")


if __name__ == "__main__":
    main()
