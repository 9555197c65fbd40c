"""From requests to events. Nothing here knows of HTTP or of any dialect."""
