"""Write the adapted weights and the contact sheet of a training set."""

from pathlib import Path

import cv2
from PIL import Image

from cmnet_ros.adaptation.contact_sheet import draw_contact_sheet
from cmnet_ros.adaptation.look_range import write_adapted_weights
from cmnet_ros.adaptation.sampling import sample_training_set
from cmnet_ros.common.atomic_write import (
    atomic_write,
    check_output_file,
    cleanup_outputs,
    translate_write_errors,
)
from cmnet_ros.common.progress import Progress
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.offline.inputs import DirectoryContents
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.outputs import collect_input_paths


def get_contact_sheet_path(output: Path) -> Path:
    return output.with_suffix('.png')


def adapt_weights(
    source: Path,
    contents: DirectoryContents,
    output: Path,
    job: Job,
    overwrite: bool,
    progress: Progress,
) -> int:
    """Write both files for the `contents` of `source`, and return the number of images used."""
    input_paths = collect_input_paths(
        contents.inputs, [*contents.directories, *contents.data_files]
    )
    check_output_file(output, input_paths, overwrite)
    if output.suffix.lower() == '.png':
        raise InputError(
            f'--output must not end in .png, which is the contact sheet, got {output}; '
            'use a name such as detector.safetensors'
        )
    sheet_path = get_contact_sheet_path(output)
    check_output_file(sheet_path, input_paths, overwrite)

    for message in contents.errors:
        progress.warn(message)
    # Label files are expected, but an image of an unsupported format is missing from the sample.
    image_suffixes = Image.registered_extensions()
    skipped_paths = [
        path for path in contents.skipped_paths if path.suffix.lower() in image_suffixes
    ]
    DirectoryContents(skipped_paths=skipped_paths).report_skipped(progress)
    samples = sample_training_set(source, contents.inputs, job, progress)
    with (
        translate_write_errors(output),
        cleanup_outputs([output, sheet_path]),
        atomic_write(output) as staged_weights_path,
        atomic_write(sheet_path) as staged_sheet_path,
    ):
        write_adapted_weights(staged_weights_path, [sample.look for sample in samples])
        sheet = draw_contact_sheet(samples, Enhancer(staged_weights_path, 'cpu'))
        staged_sheet_path.write_bytes(cv2.imencode('.png', sheet)[1].tobytes())
    return len(samples)
