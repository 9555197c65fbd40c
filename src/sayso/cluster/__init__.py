"""Replicas of the server on Ray Serve, behind an ingress that sends like requests to one place."""
