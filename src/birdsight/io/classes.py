"""Which rows of a detector's table are people."""

import logging
import re

import numpy as np

from birdsight.core import Array, InputError
from birdsight.core.classes import PERSON_CLASSES, numbered_person
from birdsight.io.tables import Table

log = logging.getLogger(__name__)

CLASSES = ("class_name", "class", "class_id", "cls", "category", "category_id", "category_name")
MAYBE_CLASSES = ("label", "name")  # these may name each person instead
NUMBER = re.compile(r"-?\d+([.,]0*)?")


def other_things(table: Table, boxes: Array) -> Array:
    """(N,) mask of the rows that have another class than people."""
    columns = {name: table.text(name) for name in (*CLASSES, *MAYBE_CLASSES) if name in table.names}
    has_box = ~np.isnan(boxes[:, 0])
    kinds = {name: sorted(set(column[has_box].tolist()) - {""}) for name, column in columns.items()}
    for name, column in columns.items():
        if people := [kind for kind in kinds[name] if kind.lower() in PERSON_CLASSES]:
            return ~np.isin(column, [*people, ""])
    for name, column in columns.items():
        numbered = all(map(NUMBER.fullmatch, kinds[name]))
        if len(kinds[name]) < 2 or (name in MAYBE_CLASSES and not numbered):
            continue
        if numbered and name in CLASSES and (person := _numbered_person(kinds[name], column, boxes)):
            log.warning("%s: %s %s is taken to be people, and the other boxes are left out.", table.path, name, person)
            return ~np.isin(column, [person, ""])
        raise InputError(
            f"{table.path}: its column {name} holds {', '.join(kinds[name][:4])}, and does not say which are people. "
            "Write person there, or delete the column if all are."
        )
    return np.zeros(len(boxes), bool)


def _numbered_person(kinds: list[str], column: Array, boxes: Array) -> str | None:
    numbers = {int(float(kind.replace(",", "."))): kind for kind in kinds}
    classes = np.select([column == kind for kind in numbers.values()], list(numbers), -1)
    person = numbered_person(np.where(np.isnan(boxes[:, 0]), -1, classes), boxes)
    return None if person is None else numbers[person]
