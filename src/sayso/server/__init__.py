"""HTTP: carrying the dialects' routes."""
