"""Receive one camera, enhance it, and pass it to the video output, the recorder and listeners."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import av
import numpy as np

from cmnet_ros.common.memory_errors import describe_error
from cmnet_ros.common.rate_limiter import RateLimiter
from cmnet_ros.common.warning_log import WarningLog
from cmnet_ros.errors import InputError
from cmnet_ros.live.recorder import Recorder
from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.media.capture.recording_file import check_recording_path
from cmnet_ros.media.capture.sources import VideoFileSource
from cmnet_ros.media.video.frames import RgbConverter
from cmnet_ros.media.video.yuv_frame import YuvFrame
from cmnet_ros.pipeline.camera import CameraPipeline, EnhancementResult, create_enhancer
from cmnet_ros.pipeline.source import open_source, resolve_source
from cmnet_ros.pipeline.video_output import VideoOutput
from cmnet_ros.settings.definitions import CameraSettings, Settings
from cmnet_ros.settings.schema import update_settings

FrameListener = Callable[[EnhancementResult, float], None]
"""Called with each frame and its arrival time by `time.monotonic`. It must not block."""

# The source is logged again when frames resume after a longer gap.
_MIN_OUTAGE_S = 3.0
_WARM_UP_SHAPE = 360 * 3 // 2, 640  # The three planes of a 640x360 frame.


class LiveSession:
    """Validates its arguments and loads the network. `run` then processes frames.

    Other threads may use `settings`, `change_setting`, `get_warnings` and `recorder`.
    """

    def __init__(
        self,
        camera_settings: CameraSettings,
        settings: Settings,
        record_path: Path | None,
        log: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self.source = resolve_source(camera_settings)
        self.frame_listeners: list[FrameListener] = []
        self.pipeline = CameraPipeline()
        self.recorder = Recorder(record_path, log)
        self.can_record = not isinstance(self.source, VideoFileSource)
        self._max_rate_hz = camera_settings.max_rate
        self._starts_recording = record_path is not None
        self._log = log
        self._warnings = WarningLog(lambda message: log(f'warning: {message}'))
        self._settings_lock = threading.Lock()
        self._converter = RgbConverter()
        self._destination = parse_destination(settings.video__output)
        if self._destination:
            self._destination.check_differs_from(self.source)
        if record_path:
            if not self.can_record:
                raise InputError(f'--record: {self.source} is already a file; record a camera')
            check_recording_path(record_path)
        self._enhancer = create_enhancer(settings)
        self._enhancer.compile_kernels()
        # Cameras send YUV, whose kernels would otherwise compile while the first frame waits.
        black = YuvFrame(av.VideoFrame.from_ndarray(np.zeros(_WARM_UP_SHAPE, np.uint8), 'yuv420p'))
        CameraPipeline().enhance(self._enhancer, [black], 0.0, settings)

    def change_setting(self, name: str, value: object) -> None:
        """Apply a setting that needs no reload from the next frame on, or raise InputError."""
        with self._settings_lock:
            self.settings = update_settings(self.settings, {name: value})
            self._enhancer.strength = self.settings.strength
            self._enhancer.clarity = self.settings.clarity

    def get_warnings(self) -> list[str]:
        """Return the current problems, which contain no credentials."""
        return self._warnings.get_active_warnings()

    def run(self, stop: threading.Event) -> None:
        """Process frames until `stop` is set. Raise InputError if the source can never open."""
        warn = self._warnings.report_warning
        if self._enhancer.device_warning:
            warn(self._enhancer.device_warning)
        with ExitStack() as stack:
            stack.callback(self.recorder.close)
            if self._starts_recording:
                self.recorder.start()
            output = stack.enter_context(
                closing(VideoOutput(lambda: self.settings, warn, self._destination))
            )
            frames = open_source(self.source, stop, warn, self.recorder.add_packet)
            rate_limiter = RateLimiter()
            previous_size = None
            previous_time_s = time.monotonic()
            for arrival_s, frame in frames:
                size = f'{frame.width}x{frame.height}'
                if size != previous_size or arrival_s - previous_time_s > _MIN_OUTAGE_S:
                    target = f' -> {self._destination}' if self._destination else ''
                    self._log(f'{self.source}: {size}{target}')
                previous_size = size
                previous_time_s = arrival_s
                if rate_limiter.try_acquire(arrival_s, self._max_rate_hz):
                    self._process_frame(frame, arrival_s, output)
                if self.recorder.error:
                    warn(self.recorder.error)

    def _process_frame(self, frame: av.VideoFrame, arrival_s: float, output: VideoOutput) -> None:
        is_written = False
        try:
            result = self._enhance_frame(frame, arrival_s)
            output.write_frame(result.output, arrival_s)
            is_written = True
            if result.error:
                self._report_failure(result.error)
            for listener in self.frame_listeners:
                listener(result, arrival_s)
        except Exception as error:  # noqa: BLE001  The pilot must not lose the video.
            self._report_failure(error)
            if not is_written:
                output.write_frame(frame, arrival_s)

    def _enhance_frame(self, frame: av.VideoFrame, arrival_s: float) -> EnhancementResult:
        settings = self.settings
        image = self._converter.get_image(frame).resize_to_max_width(settings.output_width)
        [result] = self.pipeline.enhance(self._enhancer, [image], arrival_s, settings)
        return result

    def _report_failure(self, error: Exception) -> None:
        self._warnings.report_warning(
            f'enhancement failed, so the video is unchanged: {describe_error(error)}'
        )
