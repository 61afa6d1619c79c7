"""Runs the compilers of generated code, and keeps what they make."""
