"""Decode H.264 and H.265 packets that may start between keyframes or have gaps."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import av

from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
from cmnet_ros.common.memory_errors import raise_if_out_of_memory
from cmnet_ros.media.image import MAX_PIXELS
from cmnet_ros.media.pyav import create_packet
from cmnet_ros.media.video.bitstream import (
    H264,
    H265,
    AccessUnitAssembler,
    FrameNumberTracker,
    PacketHeaders,
)

_Context = TypeVar('_Context')

# H.264 marks a damaged frame, and with `explode` could not start at the keyframe of an open GOP.
_ERROR_DETECTION_OPTIONS = {H264: {}, H265: {'err_detect': 'explode'}}
# Twice the largest reorder buffer that the standards allow.
_MAX_PENDING_FRAMES = 32
# Frame numbers wrap after as few as 16 frames, so only the stamps reveal a longer loss.
_MAX_STEP_INTERVALS = 12
_MIN_INTERVAL_NS = 10**9 // 120
# Fewer stamps may all come from an initial burst, so they cannot prove a high frame rate.
_MIN_STAMP_COUNT = 8
_DEFAULT_INTERVAL_NS = 10**9 // DEFAULT_FRAME_RATE_HZ
_MAX_REORDER_NS = 10**9


@dataclass(frozen=True)
class DecoderOutput(Generic[_Context]):
    """An intact frame, with the `context` of the packet that carried it."""

    frame: av.VideoFrame
    context: _Context
    display_time_ns: int
    """The packet's stamp, or the next in order if B-frames were stamped in decoding order."""


class _StampHistory:
    """The stamps of the latest packets, which reveal losses that the bitstream cannot."""

    def __init__(self) -> None:
        self._stamps_ns: deque[int] = deque(maxlen=_MAX_PENDING_FRAMES)
        self._display_time_ns: int | None = None
        self._keyframe_distance = 0
        self._keyframe_interval = 0

    def check_continuity(self, stamp_ns: int, is_keyframe: bool, is_reordered: bool) -> bool:
        """Record a packet. Return false after a long gap, or one where a keyframe was due."""
        stamps_ns = self._stamps_ns
        self._keyframe_distance += 1
        is_continuous = True
        if len(stamps_ns) > 1:
            interval_ns = (max(stamps_ns) - min(stamps_ns)) / (len(stamps_ns) - 1)
            is_measured = len(set(stamps_ns)) >= _MIN_STAMP_COUNT
            interval_ns = max(
                interval_ns, _MIN_INTERVAL_NS if is_measured else _DEFAULT_INTERVAL_NS
            )
            step = (stamp_ns - max(stamps_ns)) / interval_ns
            frames_until_keyframe = self._keyframe_interval - self._keyframe_distance
            if abs(step) > _MAX_STEP_INTERVALS:
                is_continuous = False
                stamps_ns.clear()
            elif is_measured and not (is_keyframe or is_reordered):
                is_continuous = not 0 <= frames_until_keyframe < round(step) - 1
        if is_keyframe:
            self._keyframe_interval = self._keyframe_distance
            self._keyframe_distance = 0
        stamps_ns.append(stamp_ns)
        return is_continuous

    def assign_display_time_ns(self, stamp_ns: int, is_reordered: bool) -> int:
        if is_reordered and (previous_ns := self._display_time_ns) is not None:
            next_ns = min((ns for ns in self._stamps_ns if ns > previous_ns), default=stamp_ns)
            stamp_ns = next_ns if abs(next_ns - stamp_ns) < _MAX_REORDER_NS else stamp_ns
        self._display_time_ns = stamp_ns
        return stamp_ns

    def reset_display_time(self) -> None:
        self._display_time_ns = None


