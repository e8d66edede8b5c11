"""Detect the bit depth of image files before they are enhanced, so that all of them share it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from cmnet_ros.common.progress import Progress
from cmnet_ros.media.bit_depth import FULL_BIT_DEPTH, scale_to_full_range
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.images.formats import detect_image_bit_depths, read_image_file
from cmnet_ros.media.images.image_file import ImageFile
from cmnet_ros.media.images.sample_depth import read_sample_header
from cmnet_ros.offline.job import Job


def detect_directory_bit_depth(
    directory: Path, image_paths: Iterable[Path], job: Job, progress: Progress
) -> Job:
    """Return `job` with one bit depth for all of `image_paths` that do not declare their own."""
    if job.settings.bit_depth:
        return job
    shared_bit_depth, bit_depths = detect_image_bit_depths(image_paths)
    if not bit_depths:
        return job
    report_bit_depths(directory, bit_depths, progress)
    return replace(job, directory_bit_depth=shared_bit_depth or FULL_BIT_DEPTH)


def read_full_range_image(path: Path, job: Job, progress: Progress | None = None) -> ImageFile:
    """Read an image file, and scale its 16-bit samples from their bit depth to the full range."""
    image_file = read_image_file(path)
    if image_file.image.pixels.itemsize == 1 or not (header := read_sample_header(path)):
        return image_file
    bit_depth = job.settings.bit_depth
    if not (bit_depth or header.declared_bit_depth):
        bit_depth = job.directory_bit_depth
    if not bit_depth:
        bit_depth = header.measure_bit_depth(image_file)
        if progress and not job.directory_bit_depth:
            report_bit_depths(path, [bit_depth], progress)
    if bit_depth == FULL_BIT_DEPTH:
        return image_file
    # `replace_image` preserves the no-data mask, which scaling could otherwise change.
    scaled = image_file.replace_image(
        ImageBuffer(scale_to_full_range(image_file.image.pixels, bit_depth))
    )
    if scaled.alpha is None or scaled.alpha.max() >= 2**bit_depth:
        return scaled
    is_opacity = scaled.storage_options.alpha_is_opacity
    return (
        replace(scaled, alpha=scale_to_full_range(scaled.alpha, bit_depth))
        if is_opacity
        else scaled
    )


def report_bit_depths(subject: Path | str, bit_depths: Collection[int], progress: Progress) -> None:
    if bit_depths:
        choice = ' and '.join(map(str, sorted(bit_depths)))
        progress.warn(f'{subject}: detected bit depth {choice}; --bit-depth overrides it')
