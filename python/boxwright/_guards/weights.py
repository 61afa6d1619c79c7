"""Notices any change to the tensors that a program has packed: other tensors, other memory, or other contents.

Contents go by a hash of every byte. A large tensor is hashed again only if its *seal* is broken, which is a proof that
nothing has written to it: PyTorch's mark on its storage, or the state of the file that it is mapped from. One that
cannot be sealed, such as one in shared memory or one that NumPy has a view of, is hashed in every call.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence

from torch import Tensor, UntypedStorage

from boxwright import _native
from boxwright._errors import UnsupportedError
from boxwright._guards.mapped_files import File, FileWatch, Span, files_behind
from boxwright._torch import copy_on_write
from boxwright._torch.dispatch import without_torch_function
from boxwright._torch.memory import WHEREABOUTS, counted_writes, export, span_of, storage_address, version_of
from boxwright._torch.tensors import native_dtype

_SEALED_FROM = 16384  # Bytes. Up to here a hash costs little more than a look at a seal.
_LONGEST_WAIT = 256  # Calls between attempts to seal what could not be.

# The hash of each sealed span, and the evidence that it still holds. Every program of every model shares these.
_hashes: weakref.WeakKeyDictionary[UntypedStorage, dict[Span, tuple[object, int]]] = weakref.WeakKeyDictionary()


class WeightWatch:
    """It keeps the tensors' memory alive, but not the tensors. A new `epoch` distrusts all that was known.

    The caller sees to it that each keeps its dtype, device and shape, and that a contiguous one stays so.
    """

    def __init__(self, tensors: list[Tensor], epoch: int) -> None:
        self._epoch = epoch
        self._has_failed = False
        self._ids = list(map(id, tensors))
        with without_torch_function():
            self._storages = [tensor.untyped_storage() for tensor in tensors]
            self._places = _places_of(tensors)
            self._strides = {place: each.stride() for place, each in enumerate(tensors) if not each.is_contiguous()}
            self._contents = _Contents(tensors, epoch)
        # Each differs whenever the tensor's contents do. A GPU's kernels look for the writes that are not counted.
        self.versions = [(name + (epoch << 40)) % 2**64 for name in self._contents.names]
        self._states = dict(zip(self._ids, zip(self.versions, *self._places, strict=True), strict=True))

    def holds_for(self, tensors: list[Tensor], epoch: int) -> bool:
        with without_torch_function():
            if self._has_failed or epoch != self._epoch or not self._are_in_place(tensors):
                return False
            known = self._contents
            is_intact = known.is_intact(tensors)
            if is_intact and not known.is_due_for_sealing():
                return True
            found = _Contents(tensors, epoch, known if is_intact else None)
        if found.names != known.names:
            self._has_failed = True
            return False
        self._contents = found
        return True

    def held_throughout(self, tensors: list[Tensor]) -> bool:
        """Stricter: a tensor that was written, and then written back, does not pass."""
        with without_torch_function():
            return self._are_in_place(tensors) and self._contents.is_intact(tensors)

    def _are_in_place(self, tensors: list[Tensor]) -> bool:
        """To be asked first, since memory that a tensor has left must not be read."""
        return (
            list(map(id, tensors)) == self._ids
            and _places_of(tensors) == self._places
            and all(tensors[place].stride() == strides for place, strides in self._strides.items())
        )

    def is_outdated_by(self, newer: WeightWatch) -> bool:
        return self._epoch != newer._epoch or any(
            newer._states.get(key, state) != state for key, state in self._states.items()
        )


def lend(tensor: Tensor) -> object:
    """As `export`, but only to be read: it leaves the seal, and is no holder that could prevent one."""
    if not tensor.is_cpu:
        return export(tensor)
    address, _ = span_of(tensor)
    return _native.borrow(address, native_dtype(tensor.dtype), tensor.shape, tensor.stride(), tensor.untyped_storage())


def _places_of(tensors: list[Tensor]) -> list[list[object]]:
    return [list(map(aspect, tensors)) for aspect in WHEREABOUTS]


class _Contents:
    """A name for what each tensor holds now, and a quick test that they all still apply. Tensors go by their places."""

    def __init__(self, tensors: list[Tensor], epoch: int, unsealed: _Contents | None = None) -> None:
        """`unsealed` is what this is a further attempt to seal."""
        self._calls: int = unsealed._calls if unsealed else 0
        spans = {place: _checked_span(tensor) for place, tensor in enumerate(tensors) if tensor.is_cpu}
        large = [place for place, (_, size) in spans.items() if size > _SEALED_FROM]
        _mark(tensors, large, searches=self._calls == 1)

        self._era = copy_on_write.era()
        seals = {place: seal for place in large if (seal := copy_on_write.token_of(tensors[place])) is not None}
        self._marked = list(seals)
        foreign = [place for place in large if not copy_on_write.takes_marks(tensors[place])]
        behind = zip(foreign, files_behind([spans[place] for place in foreign]), strict=True)
        files: dict[int, File] = {place: file for place, file in behind if file}
        self._files = FileWatch([spans[place] for place in files], files.values())
        seals |= files
        self._has_unsealed = len(seals) < len(large)

        # Counts and samples catch much of what goes around a seal: a write that was under way, or an old raw pointer's.
        versions = list(map(version_of, tensors))
        unhashed = [place for place in range(len(tensors)) if place in seals or place not in spans]
        self._counted = [place for place in unhashed if not tensors[place].is_inference()]
        self._versions = [versions[place] for place in self._counted]
        self._sealed = _native.Spans([spans[place] for place in seals])
        self._samples = self._sealed.samples()

        others = [place for place in spans if place not in seals]
        self._others = _native.Spans([spans[place] for place in others])
        self._hashes = self._others.hashes()
        names = dict(zip(others, self._hashes, strict=True))
        for (place, seal), sample in zip(seals.items(), self._samples, strict=True):
            names[place] = _sealed_hash(tensors[place], spans[place], (seal, sample, versions[place], epoch))
        self.names = [names.get(place, version) for place, version in enumerate(versions)]

    def is_intact(self, tensors: list[Tensor]) -> bool:
        at = tensors.__getitem__
        return (
            all(map(copy_on_write.is_marked, map(at, self._marked)))
            and copy_on_write.era() is self._era
            and list(map(counted_writes, map(at, self._counted))) == self._versions
            and self._files.is_intact()
            and self._sealed.samples() == self._samples
            and self._others.hashes() == self._hashes
        )

    def is_due_for_sealing(self) -> bool:
        """Counts a call. What prevented a seal, such as a view, may have gone."""
        self._calls += 1
        return self._has_unsealed and (self._calls.bit_count() == 1 or self._calls % _LONGEST_WAIT == 0)


def _checked_span(tensor: Tensor) -> Span:
    address, size = span = span_of(tensor)
    if size and address + size > storage_address(tensor) + tensor.untyped_storage().nbytes():
        raise UnsupportedError("a weight's storage has been freed, or made too small for it")
    return span


def _mark(tensors: list[Tensor], places: Sequence[int], searches: bool) -> None:
    """It `searches` for harmless aliases only once a call has shown that the weights stay as they are."""
    unmarked = [tensors[place] for place in places if copy_on_write.token_of(tensors[place]) is None]
    storages = {tensor.untyped_storage() for tensor in unmarked if copy_on_write.takes_marks(tensor)}
    holders: dict[UntypedStorage, dict[int, Tensor]] = collections.defaultdict(dict)
    for tensor in (*tensors, *(copy_on_write.aliases_in_dicts(storages, tensors) if searches and storages else ())):
        holders[tensor.untyped_storage()][id(tensor)] = tensor
    for storage in storages:
        copy_on_write.mark(holders[storage].values())


def _sealed_hash(tensor: Tensor, span: Span, evidence: object) -> int:
    by_span = _hashes.setdefault(tensor.untyped_storage(), {})
    known = by_span.get(span)
    if known is None or known[0] != evidence:
        known = by_span[span] = evidence, _native.Spans([span]).hashes()[0]
    return known[1]
