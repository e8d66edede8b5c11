"""Copy a video's tags, chapters, user data and projection to the output."""

from collections.abc import Callable

from cmnet_ros.media.video.mp4_boxes import Box
from cmnet_ros.media.video.mp4_metadata import (
    Mp4Source,
    get_sample_entry_boxes,
    select_metadata_boxes,
)
from cmnet_ros.media.video.projection import build_stereo_box
from cmnet_ros.media.video.reader import VideoReader
from cmnet_ros.media.video.remux import filter_stale_tags
from cmnet_ros.media.video.writer import VideoWriter

_SPHERICAL_V1_UUID = bytes.fromhex('ffcc8263f8554a938814587a02521fdd')
# Google's Spherical Video V2, and Apple's projection and field of view.
_PROJECTION_BOX_TYPES = b'st3d', b'sv3d', b'vexu', b'hfov'

_Warn = Callable[[str], None]


def copy_metadata(
    reader: VideoReader, writer: VideoWriter, warn: _Warn, *, is_comparison: bool
) -> None:
    """Copy the metadata that is valid for the output, and report the rest to `warn`."""
    writer.container.metadata.update(filter_stale_tags(reader.container.metadata))
    writer.container.set_chapters(reader.get_chapters())
    tags = filter_stale_tags(reader.video_stream.metadata)
    for stream in reader.container.streams.data:
        # Sony stores the timecode in an `rtmd` track, and the muxer reads it from the video's tags.
        if 'timecode' in stream.metadata:
            tags.setdefault('timecode', stream.metadata['timecode'])
    tags.pop('stereo_mode', None)
    writer.stream.metadata.update(tags)
    track = Box(b'trak')
    if source := reader.mp4_source:
        track = source.find_track(reader.video_stream.id)
        _copy_user_data(source, track, writer, warn)
    if any(box.type == b'lhvC' for box in get_sample_entry_boxes(track)):
        warn('only the base layer of multilayer HEVC is enhanced; the other view is omitted')
    elif is_comparison:
        if reader.spherical_mapping or reader.stereo_mode:
            warn('spherical and stereo tags are invalid for a side-by-side comparison; omitted')
    elif writer.is_matroska:
        _copy_projection_to_matroska(reader, track, writer, warn)
    else:
        _copy_projection_to_mp4(reader, track, writer, warn)


def _copy_user_data(source: Mp4Source, track: Box, writer: VideoWriter, warn: _Warn) -> None:
    additions = writer.mp4_additions
    additions.file_boxes = source.file_boxes
    additions.movie_boxes = source.get_movie_boxes()
    additions.video_track_boxes = [
        box for box in select_metadata_boxes(track) if not _is_spherical_v1(box)
    ]
    has_gpmf = any(box.find_box(b'GPMF').payload for box in additions.movie_boxes or ())
    if has_gpmf and writer.is_matroska:
        warn('GoPro user data (GPMF) is unsupported in Matroska; write .mp4 to keep it')


def _copy_projection_to_matroska(
    reader: VideoReader, track: Box, writer: VideoWriter, warn: _Warn
) -> None:
    writer.spherical_mapping = reader.spherical_mapping
    if reader.stereo_mode:
        writer.stream.metadata['stereo_mode'] = reader.stereo_mode
    has_projection = any(box.type in (b'sv3d', b'vexu') for box in get_sample_entry_boxes(track))
    if has_projection and not reader.spherical_mapping:
        warn('the projection is neither equirectangular nor a cubemap; write .mp4 to keep it')


def _copy_projection_to_mp4(
    reader: VideoReader, track: Box, writer: VideoWriter, warn: _Warn
) -> None:
    """Copy the input's boxes, which may hold a mesh, or else build them from its side data."""
    v1_boxes = [box for box in track.get_children() if _is_spherical_v1(box)]
    writer.mp4_additions.video_track_boxes += v1_boxes
    boxes = writer.mp4_additions.sample_entry_boxes
    boxes += [box for box in get_sample_entry_boxes(track) if box.type in _PROJECTION_BOX_TYPES]
    if boxes or v1_boxes:
        return
    if reader.stereo_mode:
        if stereo_box := build_stereo_box(reader.stereo_mode):
            boxes.append(stereo_box)
        else:
            warn(f'stereo mode {reader.stereo_mode} is unsupported in MP4; write .mkv to keep it')
    if reader.spherical_mapping:
        boxes.append(reader.spherical_mapping.to_mp4_box())


def _is_spherical_v1(box: Box) -> bool:
    return box.type == b'uuid' and box.payload.startswith(_SPHERICAL_V1_UUID)
