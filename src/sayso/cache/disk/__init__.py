"""Prefixes on disk, which outlive eviction, unloading and restarts. Any fault costs only time."""
