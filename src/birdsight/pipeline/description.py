"""run.json: a run's inputs and settings, its changes of frame, and what tells its files from edited ones."""

import hashlib
import json
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from birdsight._version import __version__
from birdsight.io.documents import Document, read_document
from birdsight.io.files import SIGNATURE, write_text
from birdsight.pipeline.moves import FrameMove

DESCRIPTION = "run.json"
LIBRARIES = ("av", "duckdb", "nncf", "numba", "numpy", "openvino", "scipy", "torch", "transformers")


class Input(Document):
    name: str | None = None
    path: Path


class Settings(Document):
    model_config = ConfigDict(extra="allow")

    fps: float | dict[str, float] | None = None
    topics: list[str] | str = ""
    rig: str | None = None
    area: list[list[float]] | None = None
    start: float | None = None
    end: float | None = None


class Description(Document):
    model_config = ConfigDict(extra="allow")

    inputs: list[Input] = Field(default_factory=list)
    settings: Settings = Settings()
    area_m: list[list[float]] | None = None  # `settings.area` in the present frame
    moves: list[FrameMove] = Field(default_factory=list)
    digests: dict[str, str] | None = None  # of the files that birdsight could make again as they are

    @classmethod
    def of(cls, about: dict[str, Any]) -> "Description":
        return cls.model_validate_json(json.dumps(about, default=str))

    @classmethod
    def read(cls, folder: Path) -> "Description":
        path = folder / DESCRIPTION
        return read_document(path, cls, "a run's description") if path.exists() else cls()

    def write(self, folder: Path) -> None:
        versions = {"birdsight": __version__, "python": platform.python_version()}
        for name in LIBRARIES:
            with suppress(PackageNotFoundError):
                versions[name] = version(name)
        heading = {"format": "birdsight.run", "version": 1, "origin": SIGNATURE}
        content = heading | {"versions": versions} | self.model_dump(warnings=False) | heading
        write_text(json.dumps(content, indent=2, default=str) + "\n", folder / DESCRIPTION)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
