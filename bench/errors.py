"""The one way in which a measurement fails."""


class BenchError(Exception):
    """A server did not start, answered with an error, or did less than it was asked to."""
