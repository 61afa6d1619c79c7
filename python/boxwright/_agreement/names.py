"""The names that a comparison reports things by."""

from __future__ import annotations

from boxwright._agreement.repeatable_call import Function, RepeatableCall
from boxwright._capture.origin import Origins
from boxwright._guards.reachable import Reachable
from boxwright._torch.modules import Arguments, module_of


class ModelNames:
    """Knows each module and tensor by its name in the whole model, also when only a part is being checked."""

    def __init__(self, model: Function) -> None:
        self.origins = Origins(model)
        self.modules = Reachable(model).modules
        self.tensor_names: dict[int, str] = {}
        self._module_names: dict[int, str] = {}
        self._model = model
        inner = {id(child) for module in self.modules for child in module.children()}
        own = module_of(model)
        roots = [own] if own is not None else [module for module in self.modules if id(module) not in inner]
        for root in roots:
            prefix = "" if root is own else type(root).__name__
            self._module_names |= {id(module): name for name, module in root.named_modules(prefix=prefix)}
            for named in (root.named_parameters(prefix), root.named_buffers(prefix)):
                self.tensor_names |= {id(tensor): name for name, tensor in named}

    def name_of(self, module: object) -> str:
        return "" if module is self._model else self._module_names.get(id(module), type(module).__name__)

    def repeatable(self, function: Function, arguments: Arguments, differentiates: bool) -> RepeatableCall:
        return RepeatableCall(function, arguments, self.tensor_names, differentiates)
