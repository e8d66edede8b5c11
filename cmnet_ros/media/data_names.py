"""Recognize the names of depth, segmentation, ground-truth and mask data."""

import re

_WORD = re.compile(r'[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+')
_DATA_WORD = re.compile(
    r'(gt|seg|depth|binary|instance)?'
    r'(depth|disp|disparity|disparities|confidence|normals|seg|semseg|segm|segmentation|semantic'
    r'|panoptic|instance|gt|gtruth|groundtruth|truth|mask|matte|trimap|label|annotation|annot?)'
    r'(map|mask|image|img|id|class|object|fine|coarse)?s?'
)
_COLOR_WORD = re.compile(r'(rgb|bgr|colou?r)a?')
# Words that describe the format, the view or the split of any image.
_QUALIFIER_WORD = re.compile(
    r'(image|img|frame|map|id|class|object|file|dir|pixel|ground|raw|rect|rectified|aligned'
    r'|registered|filtered|refined|compressed|dense|sparse|fine|coarse|binary|aug|full|gray|grey'
    r'|vis|viz|visuali[sz]ation|colou?r(ed|i[sz]ed)|pred|predicted|prediction|estimated|data|left'
    r'|right|front|rear|train|training|val|valid|validation|test|testing|png|jpe?g|tiff?|bmp|npy'
    r'|exr|bit|mm|uint|float|noc|occ|v)s?'
)
# These make the next word a quantity or an object in the scene, as in `max_depth` or `with_mask`.
_PROSE_WORD = re.compile(r'at|by|with|without|no|of|max|min|mid|m|ft|meters?|metres?|feet')


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words and numbers, at punctuation and at changes of case."""
    return [word.lower() for word in _WORD.findall(name)]


def get_subject_words(name: str) -> tuple[str, ...]:
    """Return the words and numbers of `name` that identify a scene, not a data type or format."""
    patterns = _DATA_WORD, _COLOR_WORD, _QUALIFIER_WORD
    return tuple(
        word for word in split_words(name) if not any(regex.fullmatch(word) for regex in patterns)
    )


def is_non_color_name(name: str) -> bool:
    """Return whether a topic name, directory name or file stem denotes data other than color.

    A component matches if only numbers and qualifiers follow a data word, as in `Depth_0` or
    `x_mask`, but not `depth_30m` or `depth_camera`. Among components separated by `/`, the last
    one that names data or color decides, so `/depth/color/image_raw` is color.
    """
    for component in reversed(name.split('/')):
        words = split_words(component)
        if 'to' in words[1:]:
            # `aligned_depth_to_color` is depth, and `rgb_to_depth` is color.
            words = words[: words.index('to', 1)]
        if _ends_with_data_word(words):
            return True
        if any(map(_COLOR_WORD.fullmatch, words)):
            return False
    return False


def _ends_with_data_word(words: list[str]) -> bool:
    for index, word in reversed(list(enumerate(words))):
        if _DATA_WORD.fullmatch(word):
            return index == 0 or not _PROSE_WORD.fullmatch(words[index - 1])
        if not (word.isdigit() or _QUALIFIER_WORD.fullmatch(word) or _COLOR_WORD.fullmatch(word)):
            return False
    return False
