"""./dev bench: Boxwright beside eager PyTorch and three other runtimes, on the same weights, photo and threads."""
