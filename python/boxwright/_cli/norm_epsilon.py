"""The epsilon of a model's batch norms, which changes its results but is in no state dict."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from boxwright._cli.usage_error import UsageError

# The share by which all the norms together may scale a feature, and the choice still be taken as unimportant.
_NEGLIGIBLE = 1e-3


def _norms_of(model: object) -> dict[str, Any]:
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    return {name: each for name, each in modules if hasattr(each, "running_var") and hasattr(each, "eps")}


def set_epsilon(model: object, epsilon: float) -> None:
    if not (norms := _norms_of(model)):
        raise UsageError("--norm-eps: the model has no batch norms")
    for norm in norms.values():
        norm.eps = epsilon


def check_epsilon(model: nn.Module, state: dict[str, Tensor], path: str, published: Iterable[nn.Module]) -> None:
    """Refuses a checkpoint that may have been tuned from one of the `published` models, with another epsilon."""
    # A norm that counts batches was not frozen, as the published ones are.
    frozen = {name: norm for name, norm in _norms_of(model).items() if f"{name}.num_batches_tracked" not in state}
    if not frozen:
        return
    for other in published:
        theirs = _norms_of(other)
        rivals = [(norm, theirs[name].eps) for name, norm in frozen.items() if theirs[name].eps != norm.eps]
        # No model was trained with an epsilon that divides by zero.
        if not rivals or any((norm.running_var + epsilon <= 0).any() for norm, epsilon in rivals):
            continue
        ours, rival = rivals[0][0].eps, rivals[0][1]
        choice = (
            f"{path} does not say which epsilon its norms were trained with. Give --norm-eps {rival:g} if it was "
            f"fine-tuned from torchvision's COCO weights, which set that, and otherwise --norm-eps {ours:g}"
        )
        if sum(_largest_change(norm, epsilon) for norm, epsilon in rivals) > _NEGLIGIBLE:
            raise UsageError(f"{choice}; the results differ")
        print(f"boxwright: {choice}. The two differ by under {_NEGLIGIBLE:.1%}, so {ours:g} is used", file=sys.stderr)
        return


def _largest_change(norm: Any, epsilon: float) -> float:
    variance = norm.running_var.double()
    return float((((variance + norm.eps) / (variance + epsilon)).sqrt() - 1).abs().max())
