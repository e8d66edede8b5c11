"""Detect depth, segmentation, ground-truth and mask files, which must not be enhanced."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cmnet_ros.media.data_names import get_subject_words, is_non_color_name, split_words
from cmnet_ros.media.video.suffixes import VIDEO_SUFFIXES
from cmnet_ros.offline.images import IMAGE_SUFFIXES

_LOSSLESS_SUFFIXES = {'.png', '.tif', '.tiff'}
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# Formats that are never enhanced, but in which datasets store per-pixel data.
_ARRAY_SUFFIXES = {
    *('.bmp', '.gif', '.webp', '.pbm', '.pgm', '.ppm', '.pfm', '.exr'),
    *('.npy', '.npz', '.mat', '.h5', '.hdf5', '.bin', '.raw', '.dpt'),
}
# `depth_30` and `seg_01` are more often a dive to 30 m and a transect segment than data.
_SURVEY_DIRECTORY = re.compile(r'(depth|seg)[\W_]*0*[1-9]', re.I)
_IMAGE_DIRECTORY = re.compile(r'(jpeg)?(image|img|frame|photo)s?|rgb|colou?r|mono', re.I)
_MAX_LABEL_COUNT = 256
_MAX_CLASS_INDEX = 40
# The channel values of the VOC, DAVIS and SUIM palettes.
_LABEL_LEVELS = 0, 64, 128, 192, 255
# A label image is piecewise constant, whereas noise makes most neighbors in a photograph differ.
_MAX_EDGE_FRACTION = 0.1
# Label images compress far below this size, so larger files without a data name are not decoded.
_MAX_LABEL_BYTES_PER_PIXEL = 0.1
_MAX_HEADER_BYTES = 2048
_MAX_LISTED_NAMES = 5


def find_data_files(root: Path, paths: Sequence[Path]) -> list[Path]:
    """Return the files among `paths`, all below `root`, that contain data other than color.

    A name such as `diver_mask.jpg` can also describe a photograph, so most names count only if
    the content agrees, or if the file has a color counterpart such as `diver.jpg`.
    """
    suffixes = _MEDIA_SUFFIXES | _ARRAY_SUFFIXES
    names = {path: path.relative_to(root) for path in paths if path.suffix.lower() in suffixes}
    named_paths = {path for path, name in names.items() if _find_data_parts(name)}
    color_subjects = {
        get_subject_words(path.stem)
        for path in names
        if path not in named_paths and path.suffix.lower() in _MEDIA_SUFFIXES
    }
    root_name = root.resolve().name

    def is_data(path: Path) -> bool:
        name = names[path]
        is_named = path in named_paths
        if is_named and _is_unambiguous_name(name):
            return True
        data_parts = _find_data_parts(root_name / name)
        has_counterpart = is_named and get_subject_words(path.stem) in color_subjects
        is_survey = all(part != name.name and _SURVEY_DIRECTORY.search(part) for part in data_parts)
        return (has_counterpart and not is_survey) or _has_data_content(
            path, has_data_name=bool(data_parts), is_gray8_data=has_counterpart or not is_survey
        )

    return list(filter(is_data, names))


def is_data_file(path: Path) -> bool:
    """Return whether a file that was passed on its own contains data other than color."""
    return bool(find_data_files(path.parent, [path]))


def describe_data_files(data_files: Sequence[Path], color_files: Collection[Path]) -> list[str]:
    """Return one line per directory, which names each file unless the directory has only data."""
    color_directories = {path.parent for path in color_files}
    names_by_directory = defaultdict(list)
    for path in data_files:
        names_by_directory[path.parent].append(path.name)
    lines = []
    for directory, names in names_by_directory.items():
        is_listed = directory in color_directories or len(names) <= _MAX_LISTED_NAMES
        listing = ', '.join(names) if is_listed else f'all {len(names)} files'
        lines.append(f'{directory}: depth, mask or label data, not enhanced: {listing}')
    return lines


def _find_data_parts(name: Path) -> list[str]:
    """Return the components of `name` that have a data name, except for a dataset's title."""
    directories = name.parent.parts
    parts = [
        part
        for index, part in enumerate(directories)
        if is_non_color_name(part) and not _is_dataset_title(part, directories[index + 1 :])
    ]
    # COLMAP and other photogrammetry tools name the mask of x.jpg x.jpg.png.
    has_image_stem = Path(name.stem).suffix.lower() in IMAGE_SUFFIXES
    is_mask_name = has_image_stem and name.suffix.lower() in _LOSSLESS_SUFFIXES
    return [*parts, name.name] if is_mask_name or is_non_color_name(name.stem) else parts


