"""./dev demo: compiles a detector, runs photos through it and through eager PyTorch, and draws what it finds."""
