"""Data in: frames, files and the bundled examples."""
