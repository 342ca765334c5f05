"""Waits in a queue, and how each ended.

Where the map has service zones, whoever goes on to one was served. Without them, the queue is taken to be first come,
first served: whoever leaves while somebody who came earlier still waits has given up.
"""

import numpy as np

from birdsight.analytics.columns import Table, changes, from_rows, in_order, reduced, stacked, take
from birdsight.analytics.shapes import Shapes
from birdsight.core import Array

CALLED_S = 15.0  # to walk from the queue to the service, or to step out of the queue and back
SERVICE_S = 3.0  # a shorter visit only passes through
TOGETHER_S = 5.0  # people who come or go within this do so in no known order
KINDS = {"zone": str, "id": int, "join_s": float, "leave_s": float, "wait_s": float, "outcome": str}
JOINED = {"id": np.minimum, "enter_s": np.minimum, "leave_s": np.maximum}


def waits(visits: Table, shapes: Shapes) -> Table:
    """From visits whose `id` is the person's, and which say who `vanished`. Those who only cross a queue have none."""
    services = shapes.with_role("service")
    served = take(visits, np.isin(visits["zone"], services) & (visits["dwell_s"] >= SERVICE_S))
    served_at = np.append(np.sort(served["id"] + 1j * served["enter_s"]), np.inf)
    found = [from_rows(KINDS, [])]
    for name in shapes.with_role("queue"):
        own = in_order(take(visits, visits["zone"] == name), "id", "enter_s")
        # The next service of each: complex numbers sort by the person, and then by the time.
        service = served_at.searchsorted(own["id"] + 1j * own["enter_s"])
        opens = changes(own["id"], service) | (own["enter_s"] - np.roll(own["leave_s"], 1) > CALLED_S)
        vanished, service = own["vanished"][np.roll(opens, -1)], served_at[service[opens]]
        own = reduced({key: own[key] for key in (*JOINED, "stopped_s")}, opens, JOINED)
        join_s, leave_s, has_stood = own["enter_s"], own["leave_s"], own["stopped_s"] > 0
        if services:
            is_served = (service.real == own["id"]) & (service.imag <= leave_s + CALLED_S)
            leave_s = np.where(is_served, np.minimum(leave_s, service.imag), leave_s)
        else:
            is_served = has_stood & ~vanished & ~_leaves_early(join_s, leave_s, has_stood)
        outcome = np.select([is_served, vanished], ["served", "unknown"], "gave up")
        columns = np.full(len(join_s), name), own["id"], join_s, leave_s, leave_s - join_s, outcome
        found.append(take(dict(zip(KINDS, columns, strict=True)), is_served | has_stood))
    return in_order(stacked(found), "join_s", "id")


def _leaves_early(join_s: Array, leave_s: Array, waits: Array) -> Array:
    order = np.flatnonzero(waits)[np.argsort(join_s[waits])]
    latest_s = np.append(-np.inf, np.maximum.accumulate(leave_s[order]))
    return np.asarray(latest_s[join_s[order].searchsorted(join_s - TOGETHER_S)] > leave_s + TOGETHER_S)
