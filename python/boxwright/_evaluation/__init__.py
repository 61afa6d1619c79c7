"""Scoring saved models against COCO annotations. Nothing here may import PyTorch."""
