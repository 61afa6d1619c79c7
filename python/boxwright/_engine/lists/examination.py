"""One run of a model's code on a list of any length. It is refused wherever an item could affect another's result.

The code that runs is of three sorts, and each is held to its own rule:

- A detector's own code, which an adapter names. It is known to keep the images apart, but for padding them to one size.
  No other code may run inside it, except in a layer.
- A layer: a module that the detector calls on tensors, such as its backbone or a head. It is given N copies of its
  input, with N a symbol, and `batch_axis.py` reads from the graph whether it kept them apart.
- Everything around the detector. It gets an `AnyLength` in the place of the list, and its loops go to `loops.py`.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from boxwright._adapters import Batching
from boxwright._capture.origin import call_from
from boxwright._capture.padding import traced_input
from boxwright._capture.session import active_session, refuse
from boxwright._engine.lists.any_length import USED_WHOLE, AnyLength
from boxwright._engine.lists.batch_axis import BatchAxis
from boxwright._engine.lists.items import Part, ResultLayout
from boxwright._engine.lists.loops import Loops
from boxwright._guards import stand_ins
from boxwright._guards.bytecode import IS_MONITORED, has_except_clause, instructions_of, stack_depths
from boxwright._guards.code_kinds import is_machinery
from boxwright._guards.instructions import Hook, Observer, Swap
from boxwright._torch.modules import Arguments, around_module_calls, without_batch_size_check
from boxwright._torch.symbols import to_native
from boxwright._torch.trees import flatten
from boxwright._values.trees import constants_in, rebuild

FIRST_IMAGE = "the first image of the batch"  # The origin of the nodes that take it out of a layer's result.
TRAINING = "the model is in train mode"

_NOT_THE_LIBRARYS = "'{}' is not the library's own code, and is given the whole batch"
_ADDING = {"LIST_APPEND": 1, "SET_ADD": 1, "MAP_ADD": 2}  # With how many operands each has above its argument's count.
_FUNCTIONS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)


class _Zone(enum.Enum):
    AROUND = enum.auto()
    DETECTOR = enum.auto()
    LAYER = enum.auto()


class Examination:
    def __init__(self, batching: Batching, counts: int) -> None:
        """`counts` is the position of an input whose last two sizes are 1, and give the symbols."""
        self._batching = batching
        self._zone = _Zone.AROUND
        self._detector_frame = 0  # Its id.
        self._loops = Loops(functools.partial(self._any_length, list))
        # With a symbol of their own, the boxes of one image cannot be counted by dividing.
        self._images, self._boxes = (torch.sym_max(size, 1) for size in traced_input(counts).shape[-2:])
        self.batch_axes = [BatchAxis(to_native(count)) for count in (self._images, self._boxes)]  # type: ignore[arg-type]
        self.padded: list[Sequence[Any]] = []  # The shape of the image, in each call of a detector on the list.
        self.pads_others = False  # Whether a detector is called on anything else.
        self.layout: ResultLayout = Part.COMMON
        self.course: Hashable = None
        self._has_padded = True

    @property
    def is_in_detector(self) -> bool:
        return self._zone is _Zone.DETECTOR

    def length(self) -> Any:
        return self._images

    def run(self, target: Callable[..., Any], arguments: Arguments, places: Sequence[int]) -> Any:
        """The arguments in `places` are lists of one item."""
        args, kwargs = arguments
        given = [*args, *kwargs.values()]
        for place in places:
            given[place] = self._any_length(type(given[place]), given[place][0])
        # A norm that has enough values in one image has enough in several.
        with around_module_calls(self._call_module), without_batch_size_check():
            result = stand_ins.call(target, *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))
        if self._loops.is_open:
            refuse("a loop over the list may end early")
        result, self.layout = _with_lists(result)
        if self.layout is Part.COMMON:
            refuse("the result has no entry for each item of the list")
        self.course = tuple(self._loops.course), self.layout
        return result

    def close(self) -> None:
        """Lets go of the capture's tensors, which must not outlive it."""
        self._loops.close()

    def on_pad(self, shape: Sequence[Any]) -> None:
        if self.is_in_detector:
            self.padded.append(list(map(to_native, shape)))
            self._has_padded = True
        else:
            self.pads_others = True

    def entered(self, frame: types.FrameType) -> None:
        """A function that is watched has been called."""
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if self._zone is _Zone.LAYER or _is_machinery(frame):
            return
        is_detectors = module in self._batching.modules and code.co_filename == frame.f_globals.get("__file__")
        if self.is_in_detector:
            if not is_detectors and str(module).partition(".")[0] not in self._batching.settings:
                refuse(_NOT_THE_LIBRARYS.format(code.co_name))
        elif is_detectors and code.co_name in self._batching.entries and code.co_argcount > 1:
            self._enter_detector(frame)
        elif has_except_clause(code):  # It could catch an error that only the stand-in causes.
            refuse(f"'{code.co_name}' catches exceptions")

    def hooks_for(self, code: types.CodeType, usual: dict[int, Hook]) -> dict[int, Hook]:
        instructions = instructions_of(code)
        depths = stack_depths(code, instructions) if IS_MONITORED else {}
        hooks = dict(usual)
        for offset, name, arg in instructions:
            depth = depths.get(offset, 0)
            if name == "FOR_ITER":
                hooks[offset] = Hook(self._before_next, 1, (offset, depth), depth)
            elif name in _ADDING:
                hooks[offset] = Hook(self._before_adding, arg + _ADDING[name], None, depth)
            elif name == "RETURN_VALUE" and code.co_name in self._batching.entries:
                hooks[offset] = Hook(self._before_return, 1, None, depth)
            elif offset in usual and usual[offset].handler is Observer.call:
                hooks[offset] = usual[offset]._replace(handler=self._before_call)
        return hooks

    def _any_length(self, kind: type, item: Any) -> AnyLength:
        return AnyLength(kind, item, self)

    def _before_next(self, _observer: Observer, frame: types.FrameType, place: tuple[int, int], iterator: Any) -> None:
        if self._zone is _Zone.AROUND:
            self._loops.before_next(frame, *place, iterator)

    def _before_adding(self, _observer: Observer, _frame: types.FrameType, _detail: None, *operands: Any) -> None:
        self._loops.before_adding(*operands)

    def _before_call(self, observer: Observer, frame: types.FrameType, names: Any, *operands: Any) -> Swap:
        if len(operands) <= 3 and type(operands[-1]) is AnyLength:
            for position, callee in enumerate(operands[:-1]):
                if callee is type:
                    refuse(USED_WHOLE)
                if callee is list or callee is tuple:
                    return position, lambda items, kind=callee: self._any_length(kind, items._item)
        return observer.call(frame, names, *operands)

    def _enter_detector(self, frame: types.FrameType) -> None:
        code, variables = frame.f_code, frame.f_locals
        model, images, *others = (variables[name] for name in code.co_varnames[: code.co_argcount])
        if not issubclass(type(model), self._batching.models) or type(images) is not AnyLength:
            return
        if self._loops.is_open or not all(type(each) in (type(None), bool, AnyLength) for each in others):
            refuse(USED_WHOLE)
        self._check_as_built(model)
        self._zone, self._detector_frame, self._has_padded = _Zone.DETECTOR, id(frame), False

    def _before_return(self, _observer: Observer, frame: types.FrameType, _detail: None, result: Any) -> Swap:
        if not self.is_in_detector or id(frame) != self._detector_frame:
            return None
        if not self._has_padded or type(result) is not list or len(result) != 1:
            refuse("the detector batches its images in a way that is not known")
        self._zone = _Zone.AROUND
        return 0, self._any_length(list, result[0])

    def _call_module(self, module: Module, arguments: Arguments, proceed: Any) -> Any:
        if not self.is_in_detector:
            return proceed()
        if isinstance(module, self._batching.stages):
            self._check_as_built(module)
            return proceed()
        self._zone = _Zone.LAYER
        result = self._call_layer(module, arguments, functools.partial(proceed.func, module))
        self._zone = _Zone.DETECTOR
        return result

    def _check_as_built(self, module: Module) -> None:
        """A function of PyTorch's in the place of a layer would run unseen."""
        if module.training:
            refuse(TRAINING)
        for name, value in vars(module).items():
            if type(value) in _FUNCTIONS and getattr(value, "__module__", None) not in self._batching.modules:
                refuse(_NOT_THE_LIBRARYS.format(name))

    def _call_layer(self, module: Module, arguments: Arguments, call: Callable[..., Any]) -> Any:
        session, unknown = active_session(), f"{type(module).__name__} is given the whole batch, and is no plain layer"
        inputs, outline = flatten(arguments)
        if not _are_tensors(inputs, outline) or len({repr(to_native(each.shape[0])) for each in inputs}) != 1:
            refuse(unknown)
        rows = inputs[0].shape[0]
        count = self._boxes if isinstance(rows, torch.SymInt) else self._images
        batches = [each.expand(count, *each.shape).flatten(0, 1).clone() for each in inputs]
        args, kwargs = rebuild(outline, iter(batches))
        results, outline = flatten(call(*args, **kwargs))

        axis = BatchAxis(to_native(count))  # type: ignore[arg-type]
        if any(session.importer.was_written(session.handle_of(each)) for each in batches):
            refuse(f"{type(module).__name__} writes to its input")
        if not _are_tensors(results, outline) or not all(
            axis.is_first_axis(list(map(to_native, each.shape)), to_native(rows)) for each in results
        ):
            refuse(unknown)
        return rebuild(outline, (call_from(FIRST_IMAGE, _first_rows, (each, rows), {}) for each in results))


