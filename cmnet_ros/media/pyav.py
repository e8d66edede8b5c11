"""Compatibility between PyAV 17, the last release for Python 3.10 (Humble), and PyAV 19."""

import io
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

PACKET_CLOCK_HZ = 90_000

_IS_BEFORE_19 = int(av.__version__.partition('.')[0]) < 19

# Humble's PyAV 17 raises on metadata that is not UTF-8. PyAV 19 escapes it and has no such option.
_METADATA_OPTIONS: dict[str, Any] = {'metadata_errors': 'replace'} if _IS_BEFORE_19 else {}


def open_input(
    url: str | io.IOBase, format_name: str | None = None, options: dict[str, str] | None = None
) -> InputContainer:
    """Open `url` for demuxing, whatever the encoding of its metadata."""
    container: InputContainer = av.open(
        url, 'r', format_name, container_options=options, **_METADATA_OPTIONS
    )
    return container


def replace_invalid_utf8(metadata: Mapping[str, str]) -> dict[str, str]:
    """Replace surrogate escapes with U+FFFD, since MP4 and Matroska tags must be UTF-8."""

    def replace_escapes(text: str) -> str:
        return text.encode(errors='surrogateescape').decode(errors='replace')

    return {replace_escapes(key): replace_escapes(value) for key, value in metadata.items()}


def to_fraction(rational: 'av.AVRational | Fraction | None') -> Fraction | None:
    """Convert a rate, time base or aspect ratio; return None if it is unset."""
    return Fraction(rational.numerator, rational.denominator) if rational else None


def create_packet(
    data: bytes, stream: Stream | None = None, time_s: float = 0.0, is_keyframe: bool = False
) -> 'av.Packet[Any]':
    """Copy `data` into a packet for a decoder or, with `stream`, for a muxer."""
    # Let FFmpeg allocate the buffer, since its decoders and parsers require trailing padding.
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    if stream is not None:
        packet.stream = stream
        packet.time_base = Fraction(1, PACKET_CLOCK_HZ)
        packet.pts = packet.dts = round(time_s * PACKET_CLOCK_HZ)
        packet.is_keyframe = is_keyframe
    return packet


def add_encoded_stream(
    container: OutputContainer, codec_name: str, size: tuple[int, int], keyframe: bytes
) -> Stream:
    """Add a stream for already encoded frames, the first of which is `keyframe`."""
    # PyAV 19 finds the parameter sets itself, and would copy a rate of 25 Hz from the template.
    if not _IS_BEFORE_19:
        return container.add_mux_stream(codec_name, width=size[0], height=size[1])
    with open_input(io.BytesIO(keyframe), codec_name) as template:
        return container.add_stream_from_template(template.streams.video[0], opaque=True)
