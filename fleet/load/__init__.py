"""Real load."""
