from importlib.util import find_spec
from sys import version_info

if version_info >= (3, 14) and not find_spec("cyclonedds"):  # it has no build for these
    collect_ignore_glob = ["test_*.py"]
