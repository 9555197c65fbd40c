"""The options that the Python API and the dialects share, and the Python API itself."""