class PacketDecoder(Generic[_Context]):
    """Decodes one stream of Annex B packets, each with one frame, into display order.

    After a loss or an error, frames are skipped until a keyframe, so that none is corrupt.
    """

    def __init__(self) -> None:
        self._codec: av.VideoCodecContext | None = None
        self._frame_numbers = FrameNumberTracker()
        self._stamps = _StampHistory()
        self._assembler = AccessUnitAssembler()
        self._pending: dict[int, tuple[_Context, int]] = {}
        self._is_started = False
        self.packet_count = 0
        self._output_count = 0

    @property
    def skipped_count(self) -> int:
        """The number of frames that could not be decoded."""
        return self.packet_count - self._output_count - len(self._pending)

    def decode_packet(
        self, codec_name: str, data: bytes, stamp_ns: int, context: _Context
    ) -> list[DecoderOutput[_Context]]:
        """Return the frames that `data` completes. `codec_name` is `H264` or `H265`."""
        outputs = []
        if self._codec is None or self._codec.name != codec_name:
            outputs += self.flush_frames()
            self._codec = _create_codec(codec_name)
            self._assembler = AccessUnitAssembler()
        if not (access_unit := self._assembler.add_packet(codec_name, data)):
            return outputs
        data, headers = access_unit
        self.packet_count += 1
        if not self._check_continuity(headers, stamp_ns, self._codec.has_b_frames):
            outputs += self.flush_frames()
        if not (self._is_started or headers.is_entry_point):
            return outputs
        packet = create_packet(data)
        if not self._is_started and headers.is_predicted_h264:
            # Intra refresh starts with a P frame. FFmpeg discards it if it has no reference frame,
            # yet reports the recovery. The first attempt creates a reference for the second.
            _run_codec(self._codec, packet)
        self._is_started = True
        packet.pts = self.packet_count
        self._pending.pop(self.packet_count - _MAX_PENDING_FRAMES, None)
        self._pending[self.packet_count] = context, stamp_ns
        frames = _run_codec(self._codec, packet)
        if frames is None:
            del self._pending[self.packet_count]
        outputs += self._match_frames(frames or [])
        is_damaged = frames is None or any(frame.is_corrupt for frame in frames)
        if is_damaged and not headers.is_leading_frame:  # No later frame depends on one.
            outputs += self.flush_frames()
        return outputs

    def flush_frames(self) -> list[DecoderOutput[_Context]]:
        """Return the frames that are held for reordering, and wait for the next keyframe."""
        outputs = []
        if self._codec and self._is_started:
            outputs = self._match_frames(_run_codec(self._codec, None) or [])
            self._codec.flush_buffers()
        self._is_started = False
        self._pending.clear()
        self._stamps.reset_display_time()
        return outputs

    def _check_continuity(self, headers: PacketHeaders, stamp_ns: int, is_reordered: bool) -> bool:
        # FFmpeg itself detects a missing H.265 reference frame.
        has_references = headers.codec != H264 or self._frame_numbers.check_continuity(headers)
        has_no_gap = self._stamps.check_continuity(stamp_ns, headers.is_entry_point, is_reordered)
        return has_references and has_no_gap

    def _match_frames(self, frames: list[av.VideoFrame]) -> list[DecoderOutput[_Context]]:
        """Pair each intact frame with the context of its packet."""
        is_reordered = bool(self._codec and self._codec.has_b_frames)
        outputs = []
        for frame in frames:
            if frame.is_corrupt:
                self._pending.clear()  # These may depend on it.
            elif frame.pts in self._pending:
                context, stamp_ns = self._pending.pop(frame.pts)
                time_ns = self._stamps.assign_display_time_ns(stamp_ns, is_reordered)
                outputs.append(DecoderOutput(frame, context, time_ns))
        self._output_count += len(outputs)
        return outputs


def _create_codec(name: str) -> av.VideoCodecContext:
    codec = cast('av.VideoCodecContext', av.CodecContext.create(name, 'r'))
    codec.options = {'max_pixels': str(MAX_PIXELS), **_ERROR_DETECTION_OPTIONS[name]}
    # Frame threads delay the output, and slice threads do not report a missing H.264 slice.
    codec.thread_count = 1
    return codec


def _run_codec(
    codec: av.VideoCodecContext, packet: 'av.Packet[Any] | None'
) -> list[av.VideoFrame] | None:
    """Decode `packet`, or drain `codec` if it is None. Return None if the data is invalid."""
    try:
        return codec.decode(packet)
    except av.FFmpegError as error:
        raise_if_out_of_memory(error)
        return None
