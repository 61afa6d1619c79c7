"""./dev demo: compiles Mask R-CNN, runs photos through it and through eager PyTorch, and draws what it finds."""
