"""Eager in float16 and bfloat16, at the speed of float32 on any CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

HALVES = (torch.float16, torch.bfloat16)


class WithHalfKernels(TorchDispatchMode):
    """Eager as on a CPU with kernels for the half types: these ops sum in float32, and round their result.

    Without the instructions PyTorch's convolution is fifty times slower, and torchvision has no NMS for either type.
    """

    def __init__(self, dtype):
        super().__init__()
        has_products = dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
        self.missing = ("nms", "roi_align", *(() if has_products else ("convolution", "addmm", "mm")))

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if op.overloadpacket.__name__ not in self.missing or args[0].dtype not in HALVES:
            return op(*args, **(kwargs or {}))
        result = op(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **(kwargs or {}))
        return result.to(args[0].dtype) if result.is_floating_point() else result
