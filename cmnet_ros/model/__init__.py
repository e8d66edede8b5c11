"""The CM-Net model: its three stages, presets, rendering and weights file format."""
