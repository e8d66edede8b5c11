"""H.264 and H.265 depacketization (RFC 3550, RFC 6184 and RFC 7798).

FFmpeg's RTP demuxer would also bind the next port for RTCP, and delay each frame until the next
one starts.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from cmnet_ros.media.video.bitstream import H264, H265, AccessUnitAssembler
from cmnet_ros.media.video.encoder import EncodedFrame

CLOCK_RATE_HZ = 90_000

_HEADER = struct.Struct('!BBHII')
_DYNAMIC_PAYLOAD_TYPES = range(96, 128)
_MPEGTS_PAYLOAD_TYPE = 33
_START_CODE = b'\0\0\0\1'
_SEQUENCE_MODULUS = 1 << 16
# A sequence number further behind than this indicates that the sender restarted.
_MAX_MISORDER = 100
_MAX_FRAME_PACKETS = 8192


@dataclass(frozen=True)
class _PayloadFormat:
    """The layout of a codec's NAL unit header, and the NAL unit types that RTP gives a meaning."""

    codec_name: str
    header_size: int
    type_shift: int
    type_mask: int
    single_types: range
    aggregation_type: int
    fragment_type: int
    identifying_types: tuple[int, ...]
    """Types that every stream has, whose first byte is unused in the other codec."""

    def get_type(self, nal_unit: bytes | bytearray) -> int:
        return nal_unit[0] >> self.type_shift & self.type_mask

    def restore_header(self, fragment: bytes) -> bytearray:
        """Return the header of the NAL unit that `fragment` starts."""
        header = bytearray(fragment[: self.header_size])
        header[0] &= ~(self.type_mask << self.type_shift)
        header[0] |= (fragment[self.header_size] & self.type_mask) << self.type_shift
        return header


_H264_FORMAT = _PayloadFormat(H264, 1, 0, 0x1F, range(1, 24), 24, 28, (1, 5, 7, 24, 28))
_H265_FORMAT = _PayloadFormat(H265, 2, 1, 0x3F, range(48), 48, 49, (33, 48, 49))


class RtpDepacketizer:
    """Reassembles access units from RTP packets, which may be reordered within a frame."""

    def __init__(self) -> None:
        self._format = _H264_FORMAT
        self._frame_id = -1, 0
        self._payloads: dict[int, bytes] = {}
        self._ssrc: int | None = None
        self._base_sequence = 0
        self._packet_count: int | None = None
        self._assembler = AccessUnitAssembler()

    @property
    def codec_name(self) -> str:
        """FFmpeg's name of the codec, detected from the payloads since there is no SDP."""
        return self._format.codec_name

    def add_packet(self, datagram: bytes) -> Iterator[EncodedFrame]:
        """Yield the frames that `datagram` completes. Ignore datagrams that are not RTP video."""
        if len(datagram) <= _HEADER.size:
            return
        flags, marker_and_type, sequence, timestamp, ssrc = _HEADER.unpack_from(datagram)
        if flags >> 6 != 2 or marker_and_type & 0x7F not in _DYNAMIC_PAYLOAD_TYPES:
            return
        lateness = (self._base_sequence - sequence) % _SEQUENCE_MODULUS
        if ssrc == self._ssrc and 0 < lateness <= _MAX_MISORDER:
            return
        if (ssrc, timestamp) != self._frame_id or len(self._payloads) >= _MAX_FRAME_PACKETS:
            yield from self._flush_frame()
        self._frame_id = ssrc, timestamp
        has_restarted = (sequence - self._base_sequence) % _SEQUENCE_MODULUS >= _MAX_FRAME_PACKETS
        if ssrc != self._ssrc or (has_restarted and not self._payloads):
            self._ssrc = ssrc
            self._base_sequence = sequence
            self._assembler = AccessUnitAssembler()
        index = (sequence - self._base_sequence) % _SEQUENCE_MODULUS
        self._payloads[index] = _extract_payload(datagram)
        if marker_and_type & 0x80:  # The marker bit is set on the last packet of a frame.
            self._packet_count = index + 1
        if len(self._payloads) == self._packet_count:
            yield from self._flush_frame()

    def _flush_frame(self) -> Iterator[EncodedFrame]:
        payloads = self._payloads
        self._payloads = {}
        self._packet_count = None
        self._base_sequence += max(payloads, default=-1) + 1
        # H.264 is tested last, since its slice header 0x61 also reads as H.265's type 48.
        for payload_format in _H265_FORMAT, _H264_FORMAT:
            types = (payload_format.get_type(payload) for payload in payloads.values() if payload)
            if any(nal_type in payload_format.identifying_types for nal_type in types):
                self._format = payload_format
        nal_units = [unit for unit in _extract_nal_units(payloads, self._format) if unit]
        data = _START_CODE.join([b'', *nal_units])
        # Some senders give each parameter set a marker bit or a time of its own.
        if access_unit := self._assembler.add_packet(self.codec_name, data):
            data, headers = access_unit
            yield EncodedFrame(data, headers.is_entry_point, self._frame_id[1] / CLOCK_RATE_HZ)


def extract_mpegts(datagram: bytes) -> bytes:
    """Return the MPEG-TS packets in a bare or RTP datagram, or nothing if it has other content."""
    if len(datagram) > _HEADER.size and datagram[0] >> 6 == 2:
        return _extract_payload(datagram) if datagram[1] & 0x7F == _MPEGTS_PAYLOAD_TYPE else b''
    return datagram if datagram.startswith(b'G') else b''  # The sync byte.


def _extract_payload(datagram: bytes) -> bytes:
    """Strip the fixed header, CSRC list, header extension and padding."""
    flags = datagram[0]
    start = _HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], 'big')
    padding = datagram[-1] if flags & 0x20 else 0
    return datagram[start : max(0, len(datagram) - padding)]


def _extract_nal_units(
    payloads: dict[int, bytes], payload_format: _PayloadFormat
) -> list[bytearray]:
    """Return the NAL units, each truncated at its first lost fragment."""
    nal_units = []
    next_fragment_index = None
    header_size = payload_format.header_size
    for index, payload in sorted(payloads.items()):
        nal_type = payload_format.get_type(payload) if payload else None
        if nal_type == payload_format.aggregation_type:
            nal_units += _split_aggregation(payload[header_size:])
        elif nal_type == payload_format.fragment_type and len(payload) > header_size + 1:
            if payload[header_size] & 0x80:  # The start bit.
                nal_units.append(payload_format.restore_header(payload))
            elif index != next_fragment_index:
                continue
            nal_units[-1] += payload[header_size + 1 :]
            next_fragment_index = index + 1
        elif nal_type in payload_format.single_types:
            nal_units.append(bytearray(payload))
    return nal_units


def _split_aggregation(payload: bytes) -> list[bytearray]:
    nal_units = []
    start = 2
    while start < len(payload):
        end = start + int.from_bytes(payload[start - 2 : start], 'big')
        nal_units.append(bytearray(payload[start:end]))
        start = end + 2
    return nal_units
