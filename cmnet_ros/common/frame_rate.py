"""The default frame rate."""

DEFAULT_FRAME_RATE_HZ = 30
"""Used when neither a source's metadata nor its timestamps give the frame interval."""
