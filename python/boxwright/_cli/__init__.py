"""The `boxwright` command."""
