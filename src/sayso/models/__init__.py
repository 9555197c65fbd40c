"""Architectures: each file describes a forward pass as a list of kernel operations."""
