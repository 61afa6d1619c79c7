"""Making an int8 model of a saved one. Nothing here may import PyTorch."""
