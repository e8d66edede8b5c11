"""Color spaces, the color cast, image quality metrics and baseline corrections."""
