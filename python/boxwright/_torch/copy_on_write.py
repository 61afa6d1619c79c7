"""Learns from PyTorch that a storage has not been written, without reading it.

A lazy clone marks a storage copy-on-write. Once the clone is dropped nothing is shared, so a write copies nothing. But
PyTorch clears the mark whenever it gives out a pointer that could write, be it to a kernel, to NumPy or to DLPack.
"""

from __future__ import annotations

import collections
import functools
import gc
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from boxwright._locks import WEIGHTS_LOCK
from boxwright._torch.memory import storage_address

_C: Any = torch._C
_WATCHING_KEY = _C.DispatchKey.BackendSelect  # Every call passes it, in inference mode too.
_MOST_SEARCHES = 4

is_marked: Callable[[Tensor], bool] = _C._is_cow_tensor


_tokens: weakref.WeakKeyDictionary[UntypedStorage, object] = weakref.WeakKeyDictionary()
_refused_at: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()
_era = object()


def era() -> object:
    """Another object before any mark is set anew. Ask after `is_marked`: in one era, a set mark was never clear."""
    return _era


def token_of(tensor: Tensor) -> object | None:
    """The same object for as long as nothing can have written to the tensor's storage, if `mark` has given one."""
    return _tokens.get(tensor.untyped_storage()) if is_marked(tensor) else None


def takes_marks(tensor: Tensor) -> bool:
    """False once `mark` has found that the memory is not PyTorch's own, but a file's, NumPy's or shared."""
    return _refused_at.get(tensor.untyped_storage()) != storage_address(tensor)


def mark(holders: Collection[Tensor]) -> None:
    """Marks the storage of these distinct tensors, unless something else holds it, which may have a pointer already."""
    tensor = next(iter(holders))
    storage = tensor.untyped_storage()
    if not takes_marks(tensor):
        return
    if storage.resizable() and not _are_the_only(holders):
        return  # Otherwise it is worth learning whose memory it is.
    with WEIGHTS_LOCK:
        if token_of(tensor) is not None:
            return
        _forget(storage)
        try:
            _clone_and_drop(tensor)
        except RuntimeError:
            _refused_at[storage] = storage_address(tensor)
            return
        if _are_the_only(holders):
            _tokens[storage] = object()


def aliases_in_dicts(storages: Collection[UntypedStorage], known: Iterable[Tensor]) -> Iterable[Tensor]:
    """Other tensors on these storages that a dict holds, such as a state dict. It searches the heap, which is slow.

    Those that NumPy holds, or a write that is under way, are in no dict.
    """
    kinds, known_ids = (Tensor, torch.nn.Parameter), set(map(id, known))
    found = (each for each in gc.get_referrers(*kinds) if type(each) in kinds and _C._has_storage(each))
    unplaced = [each for each in found if id(each) not in known_ids and each.untyped_storage() in storages]
    for _ in range(_MOST_SEARCHES):
        if unplaced:
            dicts = [each for each in gc.get_referrers(unplaced[0]) if issubclass(type(each), dict)]
            held = {id(value) for each in dicts for value in list(dict.values(each))}
            yield from (each for each in unplaced if id(each) in held)
            unplaced = [each for each in unplaced[1:] if id(each) not in held]


def _are_the_only(holders: Collection[Tensor]) -> bool:
    """A NumPy view holds a tensor of its own on the storage. A DLPack view holds the tensor that it was made of."""
    bases = [tensor._base for tensor in holders if tensor._base is not None]
    views = collections.Counter(map(id, bases))
    tensors = {id(tensor): tensor for tensor in (*holders, *bases)}
    # Each Python object counts as one user.
    users = _C._storage_Use_Count(next(iter(holders)).untyped_storage()._cdata) - 1
    return users == len(tensors) and all(each._use_count() == 1 + views[key] for key, each in tensors.items())


def _forget(storage: UntypedStorage) -> None:
    global _era
    _tokens.pop(storage, None)
    _era = object()


def _clone_and_drop(tensor: Tensor) -> None:
    """In one step, with the GIL held: another thread's write would move the storage while the clone lives."""
    _watch_lazy_clones()
    with torch.no_grad(), _C._DisableTorchDispatch(), _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_WATCHING_KEY)):
        _C._jit_interpret_graph(_cloning_graph(), (tensor,))


@functools.cache
def _cloning_graph() -> object:
    lines = "graph(%t : Tensor):", "%c : Tensor = aten::_lazy_clone(%t)", "%n : int = aten::dim(%c)", "return (%n)"
    return _C.parse_ir("\n  ".join(lines))


@functools.cache
def _watch_lazy_clones() -> object:
    """Anyone else's lazy clone sets the mark too, which must not hide a write that had cleared it."""

    def lazy_clone(keys: Any, tensor: Tensor) -> Any:
        with _C.DisableTorchFunction():
            if _C._has_storage(tensor) and tensor.untyped_storage() in _tokens and not is_marked(tensor):
                _forget(tensor.untyped_storage())
            later = keys & _C._dispatch_keyset_full_after(_WATCHING_KEY)
            return torch.ops.aten._lazy_clone.default.redispatch(later, tensor)

    library: Any = torch.library.Library("aten", "IMPL")
    library.impl("_lazy_clone", lazy_clone, _WATCHING_KEY.name, with_keyset=True)
    return library
