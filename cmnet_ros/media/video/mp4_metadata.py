"""Copy the MP4 and MOV boxes that FFmpeg's muxer drops: user data, projection and data formats."""

import struct
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cmnet_ros.media.video.mp4_boxes import HEADER_BYTES, Box, pack_boxes, scan_boxes, split_boxes

PADDING_KEY = 'cmnet_padding'
"""A tag that reserves space in `moov`, so that adding boxes changes no chunk offset."""
_MINF_PATH = b'mdia', b'minf'
_STSD_PATH = *_MINF_PATH, b'stbl', b'stsd'
_METADATA_TYPES = b'udta', b'meta', b'uuid'
_MEDIA_HEADER_TYPES = b'nmhd', b'gmhd'
_XMP_UUID = bytes.fromhex('be7acfcb97a942e89c71999491e3afac')
_VISUAL_SAMPLE_ENTRY_BYTES = 78
# Padding, chapters (the muxer writes them), the input's encoder, and previews in the old colors.
_STALE_TYPES = b'free', b'skip', b'chpl', b'\xa9too', b'covr', b'thmb', b'CNTH'


@dataclass(frozen=True)
class TrackDescription:
    """The boxes of a `trak` that identify the format of its samples."""

    handler: Box
    media_headers: list[Box]
    sample_descriptions: Box

    @classmethod
    def from_track(cls, track: Box) -> 'TrackDescription':
        information = track.find_box(*_MINF_PATH).get_children()
        headers = [box for box in information if box.type in _MEDIA_HEADER_TYPES]
        return cls(track.find_box(b'mdia', b'hdlr'), headers, track.find_box(*_STSD_PATH))

    def get_format_name(self) -> str:
        """Return the sample entry type, such as `rtmd`. Several are joined by `+`."""
        entries = self.sample_descriptions.get_children()
        return '+'.join(entry.type.decode('latin-1') for entry in entries)

    def apply_to_track(self, track: Box) -> Box:
        def replace_headers(information: Box) -> Box:
            kept = [
                box for box in information.get_children() if box.type not in _MEDIA_HEADER_TYPES
            ]
            return information.replace_children(self.media_headers + kept)

        track = track.edit_box((b'mdia', b'hdlr'), lambda _: self.handler)
        track = track.edit_box(_STSD_PATH, lambda _: self.sample_descriptions)
        return track.edit_box(_MINF_PATH, replace_headers)


@dataclass
class Mp4Additions:
    """The boxes to add to an output whose first track is the video."""

    file_boxes: list[Box] = field(default_factory=list)
    movie_boxes: list[Box] | None = None
    """These replace the muxer's tags, since FFmpeg would read a repeated tag as `value;value`."""
    video_track_boxes: list[Box] = field(default_factory=list)
    sample_entry_boxes: list[Box] = field(default_factory=list)
    data_tracks: dict[int, TrackDescription] = field(default_factory=dict)
    """The description of each copied data track, by output stream index."""

    def get_size_bytes(self) -> int:
        """Return an upper bound on the growth of `moov`."""
        boxes = [*(self.movie_boxes or ()), *self.video_track_boxes, *self.sample_entry_boxes]
        for track in self.data_tracks.values():
            boxes += [track.handler, *track.media_headers, track.sample_descriptions]
        return len(pack_boxes(boxes))


class Mp4Source:
    """The metadata boxes of an input file."""

    def __init__(self, path: Path) -> None:
        self._movie = Box(b'moov')
        self.file_boxes: list[Box] = []
        with path.open('rb') as file:
            for box_type, size in scan_boxes(file):
                if box_type == b'moov':
                    self._movie = Box(box_type, file.read(size))
                elif box_type == b'uuid' and file.read(len(_XMP_UUID)) == _XMP_UUID:
                    xmp = file.read(max(size - len(_XMP_UUID), 0))
                    self.file_boxes.append(Box(box_type, _XMP_UUID + xmp))
                elif box_type == b'meta':
                    # Sony's clip XML. The other children locate thumbnails by file offset.
                    meta = Box(box_type, file.read(size))
                    kept = (box for box in meta.get_children() if box.type in (b'hdlr', b'xml '))
                    self.file_boxes.append(meta.replace_children(kept))

    def get_movie_boxes(self) -> list[Box] | None:
        """Return the user data and tags of the movie, or None if `moov` was unreadable."""
        return select_metadata_boxes(self._movie) if self._movie.payload else None

    def find_track(self, track_id: int) -> Box:
        """Return the `trak` with `track_id`, or an empty box."""
        for box in self._movie.get_children():
            if box.type == b'trak':
                header = box.find_box(b'tkhd').payload
                offset = 20 if header[:1] == b'\1' else 12
                if int.from_bytes(header[offset : offset + 4], 'big') == track_id:
                    return box
        return Box(b'trak')


