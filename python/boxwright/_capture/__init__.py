"""Runs a model's Python code on tensors that hold no data, and hands each ATen call to the C++ importer."""
