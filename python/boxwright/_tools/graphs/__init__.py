"""Graphs as the tools handle them: with their data, and apart from the model that they came from."""
