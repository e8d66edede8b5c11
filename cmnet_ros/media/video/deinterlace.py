"""Deinterlacing with FFmpeg's bwdif filter, since browsers do not deinterlace."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby
from typing import cast

import av
import av.filter

from cmnet_ros.media.video.reader import TimedFrame


def deinterlace_frames(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield one frame per input frame, with its time. Progressive frames are unchanged."""
    # A filter graph accepts a single size and pixel format.
    for _, group in groupby(frames, _get_frame_format):
        for time_s, frame in group:
            if frame.interlaced_frame:
                yield from _apply_bwdif((time_s, frame), group)  # noqa: B031
            else:
                yield time_s, frame


def _get_frame_format(timed_frame: TimedFrame) -> tuple[int, int, str]:
    _, frame = timed_frame
    return frame.width, frame.height, frame.format.name


def _apply_bwdif(first: TimedFrame, remaining: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    graph = av.filter.Graph()
    template = first[1]
    source = graph.add(
        'buffer',
        video_size=f'{template.width}x{template.height}',
        pix_fmt=template.format.name,
        time_base='1/1',
        colorspace=str(template.colorspace),
        range=str(template.color_range),
    )
    bwdif = graph.add('bwdif', mode='send_frame', deint='interlaced')
    graph.link_nodes(source, bwdif, graph.add('buffersink')).configure()
    times_s: deque[Fraction] = deque()

    def pull_frames() -> Iterator[TimedFrame]:
        while True:
            try:
                frame = cast(av.VideoFrame, graph.pull())
            except (BlockingIOError, EOFError):
                return
            yield times_s.popleft(), frame

    for index, (time_s, frame) in enumerate(chain([first], remaining)):
        times_s.append(time_s)
        frame.pts = index
        graph.push(frame)
        yield from pull_frames()
    graph.push(None)
    yield from pull_frames()
