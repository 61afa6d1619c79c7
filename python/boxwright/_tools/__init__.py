"""The tools with which a user checks a compiled model, and what they share."""
