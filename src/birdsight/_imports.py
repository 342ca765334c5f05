"""Imports that wait until they are needed: packages' exports, and libraries that only some users install."""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__` (PEP 562), for the names that it imports under `TYPE_CHECKING`.

    So `--help` is instant, and work on sightings loads neither PyTorch nor FFmpeg.
    """

    @cache
    def homes() -> dict[str, str]:
        source = sys.modules[package].__loader__.get_source(package)  # type: ignore[union-attr]
        (block,) = (node for node in ast.parse(source).body if isinstance(node, ast.If))
        lines = (line for line in block.body if isinstance(line, ast.ImportFrom))
        return {each.name: line.module or "" for line in lines for each in line.names}

    def export(name: str) -> Any:
        if name == "__all__":
            return sorted(homes())
        if name not in homes():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes()[name] == package:
            return import_module(f"{package}.{name}")
        return getattr(import_module(homes()[name]), name)

    return export, lambda: sorted(homes())


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Call it before importing `module`, a top-level one. `purpose` is what the user asked for, such as --cluster."""
    from birdsight.core import InputError

    if find_spec(module) is None:
        command = f'{sys.executable} -m pip install "birdsight[{extra}]"'  # this pip knows the installed birdsight
        raise InputError(f'{purpose} needs the extra "{extra}". Install it with: {command}')
