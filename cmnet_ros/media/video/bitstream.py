"""Parse the headers of H.264 and H.265 packets in Annex B format, without decoding them."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

H264 = 'h264'
H265 = 'hevc'

_START_CODE = re.compile(b'\0\0\1')
# This covers a sequence parameter set with all of its scaling lists.
_MAX_HEADER_BYTES = 1024
_RECOVERY_POINT_SEI = b'\6'
_H264_IDR = 5
_H264_SPS = 7
_H264_PROFILES_WITHOUT_CHROMA_FORMAT = 66, 77, 88
_H265_RASL_TYPES = 8, 9
_MAX_FRAME_NUMBER_BITS = 16
_MAX_PREFIX_PACKETS = 8


@dataclass(frozen=True)
class _NalTypes:
    """The NAL unit types of a codec, from table 7-1 of its standard."""

    slices: range
    entry_points: tuple[int, ...]
    """Keyframes, and the sequence parameter set, which encoders repeat where decoding can start."""
    sei: int


_NAL_TYPES = {
    H264: _NalTypes(range(1, 6), (_H264_IDR, _H264_SPS), 6),
    H265: _NalTypes(range(22), (*range(16, 22), 33), 39),
}


@dataclass(frozen=True)
class NalUnit:
    """The start of a NAL unit."""

    type: int
    first_byte: int
    payload: bytes


@dataclass(frozen=True)
class PacketHeaders:
    """The NAL units of a packet, up to its first slice."""

    codec: str
    units: tuple[NalUnit, ...]

    @classmethod
    def from_data(cls, codec: str, data: bytes) -> 'PacketHeaders':
        return cls(codec, tuple(_read_leading_units(codec, data)))

    @property
    def has_frame(self) -> bool:
        return bool(self.units) and self.units[-1].type in _NAL_TYPES[self.codec].slices

    @property
    def is_entry_point(self) -> bool:
        """Whether decoding may start here. After intra refresh, the first frame follows later."""
        types = _NAL_TYPES[self.codec]
        return any(
            unit.type in types.entry_points
            or (unit.type == types.sei and unit.payload.startswith(_RECOVERY_POINT_SEI))
            for unit in self.units
        )

    @property
    def is_predicted_h264(self) -> bool:
        """Whether the first slice is an H.264 P or B slice."""
        if self.codec != H264 or not self.has_frame:
            return False
        reader = _BitReader(self.units[-1].payload)
        with suppress(EOFError):
            reader.skip_codes(1)  # first_mb_in_slice
            return reader.read_unsigned() % 5 < 2
        return False

    @property
    def is_leading_frame(self) -> bool:
        """Whether this H.265 frame follows a keyframe, but depends on frames that precede it."""
        return self.codec == H265 and self.has_frame and self.units[-1].type in _H265_RASL_TYPES


class AccessUnitAssembler:
    """Joins packets without a frame, such as separately sent parameter sets, to the next frame."""

    def __init__(self) -> None:
        self._prefixes: deque[bytes] = deque(maxlen=_MAX_PREFIX_PACKETS)

    def add_packet(self, codec: str, data: bytes) -> tuple[bytes, PacketHeaders] | None:
        """Return the access unit that `data` completes and its headers, or None for a prefix."""
        headers = PacketHeaders.from_data(codec, data)
        if not headers.has_frame:
            self._prefixes.append(data)
            return None
        if self._prefixes:
            data = b''.join([*self._prefixes, data])
            headers = PacketHeaders.from_data(codec, data)
            self._prefixes.clear()
        return data, headers


def _read_leading_units(codec: str, data: bytes) -> Iterator[NalUnit]:
    for match in _START_CODE.finditer(data):
        unit = data[match.end() : match.end() + _MAX_HEADER_BYTES]
        if not unit:
            return
        unit_type, header_bytes = (unit[0] & 31, 1) if codec == H264 else (unit[0] >> 1 & 63, 2)
        yield NalUnit(unit_type, unit[0], unit[header_bytes:].replace(b'\0\0\3', b'\0\0'))
        if unit_type in _NAL_TYPES[codec].slices:
            return


class _BitReader:
    """Reads fixed-length and Exp-Golomb codes. Raises EOFError at the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data, 'big')
        self._remaining_bits = 8 * len(data)

    def read_bits(self, count: int) -> int:
        self._remaining_bits -= count
        if self._remaining_bits < 0:
            raise EOFError
        bits = self._value >> self._remaining_bits
        self._value -= bits << self._remaining_bits
        return bits

    def read_unsigned(self) -> int:
        zero_count = self._remaining_bits - self._value.bit_length()
        return self.read_bits(2 * zero_count + 1) - 1

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2

    def skip_codes(self, count: int) -> None:
        for _ in range(count):
            self.read_unsigned()


