"""Enhance image files, each with its own correction or all with a shared one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from cmnet_ros.color.cast import is_blank, measure_cast
from cmnet_ros.common.atomic_write import atomic_write
from cmnet_ros.common.progress import Progress
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.media.images.formats import IMAGE_FORMATS, get_image_format
from cmnet_ros.media.images.image_file import ImageFile, ImageMetadata
from cmnet_ros.model.correction import Correction
from cmnet_ros.offline.bit_depths import read_full_range_image
from cmnet_ros.offline.job import Job, LazyFrame
from cmnet_ros.pipeline.camera import CameraPipeline
from cmnet_ros.pipeline.previews import draw_side_by_side

IMAGE_SUFFIXES = frozenset(suffix for format_ in IMAGE_FORMATS for suffix in format_.suffixes)
"""The supported file suffixes, in lower case."""

_MAX_SAMPLE_COUNT = 32
_MAX_SAMPLE_WIDTH = 1024
# A sample is an outlier if its mean Lab color is this many median distances from the median.
_OUTLIER_DISTANCE_RATIO = 3.0


def enhance_image_file(
    source: Path, target: Path, job: Job, progress: Progress, correction: Correction | None = None
) -> None:
    """Enhance `source`, with `correction` if given, into the format of `target`'s suffix."""
    format_ = get_image_format(target)
    image_file = read_full_range_image(source, job, progress)
    if target.exists() and target.samefile(source):
        raise InputError(f'{target}: this is the input; choose another output')
    before = _prepare_network_input(image_file, job.settings.output_width)
    # A buffer of the input's dtype keeps 16-bit images at 16 bits.
    output_buffer = np.empty(before.pixels.shape, image_file.image.pixels.dtype)
    after = job.enhance(CameraPipeline(correction), [before], 0.0, [output_buffer])[0].after
    output = _draw_comparison(image_file, after) if job.compare else image_file.replace_image(after)
    output = replace(output, metadata=output.metadata.declare_srgb(output.image.is_mono))
    if not format_.has_trailer:
        output = output.remove_jpeg_trailer()
    with atomic_write(target) as staging_path, staging_path.open('wb') as file:
        try:
            format_.write(output, file)
        except InputError as error:
            raise InputError(f'{target}: {error}') from error
    lost_annotations = output.metadata.describe_lost_annotations(format_.name)
    for description in (*output.omitted_content, *lost_annotations):
        progress.warn(f'{source}: the output leaves out {description}')
    if not format_.has_alpha and output.alpha is not None and np.invert(output.alpha).any():
        progress.warn(f'{target}: {format_.name} has no transparency; PNG and TIFF keep it')
    progress.update(1.0)


def read_image_frames(source: Path, job: Job, progress: Progress) -> Iterator[LazyFrame]:
    """Yield the image file as a single frame."""

    def load_image() -> ImageBuffer:
        image_file = read_full_range_image(source, job, progress)
        return image_file.orient_image(_prepare_network_input(image_file))

    yield LazyFrame(source.absolute().parent.name, None, source.name, load_image)
    progress.update(1.0)


def compute_shared_correction(paths: Iterable[Path], job: Job) -> Correction:
    """Average the global corrections of evenly spaced images, without blank ones and outliers.

    The result depends on the set of `paths`, so pass all of them, including those already done.
    """
    lab_colors = []
    corrections = []
    blank_flags = []
    for image in _sample_images(sorted(paths), job):
        stream = job.enhancer.stream()
        stream.enhance(image.pixels, 0.0, bgr=image.bgr)
        corrections.append(stream.mapping)
        cast = measure_cast(image.rgb)
        lab_colors.append(cast.lab)
        blank_flags.append(is_blank(cast))
    if not corrections:
        raise InputError('--consistent: found no readable image; check the input directory')
    indices = np.flatnonzero(np.logical_not(blank_flags) | all(blank_flags))
    lab = np.array(lab_colors)[indices]
    distances = np.linalg.norm(lab - np.median(lab, axis=0), axis=1)
    is_inlier = distances <= _OUTLIER_DISTANCE_RATIO * np.median(distances)
    inliers = [corrections[index] for index in indices[is_inlier]]
    return Correction(*(np.mean(arrays, axis=0) for arrays in zip(*inliers, strict=True)))


def _sample_images(paths: Sequence[Path], job: Job) -> Iterator[ImageBuffer]:
    """Split `paths` into equal segments, and yield the first readable image of each."""
    bounds = (len(paths) * index // _MAX_SAMPLE_COUNT for index in range(_MAX_SAMPLE_COUNT + 1))
    for start, end in pairwise(bounds):
        for path in paths[start:end]:
            try:
                image_file = read_full_range_image(path, job)
            except InputError:  # The file's own task reports the error.
                continue
            yield _prepare_network_input(image_file, _MAX_SAMPLE_WIDTH)
            break


def _prepare_network_input(image_file: ImageFile, max_width: int = 0) -> ImageBuffer:
    """Return the image in sRGB, with masked pixels filled, and at most `max_width` wide."""
    return image_file.convert_to_srgb(
        image_file.fill_masked_pixels().resize_to_max_width(max_width)
    )


def _draw_comparison(image_file: ImageFile, enhanced: ImageBuffer) -> ImageFile:
    """Draw both images side by side and upright, without the EXIF tags, which no longer apply."""
    before = image_file.convert_to_srgb(image_file.image.resize_to_max_width(enhanced.size.width))
    before = image_file.orient_image(before)
    after = image_file.orient_image(image_file.replace_image(enhanced).image)
    metadata = ImageMetadata(icc=b'' if after.is_mono else image_file.metadata.icc)
    comparison = draw_side_by_side(before, after, 0)
    return ImageFile(comparison, None, metadata, image_file.storage_options)
