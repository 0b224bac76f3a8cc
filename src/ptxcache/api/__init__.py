"""The public functions, and what they make of their arguments."""
