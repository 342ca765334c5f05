"""Who does jobs that bring their data with them: this process, a few more on this machine, or a cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeAlias

from birdsight._imports import require_extra

MOST_PROCESSES = 4  # each holds a job's data
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Submit: TypeAlias = Callable[[Callable[[], Any]], Any]  # gives a future


@contextmanager
def workers(cluster: str | None, jobs: int) -> Iterator[tuple[Submit, Callable[[], int]]]:
    """How to start a job, and how many should be under way."""
    if cluster and jobs > 1:
        require_extra("cluster", "distributed", "--cluster")
        from birdsight.inputs import Workers, connected

        with connected(cluster) as client:
            yield (own := Workers(client)).submit, own.room
        return
    import loky  # unlike multiprocessing, it does not run the user's script again

    if (count := min(loky.cpu_count(), MOST_PROCESSES, jobs)) == 1:
        yield _at_once, lambda: 1
        return
    pool = loky.ProcessPoolExecutor(count, env=ONE_THREAD, initializer=_end_with, initargs=(os.getpid(),))
    try:
        yield pool.submit, lambda: count + 1
    finally:
        pool.shutdown(kill_workers=True)


def _at_once(job: Callable[[], Any]) -> Future[Any]:
    (future := Future[Any]()).set_result(job())
    return future


def _end_with(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends if that is killed."""

    def watch() -> None:
        while os.getppid() == parent or os.name == "nt":  # there, a process keeps its dead parent's id
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
