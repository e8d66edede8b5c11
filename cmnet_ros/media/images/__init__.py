"""Read and write JPEG, PNG, TIFF and HEIF files, preserving their metadata."""
