"""Wire shapes and defaults. A dialect parses requests and renders outputs, and no more."""
