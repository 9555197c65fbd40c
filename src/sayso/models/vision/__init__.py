"""Vision encoders: from a picture to rows that a decoder takes in place of tokens."""