def _is_machinery(frame: types.FrameType) -> bool:
    """The methods that Python writes for a dataclass or a named tuple have no file."""
    paths = frame.f_code.co_filename, str(frame.f_globals.get("__file__"))
    return any(map(is_machinery, paths)) or str(frame.f_globals.get("__name__")).startswith("namedtuple_")


def _first_rows(batch: Tensor, rows: Any) -> Tensor:
    return batch.narrow(0, 0, rows).clone()


def _are_tensors(leaves: Sequence[Any], outline: Any) -> bool:
    """Strings are the keys of dicts."""
    has_only_names = all(each is None or type(each) is str for each in constants_in(outline))
    return has_only_names and all(isinstance(each, Tensor) and each.dim() > 0 for each in leaves)


def _with_lists(result: Any) -> tuple[Any, ResultLayout]:
    """The result for one item, and where its lists are."""
    kind = type(result)
    if kind is AnyLength:
        return result.__class__([result._item]), Part.PER_ITEM
    found = list(map(_with_lists, result.values() if kind is dict else result)) if kind in (list, tuple, dict) else []
    if all(layout is Part.COMMON for _, layout in found):
        return result, Part.COMMON
    parts, layouts = zip(*found, strict=True)
    return dict(zip(result, parts, strict=True)) if kind is dict else kind(parts), layouts
