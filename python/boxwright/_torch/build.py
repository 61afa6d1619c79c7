"""Which build of PyTorch is installed."""

import torch

VERSION = str(torch.__version__)
CUDA_MAJOR = (torch.version.cuda or "").partition(".")[0]  # Empty for a build without CUDA.
