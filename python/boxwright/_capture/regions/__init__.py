"""Captures a model for every call, by following both sides of its branches and making a `map` of its loops."""
