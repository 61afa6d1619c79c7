"""The state of one capture: the importer, and which of its tensors each Python tensor stands for."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import numbers
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, cast

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture import devices, tensor_objects, views
from boxwright._capture.importer import Importer
from boxwright._capture.origin import Origins
from boxwright._capture.strides import Strides
from boxwright._errors import Error, UnsupportedError
from boxwright._guards.recording import Recording
from boxwright._torch.autograd import is_grad_enabled, is_in_autograd_function
from boxwright._torch.dispatch import (
    NO_DATA,
    DatalessTensor,
    new_dataless,
    without_subclass_functions,
    without_torch_function,
)
from boxwright._torch.memory import span_of
from boxwright._torch.patching import all_lifted
from boxwright._torch.symbols import SYMBOLIC_TYPES, to_native, to_python
from boxwright._torch.tensors import SUBCLASSES, TORCH_DTYPES, check_device, check_supported, native_dtype

_current = threading.local()


def current_session() -> Session | None:
    """The capture that this thread is running, if any."""
    session: Session | None = getattr(_current, "session", None)
    return session


def active_session() -> Session:
    """For code that only runs within a capture, such as an adapter's."""
    session = current_session()
    assert session is not None
    return session


def record_op(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    """For an adapter: adds an op that the importer knows to the graph, and gives its results."""
    return active_session().call(name, arguments)


def refuse(cause: str) -> NoReturn:
    """Raises for an obstacle. It ends this thread's capture even if the model's own code catches the exception."""
    session = current_session()
    raise session.fail(UnsupportedError(cause)) if session else UnsupportedError(cause)


class Traced(DatalessTensor):
    """A tensor of a capture. It has a dtype and a symbolic shape, but no data and no meaningful strides."""

    handle: _native.Handle
    detached: bool
    view_of: views.View | None = None
    has_own_history = False  # It was detached, and then given a history that its storage does not have.
    may_have_history = False  # It was made under `no_grad`, by an op that for some strides returns its argument.
    _eager_type: ClassVar[type[Tensor]] = Tensor
    _is_a_choice = False  # In eager it is one of several tensors, by the way that a branch or a loop went.
    _argument: int | None = None  # The input that it is.
    _passed_on: Mapping[str, int] = types.MappingProxyType({})  # Attributes, each with the input that has it.

    @property  # type: ignore[misc]
    def __class__(self) -> type[Tensor]:  # type: ignore[override]
        return self._eager_type

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        session = current_session()
        if session and not sys._getframe(1).f_globals.get("__name__", "").startswith("boxwright."):
            raise session.fail(UnsupportedError("the __dict__ of a tensor is not compiled; use getattr()"))
        return tensor_objects.attributes_of(self)

    def __getattr__(self, name: str) -> Any:
        if (session := current_session()) is None:
            raise AttributeError(name)
        return session.tensor_objects.attribute(session, self, name)

    def as_subclass(self, cls: Any) -> Any:
        if (session := current_session()) is None:
            raise UnsupportedError(NO_DATA)
        return tensor_objects.alias_as(session, self, cls)


@functools.cache
def _traced_type(kind: type) -> type[Traced]:
    """It inherits from `kind` too, for code that looks through a type's bases to choose a kernel."""

    def torch_function(_cls: type, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if session := current_session():
            return tensor_objects.call_on_subclass(session, kind, function, kinds, args, kwargs or {})
        with without_subclass_functions():
            return function(*args, **(kwargs or {}))

    members: dict[str, Any] = {"_eager_type": kind, "__module__": __name__}
    if kind in SUBCLASSES:
        members["__torch_function__"] = classmethod(torch_function)
    return Traced if kind is Tensor else type(kind.__name__, (Traced, kind), members)


class Session:
    def __init__(self, importer: Importer, origins: Origins, inputs: list[Tensor], recording: Recording) -> None:
        self.recording = recording  # Of the Python state that the code reads and writes.
        self.importer = importer
        self.origins = origins
        self.inputs = inputs
        self.input_handles: list[_native.Handle] = []
        self.parameters = importer.parameters
        self.grad_enabled = torch.is_grad_enabled()  # The caller's modes.
        self.inference_mode = torch.is_inference_mode_enabled()
        self.gpu: torch.device | None = None  # The one that any tensor so far is on.
        self.failure: Error | None = None  # Kept here too, in case the model's own code catches it.
        self.failed_within: list[tuple[types.CodeType, int]] = []  # The instruction of each frame at that time.
        self.reads_grad_mode = False
        self.reads_requires_grad = False
        self.undoing = contextlib.ExitStack()  # Takes back what the capture did to the model, if it fails.
        self.alive: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        # Those that may be one object with another in eager but not here, or the reverse.
        self.of_unsure_identity: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.ops = 0  # How many have been recorded.
        self.wanted = 0  # The sources whose gradients are recorded, as bits.
        self.recorded_writes: set[int] = set()  # The storages whose history a write has changed.
        self.tensor_objects = tensor_objects.TensorObjects()
        self.strides = Strides(importer, len(inputs), self.tensor_objects.assumptions)
        self._arrays: list[tuple[_native.Handle, _native.Spans, list[int]]] = []  # NumPy's, with their hashes.
        self._lifted: dict[int, _native.Handle] = {}
        # By storage, a bit for each input and then each parameter that a gradient could flow back to.
        self._sources: dict[int, int] = collections.defaultdict(int)

    def __enter__(self) -> Session:
        _current.session = self
        return self

    def __exit__(self, *_exception: object) -> None:
        _current.session = None

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Within this, no patch acts."""
        _current.session = None
        try:
            with all_lifted():
                yield
        finally:
            _current.session = self

    def fail(self, error: Error) -> Error:
        error._origin = error._origin or self.origins.of_frame(sys._getframe())
        if self.failure is None:
            self.failure = error
            self.failed_within = [
                (each.f_code, each.f_lasti) for each in self.recording.watched_frames(sys._getframe())
            ]
        return error

    def add_inputs(self, strides_known: bool) -> list[Traced]:
        traced = []
        for index, tensor in enumerate(self.inputs):
            check_supported(tensor)
            contiguous = strides_known and tensor.is_contiguous()
            handle = self.importer.add_input(index, native_dtype(tensor.dtype), tensor.shape, contiguous)
            self._add_source(handle, tensor, index)
            self.input_handles.append(handle)
            argument = self.wrap(handle, tensor.device, kind=type(tensor))
            argument._argument = index
            if taken := [name for name in vars(tensor) if tensor_objects.is_taken(name, argument)]:
                raise UnsupportedError(f"a tensor argument with an attribute named '{taken[0]}' is not compiled")
            traced.append(argument)
        return traced

    def add_constant(self, tensor: Tensor) -> Traced:
        """A tensor that the model has just made from Python numbers."""
        check_supported(tensor)
        if not tensor.untyped_storage().resizable() or not tensor.is_contiguous():
            # It is a NumPy array's memory, whose owner may write to it later.
            handle, memory = self.handle_of(tensor), _native.Spans([span_of(tensor)])
            self._arrays.append((handle, memory, memory.hashes()))
            return self.wrap(handle, tensor.device)
        on_host = tensor.cpu()
        data = ctypes.string_at(on_host.data_ptr(), tensor.nbytes)
        handle = self.importer.add_constant(native_dtype(tensor.dtype), tensor.shape, data)
        self.strides.add_constant(handle, tensor.device)
        return self.wrap(handle, tensor.device)

    def check_arrays(self) -> None:
        """At the end. Each call may make an array anew, and NumPy code may read or write it between two ops."""
        for handle, memory, hashes in self._arrays:
            if self.importer.was_written(handle):
                raise UnsupportedError("the call writes to a tensor that is a NumPy array's memory; clone() it first")
            if memory.hashes() != hashes:
                raise UnsupportedError("the call changes a NumPy array after making a tensor of it; copy() it first")

    def handle_of(self, tensor: Tensor) -> _native.Handle:
        """Any real tensor that the model reaches becomes a parameter."""
        if isinstance(tensor, Traced):
            if self.alive.get(id(tensor)) is not tensor:
                raise UnsupportedError("the model uses a tensor that it kept from an earlier compilation")
            if tensor.has_own_history:
                cause = "a detached tensor is given a gradient by a write in place; clone() it before the write"
                raise self.fail(UnsupportedError(cause))
            return tensor.handle
        if id(tensor) not in self._lifted:
            check_supported(tensor)
            self._note_device(tensor.device)
            self.tensor_objects.notice(type(tensor))
            with without_torch_function():  # An adapter calls this under the mode that refuses to give strides.
                handle, index = self.importer.parameter_for(tensor)
                self._add_source(handle, tensor, len(self.inputs) + index)
            self._lifted[id(tensor)] = handle
        return self._lifted[id(tensor)]

    def wrap(
        self, handle: _native.Handle, device: torch.device, *, detached: bool = False, kind: type = Tensor
    ) -> Traced:
        self._note_device(device)
        self.tensor_objects.notice(kind)
        shape = [to_python(self.importer, size) for size in handle.shape]
        tensor: Traced = new_dataless(_traced_type(kind), shape, TORCH_DTYPES[handle.dtype], device)
        tensor.handle, tensor.detached = handle, detached
        self.alive[id(tensor)] = tensor
        return tensor

    def call(self, name: str, arguments: dict[str, Any], kind: type = Tensor, op: Any = None) -> list[Tensor]:
        """Records the op `name`, whose overload is `op`, and returns its results. Views are of the type `kind`."""
        self.ops += 1
        return _native.run_untraced(self._record, name, arguments, kind, op)

    def _record(self, name: str, arguments: dict[str, Any], kind: type, op: Any) -> list[Tensor]:
        tensors: list[Tensor] = []
        try:
            self.importer.locate()
            self.importer.set_recording(is_grad_enabled() or is_in_autograd_function())
            converted = {key: self._convert(item, tensors) for key, item in arguments.items()}
            in_eager = self.strides.call(name, op, arguments, self.handle_of)
            device = devices.device_of_result(name, arguments, tensors)
            if (moved := devices.as_a_copy(name, arguments, device))[1] is not arguments:
                name, arguments = moved
                converted = {key: self._convert(item, []) for key, item in arguments.items()}
            self.importer.set_draws_on_gpu(device.type == "cuda")
            handles = self.importer.call(name, converted, in_eager)
            self.strides.add_results(in_eager, handles, device)
        except Error as error:
            raise self.fail(error) from None
        if is_grad_enabled() and name != "detach":
            self.check_histories(tensors)
        if is_in_autograd_function() and self._any_wanted(tensors):
            raise self.fail(UnsupportedError("the backward of an autograd.Function is not compiled"))
        results = [
            self._result(name, handle, device, [] if position and name in _WITH_STATISTICS else tensors, kind)
            for position, handle in enumerate(handles)
        ]
        for position, result in enumerate(results):
            is_new = isinstance(result, Traced) and not any(result is tensor for tensor in tensors)
            if is_new and (view_op := views.op_for(name, arguments, result, position)):
                source = tensors[position if name in _VIEWS_OF_ALL else 0]
                view = cast("Traced", result)
                is_apart = self.importer.storage_of(view.handle) != self.importer.storage_of(self.handle_of(source))
                view.view_of = views.View(source, view_op._replace(detaches=view.detached), view.handle, is_apart)
        return results

    def check_histories(self, tensors: Iterable[Tensor]) -> None:
        if any(isinstance(tensor, Traced) and tensor.may_have_history and not tensor.detached for tensor in tensors):
            cause = "contiguous() under no_grad keeps a tensor's gradient only for some strides; detach() it first"
            raise self.fail(UnsupportedError(cause))

    def detach_in_place(self, tensor: Traced) -> None:
        if self.importer.differentiable:
            tensor.handle = self.handle_of(self.call("detach", {"self": tensor})[0])
        tensor.detached = True

    def item(self, tensor: Tensor) -> Any:
        try:
            self.importer.locate()
            return to_python(self.importer, self.importer.item(self.handle_of(tensor)))
        except Error as error:
            raise self.fail(error) from None

    def hint(self, size: Any) -> Any:
        """A size's value in the call being captured. Nothing checks it in later calls."""
        return self.importer.hint_for(to_native(size))

    def sources_of(self, tensor: Tensor) -> int:
        if isinstance(tensor, Traced) and tensor.detached:
            return 0
        return self._sources[self.importer.storage_of(self.handle_of(tensor))]

    def requires_grad(self, tensor: Tensor) -> bool:
        """What eager would say in this call. The program is then only for calls where it would say the same."""
        self.reads_grad_mode = self.reads_requires_grad = True
        sources = self.sources_of(tensor)
        if isinstance(tensor, Traced) and not self.grad_enabled:
            storage = self.importer.storage_of(tensor.handle)
            sources &= 1 << storage if storage < len(self.inputs) else 0
        return any(sources >> bit & 1 and leaf.requires_grad for bit, leaf in enumerate(self.inputs + self.parameters))

    def _note_device(self, device: torch.device) -> None:
        if device.type == "cuda":
            self.gpu = self.gpu or device
            if device != self.gpu:
                raise self.fail(
                    UnsupportedError(f"only one GPU is compiled for, but there are {self.gpu} and {device}")
                )

    def _add_source(self, handle: _native.Handle, tensor: Tensor, number: int) -> None:
        self._sources[self.importer.storage_of(handle)] = 1 << number
        self.strides.add_source(handle, tensor, number)
        self.wanted |= (self.grad_enabled and tensor.requires_grad) << number

    def _any_wanted(self, tensors: Iterable[Tensor]) -> bool:
        return self.importer.differentiable and any(self.sources_of(tensor) & self.wanted for tensor in tensors)

    def _result(
        self, name: str, handle: _native.Handle, device: torch.device, tensors: list[Tensor], kind: type
    ) -> Tensor:
        is_float = TORCH_DTYPES[handle.dtype].is_floating_point
        recording = is_float and (is_grad_enabled() or is_in_autograd_function())
        storage = self.importer.storage_of(handle)
        aliases = [t for t in tensors if self.importer.storage_of(self.handle_of(t)) == storage]
        if not aliases:
            if recording:
                self._add_history(storage, _differentiable(name, tensors))
            result = self.wrap(handle, device)
            result.may_have_history = name == "contiguous" and not recording and self._any_wanted(tensors)
            return result

        aliased = next((t for t in aliases if handle == self.handle_of(t)), aliases[0])
        was_detached = isinstance(aliased, Traced) and aliased.detached
        is_same = handle == self.handle_of(aliased)
        if recording and (name.endswith("_") or aliased is not tensors[0]) and name not in _VIEWS_OF_ALL:
            if not was_detached:
                self._add_history(storage, _differentiable(name, tensors))
                self.recorded_writes.add(storage)
            elif self._any_wanted(tensors):
                for other in self.alive.values():
                    other.has_own_history |= other.detached and self.importer.storage_of(other.handle) == storage
        if is_same and not views.is_always_another_tensor(name):
            return aliased
        loses_history = name == "detach" or (self.importer.differentiable and is_float and not recording)
        return self.wrap(handle, aliased.device, detached=was_detached or loses_history, kind=kind)

    def _add_history(self, storage: int, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self._sources[storage] |= self.sources_of(tensor)

    def _convert(self, value: Any, tensors: list[Tensor]) -> Any:
        if isinstance(value, Tensor):
            tensors.append(value)
            return self.handle_of(value)
        if isinstance(value, (list, tuple)):
            return [self._convert(item, tensors) for item in value]
        if isinstance(value, SYMBOLIC_TYPES):
            return to_native(value)
        if isinstance(value, torch.dtype):
            return native_dtype(value)
        if isinstance(value, torch.device):
            return check_device(value)
        if isinstance(value, torch.layout) and value != torch.strided:
            raise UnsupportedError(f"{value} tensors are not compiled")
        if isinstance(value, (torch.layout, torch.memory_format)):
            return str(value).removeprefix("torch.")
        if isinstance(value, numbers.Real) and not isinstance(value, (int, float)):
            return int(value) if isinstance(value, numbers.Integral) else float(value)  # NumPy's.
        return value


_VIEWS_OF_ALL = ("meshgrid", "broadcast_tensors")
# Only the first of their results has a gradient.
_WITH_STATISTICS = (
    *("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training", "native_layer_norm"),
    "_scaled_dot_product_flash_attention_for_cpu",
)


def _differentiable(name: str, tensors: list[Tensor]) -> Iterable[Tensor]:
    """Leaves out the arguments that only lend a shape, a dtype or a number."""
    if name.startswith("new_") or name.endswith("_like") or name == "linspace":
        return ()
    return tensors[:1] if name.endswith("_as") or name == "to" else tensors
