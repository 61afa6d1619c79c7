"""Running a saved model. Nothing here may import PyTorch."""