@dataclass(frozen=True)
class _SequenceParameters:
    frame_number_bits: int
    has_color_plane_id: bool
    has_fields: bool

    @classmethod
    def from_payload(cls, payload: bytes) -> '_SequenceParameters':
        """Parse H.264's seq_parameter_set_data (section 7.3.2.1.1)."""
        reader = _BitReader(payload)
        profile = reader.read_bits(24) >> 16
        reader.skip_codes(1)  # seq_parameter_set_id
        has_color_plane_id = False
        if profile not in _H264_PROFILES_WITHOUT_CHROMA_FORMAT:
            is_444 = reader.read_unsigned() == 3
            has_color_plane_id = is_444 and bool(reader.read_bits(1))
            reader.skip_codes(2)  # The bit depths.
            if reader.read_bits(2) & 1:  # seq_scaling_matrix_present_flag
                for index in range(12 if is_444 else 8):
                    if reader.read_bits(1):
                        _skip_scaling_list(reader, 16 if index < 6 else 64)
        frame_number_bits = min(reader.read_unsigned() + 4, _MAX_FRAME_NUMBER_BITS)
        picture_order_type = reader.read_unsigned()
        if picture_order_type == 0:
            reader.skip_codes(1)
        elif picture_order_type == 1:
            reader.read_bits(1)
            reader.skip_codes(2)
            reader.skip_codes(reader.read_unsigned())
        reader.skip_codes(1)  # max_num_ref_frames
        reader.read_bits(1)  # gaps_in_frame_num_value_allowed_flag
        reader.skip_codes(2)  # The width and the height.
        return cls(frame_number_bits, has_color_plane_id, has_fields=not reader.read_bits(1))


def _skip_scaling_list(reader: _BitReader, length: int) -> None:
    scale = 8
    for _ in range(length):
        if not (scale := (scale + reader.read_signed()) % 256):
            return


class FrameNumberTracker:
    """Detects a missing H.264 reference frame, which FFmpeg would conceal without an error."""

    def __init__(self) -> None:
        self._parameters: _SequenceParameters | None = None
        self._reference_number: int | None = None

    def check_continuity(self, headers: PacketHeaders) -> bool:
        """Return whether no reference frame is missing between the previous packet and this one."""
        try:
            for unit in headers.units:
                if unit.type == _H264_SPS:
                    self._parameters = _SequenceParameters.from_payload(unit.payload)
            return self._check_slice(headers.units[-1]) if headers.has_frame else True
        except EOFError:
            return False

    def _check_slice(self, unit: NalUnit) -> bool:
        if (parameters := self._parameters) is None:
            return False
        reader = _BitReader(unit.payload)
        reader.skip_codes(3)  # first_mb_in_slice, slice_type and pic_parameter_set_id
        reader.read_bits(2 * parameters.has_color_plane_id)
        number = reader.read_bits(parameters.frame_number_bits)
        modulus = 1 << parameters.frame_number_bits
        previous_number = self._reference_number
        is_reference = bool(unit.first_byte & 0x60)
        self._reference_number = number if is_reference else (number - 1) % modulus
        if unit.type == _H264_IDR or previous_number is None:
            return True
        # The second field of a frame repeats the number of the first.
        return (number - previous_number) % modulus in ((0, 1) if parameters.has_fields else (1,))
