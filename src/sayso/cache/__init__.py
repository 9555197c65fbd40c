"""What sequences keep between steps, and what later ones can reuse. It knows no family."""
