"""PyTorch's side of the CUDA back end: memory, streams, libraries, and the check of a first call."""
