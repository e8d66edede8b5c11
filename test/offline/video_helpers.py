"""Write small test videos and decode them directly with PyAV."""

from fractions import Fraction

import av
import numpy as np

SIZE = 64, 48
MS = Fraction(1, 1000)
BEEP_S = 0.4
ENCODER_OPTIONS = {
    'libx264': {'crf': '12'},
    'libx265': {'crf': '12', 'x265-params': 'log-level=none'},
}


def make_indexed_frame(index, size=SIZE):
    """Return a frame whose brightness encodes `index`, with noise to give packets some size."""
    width, height = size
    noise = np.random.default_rng(index).integers(-4, 5, (height, width, 1))
    return av.VideoFrame.from_ndarray((noise + [30 + 6 * index] * 3).astype(np.uint8), 'rgb24')


def get_frame_index(frame):
    return round((frame.to_ndarray(format='gray').mean() - 30) / 6)


def write_clip(
    path,
    frames=20,
    times_ms=None,
    *,
    codec='libx264',
    audio_tracks=(),
    prepare=None,
    **codec_attributes,
):
    """Write a 25 Hz clip. Each of `audio_tracks` is (codec, rate, layout) and beeps at BEEP_S."""
    frames = (
        [make_indexed_frame(index) for index in range(frames)]
        if isinstance(frames, int)
        else frames
    )
    times_ms = times_ms or [40 * index for index in range(len(frames))]
    with av.open(str(path), 'w', container_options=codec_attributes.pop('muxer', {})) as container:
        options = ENCODER_OPTIONS.get(codec, {}) | codec_attributes.pop('options', {})
        video = container.add_stream(
            codec, 25, options, width=frames[0].width, height=frames[0].height
        )
        if path.suffix != '.avi':
            video.codec_context.time_base = MS
        for name, value in codec_attributes.items():
            setattr(video.codec_context, name, value)
        tracks = [
            container.add_stream(name, rate, layout=layout) for name, rate, layout in audio_tracks
        ]
        packets = (prepare and prepare(container, video)) or []
        container.start_encoding()
        for time_ms, frame in zip(times_ms, frames, strict=True):
            frame.pts = time_ms
            frame.time_base = MS
            packets += video.encode(frame)
        packets += video.encode()
        for packet in packets:
            packet.duration = round(40 * MS / packet.time_base)
        for track in tracks:
            packets += (
                track.encode(make_beep_frame(track.codec_context.rate, times_ms[0]))
                + track.encode()
            )
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def make_beep_frame(rate, start_ms):
    time_s = np.arange(round(0.8 * rate)) / rate
    samples = 0.5 * np.sin(2 * np.pi * 1000 * time_s) * (time_s >= BEEP_S)
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), 'flt', 'mono')
    frame.rate = rate
    frame.pts = start_ms * rate // 1000
    frame.time_base = Fraction(1, rate)
    return frame


def decode_frames(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def get_video_packet_ranges(path):
    """Return the (offset, size) of each video packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def find_beep_times_s(path, track=0):
    """Return the onset time of each beep in an audio track."""
    onsets_s = []
    last_loud_s = -1
    with av.open(str(path)) as container:
        for frame in container.decode(audio=track):
            [mono] = av.AudioResampler('flt', 'mono').resample(frame)
            for time_s in frame.time + np.flatnonzero(mono.to_ndarray()[0] > 0.1) / frame.rate:
                if time_s - last_loud_s > 0.2:
                    onsets_s.append(time_s)
                last_loud_s = time_s
    return onsets_s


class RecordingProgress:
    def __init__(self):
        self.fractions = []
        self.warnings = []
        self.update = self.fractions.append
        self.warn = self.warnings.append
