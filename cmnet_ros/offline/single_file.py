"""Run the enhancement of one image, video or bag."""

from cmnet_ros.common.atomic_write import check_not_exists, cleanup_outputs, translate_write_errors
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError
from cmnet_ros.offline.copies import copy_file
from cmnet_ros.offline.data_files import describe_data_files, is_data_file
from cmnet_ros.offline.inputs import InputType
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.outputs import check_replaceable, collect_input_paths
from cmnet_ros.offline.tasks import Task


def enhance_file(task: Task, job: Job, progress: Progress, overwrite: bool) -> None:
    """Enhance one image, video or bag, after checking its output path."""
    with translate_write_errors(task.target):
        collect_input_paths([task.source]).check_output_path(task.target)
        check_replaceable(task)
        check_not_exists(task.target, overwrite)
        if task.output_type is InputType.IMAGE and is_data_file(task.source.path):
            _copy_data_file(task, progress)
            return
        job.load_enhancer()  # On the main thread, so that Ctrl-C interrupts a slow start.
        with cleanup_outputs([task.target]):
            task.run(job, progress)


def _copy_data_file(task: Task, progress: Progress) -> None:
    source = task.source.path
    if task.target.suffix.lower() != source.suffix.lower():
        raise InputError(
            f'{source}: contains depth, mask or label data, which is only copied; '
            f'choose an output with the suffix {source.suffix}'
        )
    with cleanup_outputs([task.target]):
        copy_file(source, task.target)
    progress.warn(describe_data_files([source], [])[0])
