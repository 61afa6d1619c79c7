"""Saving a model as a .bxw file."""
