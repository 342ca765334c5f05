"""Work on a Dask cluster. To detect, workers read the footage themselves, write nothing, and send back pieces."""

import logging
import sys
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import distributed

from birdsight._version import __version__
from birdsight.core import MOST_CAMERAS, InputError
from birdsight.inputs.detection import AppearanceLoader, DetectorSetup, LocalExecutor, Piece, Source, Task, split
from birdsight.inputs.resuming import footage_fingerprint, method_fingerprint
from birdsight.perception import Detector
from birdsight.settings import InputSettings

log = logging.getLogger(__name__)

MOST_TASKS = 2000  # for one camera; a recording of more stretches gets several in each
AHEAD = 4  # tasks sent for each of the workers' threads: few cameras are then half done at any time
MOST_JOBS = 32  # of those that bring their data, which the scheduler holds meanwhile

_loading = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What a worker loads, and the fingerprints that it must agree with."""

    settings: InputSettings
    load_appearance: AppearanceLoader | None
    method: str
    footage: str


class ClusterExecutor:
    def __init__(self, client: Any, settings: InputSettings, load_appearance: AppearanceLoader | None) -> None:
        self._client, self._load_appearance, self._method = client, load_appearance, method_fingerprint(settings)
        models = {name: getattr(settings, name) for name in ("detector", "appearance", "pose", "model")}
        here = {name: str(Path(path).absolute()) for name, path in models.items() if path and Path(path).exists()}
        self._settings = replace(settings, topics=(), fps=None, **here)  # type: ignore[arg-type]
        self._fingerprint: Callable[[Any], str] = lru_cache(MOST_CAMERAS)(footage_fingerprint)
        self._warned: set[str] = set()

    def setups(self, sources: Sequence[Source]) -> Iterator[tuple[Source, DetectorSetup]]:
        sent = {self._send(_setup, source, source): source for source in sources}
        for future in distributed.as_completed(sent, loop=self._client.loop):
            yield sent[future], self._received(future)

    def pieces(self, tasks: Sequence[Task]) -> Iterator[tuple[Source, Piece]]:
        """A worker does one piece of a stretch. The rest goes out as a new task, so that a death loses little."""
        waiting = [stretch for task in tasks for stretch in split(task, MOST_TASKS)][::-1]
        finishing = distributed.as_completed(loop=self._client.loop)
        sent: dict[Any, Task] = {}
        while waiting or sent:
            room = AHEAD * max(sum(self._client.nthreads().values()), 1)
            while waiting and len(sent) < room:
                task = waiting.pop()
                near = task.source.near(task.start_s, task.end_s)  # so that a week's files are not sent each minute
                sent[future := self._send(_first_pieces, near, replace(task, source=near))] = task
                finishing.add(future)
            task, pieces = sent.pop(future := next(finishing)), self._received(future)
            if not task.student and pieces[0].end_s < task.end_s:
                waiting.append(replace(task, start_s=pieces[0].end_s))
            yield from ((task.source, piece) for piece in pieces)

    @cached_property
    def detector(self) -> Detector:
        """On this machine, which teaches the students."""
        return Detector(self._settings.detector, self._settings.device)

    def _send(self, work: Callable[[Job, Any], Any], source: Source, argument: Source | Task) -> Any:
        job = Job(self._settings, self._load_appearance, self._method, self._fingerprint(source.footage))
        # Bound, since Dask would look inside the arguments and take them apart.
        return self._client.submit(partial(_reported, work, job, argument), key=f"birdsight-{uuid.uuid4().hex}")

    def _received(self, future: Any) -> Any:
        result, notes = future.result()
        for warning in notes:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        if isinstance(result, Exception):
            raise result
        return result


class Workers:
    """For jobs that bring all that they need with them."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def submit(self, job: Callable[[], Any]) -> Any:
        # Scattered data would be lost with a worker, so it travels in the task, whatever Dask thinks of its size.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self._client.submit(partial(_in_version, __version__, job), key=f"birdsight-{uuid.uuid4().hex}")

    def room(self) -> int:
        return min(sum(self._client.nthreads().values()), MOST_JOBS) + 1


def _in_version(version: str, job: Callable[[], Any]) -> Any:
    if version != __version__:
        raise InputError(f"The worker {distributed.get_worker().address} has another version of birdsight.")
    return job()


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client that starts no server. Time-outs, and the certificates for tls://, are those of Dask's configuration."""
    try:
        client = distributed.Client(address, set_as_default=False, name="birdsight")
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = (str(error.__cause__ or "").strip() or str(error)).partition("\n")[0][:200]
        tls = " tls:// needs distributed.comm.tls in Dask's configuration." * address.startswith("tls")
        raise InputError(f"No Dask scheduler could be joined at {address}: {cause}.{tls}") from error
    with client:
        if not client.nthreads():
            log.warning("%s has no workers yet. The work starts when one joins.", address)
        try:
            yield client
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"The cluster at {address} could not finish the work: {error}") from error


def _reported(work: Callable[[Job, Any], Any], job: Job, argument: Any) -> tuple[Any, list[str]]:
    """The result or the error, and the warnings.

    Dask's own forwarding sends one user's warnings to all who share the cluster, and it never reports an error whose
    cause or traceback cannot be pickled.
    """
    handler, thread, logger = BufferingHandler(sys.maxsize), threading.get_ident(), logging.getLogger("birdsight.io")
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logger.addHandler(handler)
    try:
        result = work(job, argument)
    except InputError as error:
        result = InputError(str(error))
    except Exception:
        result = RuntimeError(f"The worker {distributed.get_worker().address} failed:\n{traceback.format_exc()}")
    finally:
        logger.removeHandler(handler)
    return result, [record.getMessage() for record in handler.buffer]


def _setup(job: Job, source: Source) -> DetectorSetup:
    return _ready(job, source).setup(source)


def _first_pieces(job: Job, task: Task) -> list[Piece]:
    return [piece for _, piece in islice(_ready(job, task.source).pieces([task]), None if task.student else 1)]


def _ready(job: Job, source: Source) -> LocalExecutor:
    worker, path = f"The worker {distributed.get_worker().address}", source.footage.path
    try:
        if footage_fingerprint(source.footage) != job.footage:
            raise InputError(f"{worker} has other footage than {path} under the same path.")
    except OSError as error:
        advice = "Every worker needs the footage under the same path, as on a shared disk."
        raise InputError(f"{worker} cannot read {error.filename}: {error.strerror}.\n{advice}") from None
    try:
        with _loading:
            return _loaded(job.settings, job.load_appearance, job.method)
    except InputError as error:
        raise InputError(f"{worker} cannot do the work. {error}") from None


@lru_cache(1)
def _loaded(settings: InputSettings, load_appearance: AppearanceLoader | None, method: str) -> LocalExecutor:
    if method_fingerprint(settings) != method:
        raise InputError("It has another version of birdsight, or of a model, than this machine.")
    return LocalExecutor(settings, load_appearance)
