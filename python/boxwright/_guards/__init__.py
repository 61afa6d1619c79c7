"""What a capture read, and changes to weights."""
