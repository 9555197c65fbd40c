"""The groups of fields from which the dialects and the Python API compose their requests."""

from sayso.api.fields.base import Fields, Flat, Neutral

__all__ = ["Fields", "Flat", "Neutral"]
