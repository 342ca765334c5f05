"""Progress bars on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn


@contextmanager
def progress_bar(label: str, shown: bool, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done so far. With a total, the bar shows the time left."""
    console = Console(stderr=True)
    clock = (TimeRemainingColumn(), TextColumn("left")) if total else ()
    columns = TextColumn(f"{label:<18}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), *clock
    if shown and not console.is_terminal:
        console.print(f"{label}...", markup=False, highlight=False)
    with Progress(*columns, console=console, disable=not (shown and console.is_terminal), refresh_per_second=4) as bars:
        task = bars.add_task(label, total=total)
        yield lambda done: bars.update(task, completed=done)
        bars.update(task, total=total or 1, completed=total or 1)
