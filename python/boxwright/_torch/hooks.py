"""A module's forward hooks. A capture watches this code as it runs, so what it reads of a module is guarded."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from torch.nn import Module
from torch.nn.modules import module as torch_module

_HOOK_ID = -1  # PyTorch numbers its own from zero.


def has_forward_hooks(module: Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_global_forward_hooks() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def tapped(
    model: Callable[..., Any], modules: Collection[Module], keep: Callable[[Any], Any], inputs: bool = False
) -> Callable[..., Any]:
    """A function that gives the model's result, and `keep` of what each call of one of the modules gave or was given.

    The model's result keeps all of it from being dead code when the function is compiled.
    """

    def run(*args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
        seen: list[Any] = []

        def note_inputs(_module: Module, *given: Any) -> None:
            seen.append(keep(given))

        def note_result(_module: Module, _args: Any, result: Any) -> None:
            seen.append(keep(result))

        # `register_forward_hook` counts its handles in a class attribute, a write that compiled code cannot repeat.
        entries: list[tuple[dict[int, Any], object]] = []
        for module in modules:
            if inputs:
                entries += [(module._forward_pre_hooks, note_inputs), (module._forward_pre_hooks_with_kwargs, True)]
            else:
                entries.append((module._forward_hooks, note_result))
        for hooks, entry in entries:
            hooks[_HOOK_ID] = entry
        try:
            return model(*args, **kwargs), seen
        finally:
            for hooks, _ in entries:
                hooks.pop(_HOOK_ID, None)

    return run
