"""What computes a step, and remembers the tokens that came before it."""
