"""JSON files, checked by pydantic models."""

import re
from difflib import SequenceMatcher
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from birdsight.core import InputError
from birdsight.io.files import PathLike, read_text, write_text
from birdsight.io.names import plain_name

MOST_FAULTS_SHOWN = 3
TYPO_SIMILARITY = 0.8  # difflib's ratio for a slip of one letter in five


class Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: object) -> object:
        """Unknown keys are other programs' business, unless one was meant for a key that would take its default."""
        is_open = cls.model_config.get("extra") == "allow"
        if is_open or not isinstance(content, dict) or content.keys() <= cls.model_fields.keys():
            return content
        content = {plain_name(key): value for key, value in content.items()} | content
        absent = [name for name in cls.model_fields if name not in content]
        for key in sorted({plain_name(key) for key in content} - cls.model_fields.keys()):
            if meant := [name for name in absent if _may_stand_for(key, name)]:
                raise ValueError(f"it has a key {key}, where birdsight reads {meant[0]}")
        return content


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


def _may_stand_for(key: str, name: str) -> bool:
    """With no unit or another, with its words in another order, or with a slip."""
    other_unit = name.rpartition("_")[0] in (key, key.rpartition("_")[0] or key)
    return (
        other_unit
        or set(key.split("_")) == set(name.split("_"))
        or SequenceMatcher(None, key, name).ratio() >= TYPO_SIMILARITY
    )


def _place(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
