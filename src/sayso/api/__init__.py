"""A loaded model and the options that it takes: what the Python API and the dialects share."""
