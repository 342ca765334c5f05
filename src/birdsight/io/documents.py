"""JSON files, checked by pydantic models."""

import re
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from birdsight.core import InputError
from birdsight.io.files import PathLike, read_text, write_text

MOST_FAULTS_SHOWN = 3


class Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)


Kind = TypeVar("Kind", bound=Document)


def read_document(path: PathLike, kind: type[Kind], what: str) -> Kind:
    try:
        return kind.model_validate_json(read_text(path))
    except ValidationError as error:
        faults = [
            "  " + ": ".join(filter(None, [_place(fault["loc"]), fault["msg"].removeprefix("Value error, ")]))
            for fault in error.errors()[:MOST_FAULTS_SHOWN]
        ]
        raise InputError("\n".join([f"{path} is not {what} that birdsight can read:", *faults])) from error


def write_document(document: Document, path: PathLike) -> None:
    text = document.model_dump_json(indent=2, exclude_unset=True)
    numbers_on_one_line = re.sub(r"\[\n\s*([-+.,e\d\s]+?)\n\s*\]", lambda m: f"[{' '.join(m[1].split())}]", text)
    write_text(numbers_on_one_line + "\n", path)


def _place(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
