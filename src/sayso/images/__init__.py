"""Images as people send them, and the pixels that they stand for."""
