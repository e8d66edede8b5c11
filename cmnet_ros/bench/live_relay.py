"""The baseline of the `live` benchmark: the same reception, decoding and encoding, and no more."""

import sys
import threading
from contextlib import closing, suppress

from cmnet_ros.common.process_tuning import tune_malloc_thresholds
from cmnet_ros.media.capture.destinations import parse_destination
from cmnet_ros.media.capture.sources import parse_source
from cmnet_ros.pipeline.source import open_source
from cmnet_ros.pipeline.video_output import VideoOutput
from cmnet_ros.settings.definitions import Settings


def relay_video(source: str, destination: str) -> None:
    settings = Settings()
    with closing(VideoOutput(lambda: settings, print, parse_destination(destination))) as output:
        for arrival_s, frame in open_source(parse_source(source), threading.Event(), print):
            output.write_frame(frame, arrival_s)


if __name__ == '__main__':
    tune_malloc_thresholds()
    with suppress(KeyboardInterrupt):
        relay_video(*sys.argv[1:])
