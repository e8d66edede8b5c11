"""The suffixes of video files. This module does not import PyAV, so that images need not."""

VIDEO_SUFFIXES = frozenset(
    {'.mp4', '.m4v', '.mov', '.mkv', '.webm', '.avi', '.wmv', '.asf', '.flv', '.mxf', '.dv'}
    | {'.mts', '.m2ts', '.m2t', '.ts', '.mpg', '.mpeg', '.h264', '.264', '.h265', '.hevc'}
)
OUTPUT_FORMAT_NAMES = {'.mp4': 'mp4', '.m4v': 'mp4', '.mov': 'mov', '.mkv': 'matroska'}
"""FFmpeg's muxer for each suffix that can be written."""