def _is_dataset_title(directory: str, subdirectories: Sequence[str]) -> bool:
    """Return whether the path is like `fish_masks/images` or `seg/images`, but not `gt/images`."""
    is_title = get_subject_words(directory) or 'seg' in directory.lower()
    return bool(is_title) and any(map(_IMAGE_DIRECTORY.fullmatch, subdirectories))


def _is_unambiguous_name(name: Path) -> bool:
    """Return whether `name` is like `gt/x.jpg`, `depth_0001.png` or `x_depth.npy`."""
    if name.suffix.lower() in _ARRAY_SUFFIXES:
        return True
    is_lossless = name.suffix.lower() in _LOSSLESS_SUFFIXES
    is_numbered = all(map(str.isdigit, get_subject_words(name.stem)))
    return (is_lossless and is_numbered and is_non_color_name(name.stem)) or any(
        # `masks` may contain photographs of diving masks.
        not get_subject_words(part) and split_words(part) not in (['mask'], ['masks'])
        for part in _find_data_parts(name)
        if part != name.name
    )


def _has_data_content(path: Path, *, has_data_name: bool, is_gray8_data: bool) -> bool:
    """Return whether `path` is a label image or, given a data name, a grayscale image.

    Without `is_gray8_data`, an 8-bit grayscale image is data only if it is piecewise constant.
    """
    if path.suffix.lower() not in (IMAGE_SUFFIXES if has_data_name else _LOSSLESS_SUFFIXES):
        return False
    try:
        with Image.open(path) as image:
            is_palette = image.mode == 'P'
            is_gray = not is_palette and Image.getmodebase(image.mode) == 'L'
            if has_data_name and is_gray and (is_gray8_data or image.mode.startswith(('I', 'F'))):
                return True
            max_bytes = _MAX_HEADER_BYTES + _MAX_LABEL_BYTES_PER_PIXEL * image.width * image.height
            if not (has_data_name or is_palette or path.stat().st_size <= max_bytes):
                return False
            return _has_data_pixels(image, has_data_name=has_data_name, is_gray8_data=is_gray8_data)
    except Exception:  # noqa: BLE001
        # Pillow cannot read every TIFF, and may raise anything for a corrupt file.
        return has_data_name and path.suffix.lower() in _LOSSLESS_SUFFIXES


def _has_data_pixels(image: Image.Image, *, has_data_name: bool, is_gray8_data: bool) -> bool:
    if image.mode.startswith(('I', 'F')):
        # Conversion to RGB would clip these modes.
        pixels = np.asarray(image)[..., None]
        colors = np.unique(pixels)[:, None]
    else:
        rgb = image.convert('RGBA').convert('RGB')  # Direct conversion warns of palette alpha.
        pixels = np.asarray(rgb)
        colors = np.array([color for _, color in rgb.getcolors(_MAX_LABEL_COUNT) or ()])
    if not 0 < len(colors) <= _MAX_LABEL_COUNT:
        return False
    is_gray = bool((colors == colors[:, :1]).all())
    edge_count = np.count_nonzero((pixels[:, 1:] != pixels[:, :-1]).any(axis=2))
    is_piecewise_constant = bool(edge_count <= _MAX_EDGE_FRACTION * image.width * image.height)
    if has_data_name:
        return (is_gray and is_gray8_data) or is_piecewise_constant
    has_label_colors = (
        (colors == 0).all(axis=1).any()
        or np.isin(colors, _LABEL_LEVELS).all()
        or (is_gray and colors.max() <= _MAX_CLASS_INDEX)
    )
    return is_piecewise_constant and 1 < len(colors) <= _MAX_CLASS_INDEX and bool(has_label_colors)
