"""Live video sources: devices, network streams and real-time file playback."""
