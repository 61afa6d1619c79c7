"""What a graph means, in PyTorch's own ops. It shares no code with the passes, the derivatives or the kernels."""
