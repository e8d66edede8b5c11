"""Find the telemetry and subtitle files that belong to a video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cmnet_ros.common.paths import is_hidden

_SUBTITLE_SUFFIXES = {'.ass', '.ssa', '.srt', '.vtt', '.sub', '.idx', '.smi', '.sbv', '.ttml'}
_SIDECAR_SUFFIXES = {
    *_SUBTITLE_SUFFIXES,
    *('.gpx', '.kml', '.nmea', '.fit', '.gcsv', '.gyroflow', '.tlog', '.bin'),
    *('.csv', '.tsv', '.json', '.jsonl', '.xml', '.xmp', '.yaml', '.yml', '.txt', '.log'),
}
# The video's name ends before a dot, or before Sony's M01 in C0001M01.XML.
_VIDEO_NAME_END = re.compile(r'\.|M\d\d\.xml$', re.I)


def find_sidecars(
    paths: Iterable[Path], video_targets: Mapping[Path, Path], root: Path, output_directory: Path
) -> dict[Path, Path]:
    """Map each output path to its sidecar in `paths`. A sidecar may belong to several videos.

    If x.avi is written as x.avi.mp4, then x.srt becomes x.avi.srt, so that players still load it.
    A subtitle file without a video keeps its name.
    """
    insertions: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for video, target in video_targets.items():
        for old, new in (video.stem, target.stem), (video.name, target.name):
            insertions[video.parent, old.casefold()].append(new.removeprefix(old))

    def get_output_names(path: Path) -> Iterator[str]:
        for match in reversed(list(_VIDEO_NAME_END.finditer(path.name))):
            prefix = path.name[: match.start()]
            if texts := insertions.get((path.parent, prefix.casefold())):
                yield from (prefix + text + path.name[match.start() :] for text in texts)
                return
        if path.suffix.lower() in _SUBTITLE_SUFFIXES:
            yield path.name

    return {
        output_directory / path.parent.relative_to(root) / name: path
        for path in paths
        if path.suffix.lower() in _SIDECAR_SUFFIXES and path.is_file() and not is_hidden(path)
        for name in get_output_names(path)
    }
