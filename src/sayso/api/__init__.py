"""The plain request that every dialect translates to, its shared fields, and the Python API."""
