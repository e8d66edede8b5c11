"""Record the camera's own stream on a separate thread, so that the disk never delays the video."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import av

from cmnet_ros.common.memory_errors import describe_error
from cmnet_ros.media.capture.receiver import ReceivedPacket
from cmnet_ros.media.capture.recording_file import (
    RecordingFile,
    extract_parameter_sets,
    extract_size_header,
    probe_size,
)

_PacketQueue = queue.SimpleQueue[ReceivedPacket | None]

# Ten seconds at 30 Hz, which outlasts the pauses of a memory card.
_MAX_QUEUE_LENGTH = 300
_JOIN_TIMEOUT_S = 5.0


class Recorder:
    """Writes from the first keyframe after `start` until `stop` or an error. Thread-safe.

    Each start, and each change of codec or size, creates a new file. Its name is `path`, numbered
    if that exists, or by default the date and time in the working directory.
    """

    def __init__(self, path: Path | None, log: Callable[[str], None]) -> None:
        self._requested_path = path
        self._log = log
        self._lock = threading.Lock()
        self._queue: _PacketQueue | None = None
        self._threads: list[threading.Thread] = []
        self._parameter_sets: dict[str, bytes] = {}
        self.path: Path | None = None
        """The file of the current or the last recording. None until its first keyframe."""
        self.error = ''
        """Why the last recording stopped by itself. Cleared by `start`."""

    @property
    def is_recording(self) -> bool:
        return self._queue is not None

    def start(self) -> None:
        with self._lock:
            if self._queue is not None:
                return
            self._queue = queue.SimpleQueue()
            self.path = None
            self.error = ''
            # A daemon thread, since a write to a failed disk cannot be interrupted.
            thread = threading.Thread(target=self._run_writer, args=(self._queue,), daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def stop(self) -> None:
        """Stop without waiting. The frames that are already queued are still written."""
        self._end_recording(self._queue)

    def close(self) -> None:
        """Stop, and wait for the file to be complete."""
        self.stop()
        for thread in self._threads:
            thread.join(_JOIN_TIMEOUT_S)

    def add_packet(self, packet: ReceivedPacket) -> None:
        """Pass every packet, even while stopped: a camera may send its parameter sets only once."""
        encoded = packet.encoded
        if encoded.is_keyframe:
            codec_name = packet.decoder.name
            if in_band := extract_parameter_sets(codec_name, encoded.data):
                self._parameter_sets[codec_name] = in_band
            else:
                known = self._parameter_sets.get(codec_name, packet.decoder.extradata or b'')
                packet = replace(packet, encoded=replace(encoded, data=known + encoded.data))
        if (packets := self._queue) is None:
            return
        if packets.qsize() < _MAX_QUEUE_LENGTH:
            packets.put(packet)
        else:
            self._end_recording(packets, 'the disk is too slow; record to a faster one')

    def _end_recording(self, packets: _PacketQueue | None, cause: str = '') -> None:
        with self._lock:
            if cause:  # First, because `is_recording` and `error` are read without the lock.
                self.error = f'recording stopped: {cause}'
            if packets is not None and packets is self._queue:
                self._queue = None
                packets.put(None)

    def _run_writer(self, packets: _PacketQueue) -> None:
        try:
            self._write_packets(packets)
        except (OSError, av.FFmpegError) as error:
            self._end_recording(packets, f'{error.strerror}; check the disk')
        except Exception as error:  # noqa: BLE001  No failure may go unreported.
            self._end_recording(packets, describe_error(error))

    def _write_packets(self, packets: _PacketQueue) -> None:
        path = self._requested_path or Path(time.strftime('cmnet-%Y%m%d-%H%M%S.mkv'))
        file = None
        file_format = probed_header = None
        with ExitStack() as stack:
            for packet in iter(packets.get, None):
                codec_name = packet.decoder.name
                data = packet.encoded.data
                if packet.encoded.is_keyframe:
                    header = codec_name, extract_size_header(codec_name, data)
                    # Probing decodes a frame, so it is done only if the size can have changed.
                    if header != probed_header and (size := probe_size(codec_name, data)):
                        probed_header = header
                        if file_format != (codec_name, size):
                            file_format = codec_name, size
                            stack.close()
                            file = stack.enter_context(RecordingFile(path, codec_name, size, data))
                            self.path = file.path
                            self._log(f'recording to {file.path}')
                if file and file.codec_name == codec_name:
                    file.write_frame(packet.encoded, packet.time_s)
