"""Spherical and stereo layouts, in the formats of Google's Spherical Video V2 specification."""

import struct
from dataclasses import dataclass
from typing import Any

import av

from cmnet_ros.media.video.matroska import pack_element
from cmnet_ros.media.video.mp4_boxes import Box, pack_boxes

# Matroska's stereo modes, by AVStereo3DType: left eye first, then right eye first.
_STEREO_MODES = {
    1: ('left_right', 'right_left'),
    2: ('top_bottom', 'bottom_top'),
    3: ('block_lr', 'block_rl'),
    4: ('checkerboard_lr', 'checkerboard_rl'),
    6: ('row_interleaved_lr', 'row_interleaved_rl'),
    7: ('col_interleaved_lr', 'col_interleaved_rl'),
}
_ST3D_MODES = {'top_bottom': 1, 'left_right': 2}
# AVSphericalProjection values.
_CUBEMAP = 1
_EQUIRECTANGULAR_TYPES = 0, 2
_FIXED_POINT_ONE = 1 << 16
_PROJECTION_ID = 0x7670
_PROJECTION_TYPE_ID = 0x7671
_PROJECTION_PRIVATE_ID = 0x7672
_POSE_IDS = 0x7673, 0x7674, 0x7675


@dataclass(frozen=True)
class SphericalMapping:
    """An equirectangular or cubemap projection."""

    is_cubemap: bool
    pose: tuple[int, ...]
    """Yaw, pitch and roll in degrees, as 16.16 fixed-point numbers."""
    parameters: bytes
    """The payload of `equi` or `cbmp`, which is also Matroska's `ProjectionPrivate`."""

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> 'SphericalMapping | None':
        """Read the AVSphericalMapping side data of `frame`, if its projection is supported."""
        side_data: Any = frame.side_data.get('SPHERICAL')
        if side_data is None:
            return None
        projection, *pose, left, top, right, bottom, padding = struct.unpack_from(
            '4i5I', bytes(side_data)
        )
        if projection == _CUBEMAP:
            return cls(True, tuple(pose), struct.pack('!8xI', padding))
        if projection in _EQUIRECTANGULAR_TYPES:
            return cls(False, tuple(pose), struct.pack('!4x4I', top, bottom, left, right))
        return None

    def to_mp4_box(self) -> Box:
        pose = Box(b'prhd', struct.pack('!4x3i', *self.pose))
        parameters = Box(b'cbmp' if self.is_cubemap else b'equi', self.parameters)
        header = Box(b'svhd', bytes(4) + b'cmnet_ros\0')
        return Box(b'sv3d', pack_boxes([header, Box(b'proj', pack_boxes([pose, parameters]))]))

    def to_matroska_element(self) -> bytes:
        children = [
            pack_element(_PROJECTION_TYPE_ID, b'\2' if self.is_cubemap else b'\1'),
            pack_element(_PROJECTION_PRIVATE_ID, self.parameters),
        ]
        for element_id, angle in zip(_POSE_IDS, self.pose, strict=True):
            children.append(pack_element(element_id, struct.pack('!d', angle / _FIXED_POINT_ONE)))
        return pack_element(_PROJECTION_ID, b''.join(children))


def get_stereo_mode(frame: av.VideoFrame) -> str | None:
    """Return the Matroska name of the AVStereo3D side data of `frame`, or None for 2D video."""
    side_data: Any = frame.side_data.get('STEREO3D')
    if side_data is None:
        return None
    stereo_type, flags = struct.unpack_from('2i', bytes(side_data))
    return _STEREO_MODES[stereo_type][flags & 1] if stereo_type in _STEREO_MODES else None


def build_stereo_box(stereo_mode: str) -> Box | None:
    """Return the `st3d` box for `stereo_mode`, or None if it has no such mode."""
    mode = _ST3D_MODES.get(stereo_mode)
    return None if mode is None else Box(b'st3d', struct.pack('!4xB', mode))
