"""A quick, generous test of which people could be one, before the costly one."""

from birdsight.association.compiled import Record, inner
from birdsight.core import Array
from birdsight.tracking.motion import VX, VY, X, Y

COLUMNS = 10  # x, y, their velocities, time, the covariance of place, the variance of velocity, and ROOM
ROOM = 9
SLACK_M = 0.15
SLACK_M_S = 0.3
GATE = 12.0  # χ² with two degrees of freedom
STRAIGHT_S = 2.0  # a course says nothing of where somebody is later than this


@inner
def enter(table: Array, row: int, state: Record, time_s: float, slack_m: float) -> None:
    """Writes a state into a (COLUMNS, N) table."""
    c = state.covariance
    table[0, row], table[1, row] = state.mean[X], state.mean[Y]
    table[2, row], table[3, row], table[4, row] = state.mean[VX], state.mean[VY], time_s
    table[5, row], table[6, row], table[7, row] = c[X, X] + slack_m**2, c[X, Y], c[Y, Y] + slack_m**2
    table[8, row] = (c[VX, VX] + c[VY, VY]) / 2


@inner
def gate(table: Array, first: int, end: int, state: Record, time_s: float) -> None:
    """Makes ROOM positive in the rows `first:end` that could meet a state halfway in time."""
    c = state.covariance
    x, y, vx, vy = state.mean[X], state.mean[Y], state.mean[VX], state.mean[VY]
    xx, xy, yy, vv = c[X, X], c[X, Y], c[Y, Y], (c[VX, VX] + c[VY, VY]) / 2
    xs, ys, vxs, vys, times_s = table[0, first:], table[1, first:], table[2, first:], table[3, first:], table[4, first:]
    xxs, xys, yys, vvs, room = table[5, first:], table[6, first:], table[7, first:], table[8, first:], table[9, first:]
    for row in range(end - first):  # no branches, so that the processor takes several rows at once
        span = times_s[row] - time_s
        half = min(max(span / 2, -STRAIGHT_S), STRAIGHT_S)
        dx, dy = xs[row] - x - half * (vx + vxs[row]), ys[row] - y - half * (vy + vys[row])
        slack = SLACK_M**2 + (SLACK_M_S * span) ** 2 + half * half * (vv + vvs[row])
        a, b, d = xx + xxs[row] + slack, xy + xys[row], yy + yys[row] + slack
        room[row] = GATE * (a * d - b * b) - (d * dx * dx - 2 * b * dx * dy + a * dy * dy)
