"""`boxwright serve`. Nothing here may import PyTorch."""
