"""`boxwright.bench`, and the parts of it that the project's own benchmark shares."""
