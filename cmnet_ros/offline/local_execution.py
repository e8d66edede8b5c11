"""Run tasks on this machine."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from cmnet_ros.common.progress import Progress
from cmnet_ros.engine.options import resolve_thread_count
from cmnet_ros.model.correction import Correction
from cmnet_ros.offline.inputs import InputType, split_progress
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.tasks import Task, TaskResult

# Each thread holds an input and an output image, 360 MB each at 60 megapixels and 16 bits.
_MAX_IMAGE_THREADS = 4

TaskResults = Generator[TaskResult, None, None]


def run_tasks_locally(
    tasks: Sequence[Task], job: Job, correction: Correction | None, progress: Progress
) -> TaskResults:
    """Run the image tasks in parallel, then the videos and bags one at a time."""
    job.load_enhancer()  # Report invalid weights once, not for every file.
    image_tasks = [task for task in tasks if task.output_type is InputType.IMAGE]
    other_tasks = [task for task in tasks if task.output_type is not InputType.IMAGE]
    yield from _run_in_thread_pool(image_tasks, job, correction)
    # Videos and bags are pipelined internally. On the main thread, Ctrl-C stops them at once.
    intervals = list(split_progress([task.source for task in image_tasks + other_tasks], progress))
    for task, task_progress in zip(other_tasks, intervals[len(image_tasks) :], strict=True):
        yield task.run_with_digest(job, task_progress)


def _run_in_thread_pool(
    tasks: Sequence[Task], job: Job, correction: Correction | None
) -> TaskResults:
    # The extra thread keeps the cores busy while another waits for I/O.
    thread_count = min(resolve_thread_count(job.settings.threads) + 1, _MAX_IMAGE_THREADS)
    queued = iter(tasks)
    running: set[Future[TaskResult]] = set()
    with ThreadPoolExecutor(thread_count, 'cmnet-images') as pool:
        while True:
            for task in islice(queued, thread_count - len(running)):
                running.add(pool.submit(task.run_and_collect_result, job, correction))
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from map(Future.result, finished)
