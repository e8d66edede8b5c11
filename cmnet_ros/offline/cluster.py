"""Run tasks on a Dask cluster whose workers share the input and output directories."""

# mypy: allow-untyped-calls

from __future__ import annotations

import asyncio
import logging
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import cast

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker, wait

from cmnet_ros.errors import InputError
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.weights_file import read_weights
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.tasks import Task, TaskResult
from cmnet_ros.settings.schema import update_settings

CLUSTER_TIMEOUT_S = 30.0
"""The timeout for connecting to the scheduler, and for waiting until it has a worker."""
_MAX_TASKS_PER_THREAD = 4
_CONNECTION_ERRORS = OSError, CancelledError, asyncio.TimeoutError


class _JobPlugin(WorkerPlugin):
    """Gives every worker, including those that join later, one Job with its own Enhancer."""

    def __init__(self, job: Job, correction: Correction | None) -> None:
        paths = {
            'weights': job.settings.weights,
            'detector.weights': job.settings.detector__weights,
        }
        # Send each file's contents, because its path is often not on the shared file system.
        self._weights_bytes = {
            name: read_weights(path).file.read_bytes() for name, path in paths.items() if path
        }
        self._job = replace(job, cached_enhancer=None)
        self.correction = correction

    def setup(self, worker: object) -> None:
        self._lock = threading.Lock()  # Created on the worker, because a lock cannot be pickled.

    def load_job(self) -> Job:
        with self._lock, tempfile.TemporaryDirectory() as directory:
            while self._weights_bytes:
                name, content = self._weights_bytes.popitem()
                weights_path = Path(directory, f'{name}.safetensors')
                weights_path.write_bytes(content)
                self._job.settings = update_settings(self._job.settings, {name: str(weights_path)})
            self._job.load_enhancer()
            return self._job


@dataclass(frozen=True)
class SharedPaths:
    """The paths that must exist on every worker."""

    source: Path
    marker: Path
    """A unique entry in the output directory, which a worker's local directory would lack."""

    def check_visible(self) -> None:
        for path, directory in (self.source, self.source), (self.marker, self.marker.parent):
            if not path.exists():
                raise InputError(
                    f'{directory}: a worker cannot access it; mount it at this path on all machines'
                )


def run_tasks_on_cluster(
    address: str, paths: SharedPaths, tasks: Sequence[Task], job: Job, correction: Correction | None
) -> Iterator[TaskResult]:
    """Yield results in order of completion. Dask reschedules the tasks of a worker that dies."""
    plugin = _JobPlugin(job, correction)  # Before connecting, so that weights errors stay distinct.
    plugin_name = f'cmnet-{uuid.uuid4().hex}'
    queued = iter(tasks)
    running: dict[Future[TaskResult], Task] = {}
    with _connect_client(address) as client, ExitStack() as stack:
        thread_count = _count_worker_threads(client, address)
        _check_workers(client, paths)
        client.register_plugin(plugin, plugin_name)
        stack.callback(_unregister_plugin, client, plugin_name)
        while True:
            # Limit the tasks in flight, so that the scheduler's load is independent of their count.
            for task in islice(queued, max(0, thread_count * _MAX_TASKS_PER_THREAD - len(running))):
                future = client.submit(
                    _run_task, plugin_name, paths, _make_absolute(task), pure=False
                )
                running[future] = task
            if not running:
                return
            for future in _wait_for_any(list(running)):
                yield _get_result(future, running.pop(future))
            thread_count = _count_worker_threads(client, address)


@contextmanager
def _connect_client(address: str) -> Iterator[Client]:
    # Dask would log a traceback for each failure that this module reports as an InputError.
    for logger_name in 'distributed', 'distributed.client':
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CLUSTER_TIMEOUT_S)
    except (*_CONNECTION_ERRORS, ValueError) as error:
        raise InputError(
            f'--scheduler {address}: cannot be reached; '
            'pass the address that `dask scheduler` prints, such as tcp://HOST:8786'
        ) from error
    try:
        with client:
            yield client
    except _CONNECTION_ERRORS as error:
        raise InputError(
            f'--scheduler {address}: the connection was lost; rerun the command to resume'
        ) from error


def _count_worker_threads(client: Client, address: str) -> int:
    """Wait until the cluster has a worker, and return its total thread count."""
    try:
        client.wait_for_workers(1, CLUSTER_TIMEOUT_S)
    except (TimeoutError, asyncio.TimeoutError) as error:
        raise InputError(
            f'--scheduler {address}: has no workers; start some with `dask worker {address}`'
        ) from error
    return sum(client.nthreads().values())


def _check_workers(client: Client, paths: SharedPaths) -> None:
    try:
        client.run(paths.check_visible)
    except ImportError as error:
        raise InputError(f'--scheduler: on a worker, {error}; install cmnet_ros there') from error


def _unregister_plugin(client: Client, plugin_name: str) -> None:
    with suppress(*_CONNECTION_ERRORS):
        if client.status == 'running':
            client.unregister_worker_plugin(plugin_name)


def _make_absolute(task: Task) -> Task:
    return Task(replace(task.source, path=task.source.path.absolute()), task.target.absolute())


def _wait_for_any(futures: list[Future[TaskResult]]) -> list[Future[TaskResult]]:
    """Return the finished futures, or an empty list after the timeout."""
    with suppress(TimeoutError, asyncio.TimeoutError):
        wait(futures, CLUSTER_TIMEOUT_S, 'FIRST_COMPLETED')
    return [future for future in futures if future.done()]


def _get_result(future: Future[TaskResult], task: Task) -> TaskResult:
    try:
        return replace(future.result(), task=task)
    except KilledWorker:
        cause = 'every worker that ran it died; give the workers more memory'
        return TaskResult(task, f'{task.source.path}: {cause}')


def _run_task(plugin_name: str, paths: SharedPaths, task: Task) -> TaskResult:
    paths.check_visible()
    plugin = cast(_JobPlugin, get_worker().plugins[plugin_name])
    return task.run_and_collect_result(plugin.load_job(), plugin.correction)