def select_metadata_boxes(parent: Box) -> list[Box]:
    """Return the metadata children of a `moov` or `trak`, without their stale content."""
    return [
        _remove_stale_boxes(box) for box in parent.get_children() if box.type in _METADATA_TYPES
    ]


def get_sample_entry_boxes(video_track: Box) -> list[Box]:
    """Return the children of the first sample entry of `video_track`."""
    entries = video_track.find_box(*_STSD_PATH).get_children()
    return split_boxes(entries[0].payload[_VISUAL_SAMPLE_ENTRY_BYTES:]) if entries else []


def finalize_mp4(path: Path, additions: Mp4Additions) -> None:
    """Write `additions` into a file that FFmpeg has written, in place of the `PADDING_KEY` tag."""
    with path.open('r+b') as file:
        size = next(size for box_type, size in scan_boxes(file) if box_type == b'moov')
        offset = file.tell()
        payload = _edit_movie(Box(b'moov', file.read(size)), additions).payload
        if len(payload) != size:
            payload += Box(b'free', bytes(size - len(payload) - HEADER_BYTES)).pack()
        file.seek(offset)
        file.write(payload)
    with path.open('ab') as file:
        file.write(pack_boxes(additions.file_boxes))


def _edit_movie(movie: Box, additions: Mp4Additions) -> Box:
    children = []
    stream_index = 0
    for box in movie.get_children():
        if box.type == b'trak':
            children.append(_edit_track(box, stream_index, additions))
            stream_index += 1
        elif box.type != b'udta' or additions.movie_boxes is None:
            children.append(box)
        else:
            children += _merge_chapters(additions.movie_boxes, box.find_box(b'chpl'))
    removed_keys = {PADDING_KEY.encode()}
    header = movie.find_box(b'mvhd').payload
    if any(header[4 : 12 if header[0] == 1 else 8]):
        # With `use_metadata_tags` the muxer writes the time both to `mvhd` and as a tag.
        removed_keys.add(b'creation_time')
    remove_tags = partial(_remove_tags, removed_keys)
    return movie.replace_children(children).edit_box((b'udta', b'meta'), remove_tags)


def _merge_chapters(movie_boxes: list[Box], chapters: Box) -> list[Box]:
    """Merge every `udta` and `chapters` into one, since `moov` may have only one."""
    user_data = [
        child for box in movie_boxes if box.type == b'udta' for child in box.get_children()
    ]
    user_data += [chapters] if chapters.payload else []
    other_boxes = [box for box in movie_boxes if box.type != b'udta']
    return [*other_boxes, Box(b'udta', pack_boxes(user_data))]


def _edit_track(track: Box, stream_index: int, additions: Mp4Additions) -> Box:
    if description := additions.data_tracks.get(stream_index):
        return description.apply_to_track(track)
    if stream_index:
        return track
    track = track.edit_box(
        (*_STSD_PATH, b'avc1'),
        lambda entry: Box(entry.type, entry.payload + pack_boxes(additions.sample_entry_boxes)),
    )
    added_types = {box.type for box in additions.video_track_boxes}
    kept = [box for box in track.get_children() if box.type not in added_types]
    return track.replace_children(kept + additions.video_track_boxes)


def _remove_stale_boxes(box: Box) -> Box:
    if box.type not in (b'udta', b'meta', b'ilst'):
        return box
    return box.replace_children(
        _remove_stale_boxes(child) for child in box.get_children() if child.type not in _STALE_TYPES
    )


def _remove_tags(removed_keys: set[bytes], meta: Box) -> Box:
    """Remove `mdta` tags. A value's box type is its key's index, from 1."""
    keys = meta.find_box(b'keys').get_children()
    if not any(key.payload.lower() in removed_keys for key in keys):
        return meta
    values = {int.from_bytes(box.type, 'big'): box for box in meta.find_box(b'ilst').get_children()}
    tags = [
        (key, values[index].payload)
        for index, key in enumerate(keys, 1)
        if index in values and key.payload.lower() not in removed_keys
    ]
    packed_keys = struct.pack('!4xI', len(tags)) + pack_boxes(key for key, _ in tags)
    packed_values = pack_boxes(
        Box(struct.pack('!I', index), value) for index, (_, value) in enumerate(tags, 1)
    )
    return meta.replace_children(
        [meta.find_box(b'hdlr'), Box(b'keys', packed_keys), Box(b'ilst', packed_values)]
    )
