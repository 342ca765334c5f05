"""Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo from each.

    python benchmarks/installs.py [--reuse-libraries] [wheel] [git]

With --reuse-libraries, the dependencies are this environment's; pip still checks that they meet the requirements.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

GIT_URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"


def check(kind, folder, reuse_libraries):
    def call(*command):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    call(sys.executable, "-m", "venv", "venv")
    python = folder / "venv/bin/python"
    packages = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    if reuse_libraries:  # a plain path: the .pth files there, and so an editable birdsight, are not read
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    source = GIT_URL
    if kind == "wheel":
        call(python, "-m", "pip", "wheel", "-q", "--no-deps", GIT_URL)
        (source,) = folder.glob("*.whl")
    if reuse_libraries:
        call(python, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed", source)
    call(python, "-m", "pip", "install", "-q", source)
    assert Path(call(python, "-c", "import birdsight; print(birdsight.__file__)")).is_relative_to(packages)
    print(call(folder / "venv/bin/birdsight", "demo"))
    assert (folder / "birdsight-demo/report.html").exists()
    print(f"{kind}: the demo runs", flush=True)


if __name__ == "__main__":
    for kind in [word for word in sys.argv[1:] if not word.startswith("-")] or ["wheel", "git"]:
        with tempfile.TemporaryDirectory() as scratch:
            check(kind, Path(scratch), "--reuse-libraries" in sys.argv)
