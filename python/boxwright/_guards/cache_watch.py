"""Steps in where a model's code asks a cache for a size, and makes the cache miss.

The code then computes the value, with sizes that stay symbolic. `_capture/size_caches.py` judges what it did.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from boxwright._guards import stand_ins
from boxwright._guards.cache_forms import Computed, Place, Size, has_size, leaves_of, mapped, size_form, symbols_in
from boxwright._guards.categories import is_constant
from boxwright._guards.key_comparisons import compares_stored_key
from boxwright._guards.reads import Reads
from boxwright._guards.routes import Routes
from boxwright._values.absent import ABSENT

Site = tuple[int, int]  # The id of a code object, and the offset of an instruction.

_DICTS = (dict, collections.OrderedDict)
_MOST_COMPARISONS = 256  # A loop may be waiting for one to come out equal.
_OTHER_USE = "the call does more with what a cache holds than to compare its sizes"


class CachePlan(NamedTuple):
    """For one run. The first has no places yet, and looks for them."""

    places: Sequence[Place] = ()  # They are neither guarded nor in the journal.
    routes: Routes | None = None  # Of an earlier run, whose guards this one adds to.
    equal_at: Collection[Site] = ()  # The comparisons that come out equal all the same.


class Comparison(NamedTuple):
    operands: Any  # The form of both.
    is_equal: bool
    site: Site


@dataclasses.dataclass
class Refill:
    """The comparisons that found one cache out of date, and the places that were then written."""

    comparisons: list[Comparison] = dataclasses.field(default_factory=list)
    places: list[Place] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Lookup:
    cache: Any  # A dict, or a memoised function.
    key: Any  # Its form. For a function, that of the positional and the named arguments.
    value: Any = ABSENT


class _Opaque:
    """Stands for something that an earlier call has left. Any use that would depend on what it is ends the run."""

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse

    def _used(self, *_others: Any) -> NoReturn:
        self._refuse(_OTHER_USE)

    __eq__ = __ne__ = __hash__ = __bool__ = __len__ = __repr__ = __format__ = __getattr__ = _used
    __class__ = property(_used)


class StoredSize(_Opaque):
    def __init__(self, refuse: Callable[[str], NoReturn], number: int) -> None:
        super().__init__(refuse)
        self.number = number


class StoredTensor(_Opaque):
    def __init__(self, refuse: Callable[[str], NoReturn], form: Computed, shape: tuple[Any, ...]) -> None:
        super().__init__(refuse)
        self.dtype, self.device, self.shape, self.ndim = form.dtype, form.device, shape, len(shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


@dataclasses.dataclass(frozen=True)
class Stored:
    """The form of a `StoredSize`."""

    number: int


class _Verdict:
    """Takes the place of a comparison's left operand."""

    def __init__(self, is_equal: bool) -> None:
        self._is_equal = is_equal

    def __eq__(self, _other: object) -> bool:
        return self._is_equal

    __hash__ = None  # type: ignore[assignment]


class _Entry:
    """Takes the place of a dict, for one key."""

    def __init__(self, lookup: Lookup, on_store: Callable[[], None]) -> None:
        self._lookup = lookup
        self._on_store = on_store

    def __contains__(self, _key: Any) -> bool:
        return self._lookup.value is not ABSENT

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError("a size")
        return self._lookup.value

    def __setitem__(self, _key: Any, value: Any) -> None:
        self._on_store()
        self._lookup.value = value

    def get(self, _mapping: Any, _key: Any, default: Any = None) -> Any:
        return default if self._lookup.value is ABSENT else self._lookup.value

    def setdefault(self, _mapping: Any, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


class CacheWatch:
    def __init__(self, reads: Reads, plan: CachePlan | None) -> None:
        """Without a plan it does nothing."""
        self._reads = reads
        self._plan = plan
        self._given = {place.name() for place in plan.places} if plan else set()
        self.routes = reads.routes
        self.routes.unguarded |= self._given
        self.input_symbols: Collection[int] = ()
        self.refills = [Refill()]
        self.lookups: list[Lookup] = []
        self.has_acted = False  # If so, the run is good for nothing unless the state is a cache.
        self.has_stored = False
        self._comparisons = 0
        self._stored_sizes = 0

    def left_by_another_call(self, form: Any) -> Any:
        """Its sizes are numbered in the order of `sizes_in`, from one call of this to the next."""

        def convert(leaf: Any) -> Any:
            if type(leaf) is Computed:
                return StoredTensor(self._reads.refuse, leaf, tuple(map(convert, leaf.shape)))
            if type(leaf) is not Size:
                return leaf
            self._stored_sizes += 1
            return StoredSize(self._reads.refuse, self._stored_sizes - 1)

        return mapped(form, convert)

    def verdict_for(self, frame: FrameType, left: Any, right: Any) -> object:
        """Before `==` or `!=`. Gives what is to take the place of `left`, or None."""
        if self._plan is None or self._comparisons > _MOST_COMPARISONS:
            return None
        if self._given:
            is_of_key = any(type(leaf) is StoredSize for leaf in leaves_of((left, right)))
        else:
            stored = right if has_size(left) else left if has_size(right) else None
            is_of_key = stored is not None and _has_plain_sizes(stored) and compares_stored_key(frame)
        if not is_of_key:
            return None
        operands = mapped((left, right), lambda leaf: Stored(leaf.number) if type(leaf) is StoredSize else leaf)
        if (operands := self._form_of_key(operands)) is ABSENT:
            return None
        site = id(frame.f_code), frame.f_lasti
        if self.refills[-1].places:
            self.refills.append(Refill())
        self.refills[-1].comparisons.append(Comparison(operands, site in self._plan.equal_at, site))
        self._comparisons += 1
        self.has_acted = True
        return _Verdict(site in self._plan.equal_at)

    def takes_write(self, container: Any, key: Any) -> bool:
        """Before a write to an old dict or list. If this takes it, it is neither guarded nor entered in the journal."""
        if self._plan is None or not is_constant(key):
            return False
        is_given = (id(container), key) in self._given
        if is_given or not self._given:
            self.refills[-1].places.append(Place(container, key))
        if is_given:
            self._reads.routes.pin(container)
            self.has_stored = True
        return is_given

    def entry_for(self, mapping: Any, key: Any) -> Any:
        """Before `mapping` is asked for `key`, or given it. Gives what is to take its place, or None."""
        if type(mapping) not in _DICTS or not has_size(key) or not self._reads.routes.is_old(mapping):
            return None
        lookup = self._lookup(mapping, key)
        return lookup and _Entry(lookup, functools.partial(setattr, self, "has_stored", True))

    def memoised(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
        """Gives what is to be called in the place of `function`, or None."""
        lookup = has_size((*args, *kwargs.values())) and self._lookup(function, (tuple(args), kwargs))
        return functools.partial(self._call_once, lookup) if lookup else None

    def read_whole(self, value: Any) -> None:
        self._reads.everything(value)

    def is_read_otherwise(self, mapping: Any) -> bool:
        return self._reads.routes.reads_of(mapping) != {"identity"}

    def _call_once(self, lookup: Lookup, /, *args: Any, **kwargs: Any) -> Any:
        if lookup.value is ABSENT:
            self.has_stored = True
            lookup.value = stand_ins.call(lookup.cache.__wrapped__, *args, **kwargs)
        return lookup.value

    def _lookup(self, cache: Any, key: Any) -> Lookup | None:
        if self._plan is None or (form := self._form_of_key(key)) is ABSENT:
            return None
        self._reads.everything(key)
        self._reads.routes.pin(cache)
        self.has_acted = True
        found = next((each for each in self.lookups if each.cache is cache and each.key == form), None)
        if found is None:
            self.lookups.append(found := Lookup(cache, form))
        return found

    def _form_of_key(self, key: Any) -> Any:
        """ABSENT unless each call can work it out from the shapes of its arguments."""
        form = mapped(key, size_form)
        for leaf in leaves_of(form):
            is_plain = type(leaf) in (Size, Stored) or (is_constant(leaf) and type(leaf) is not str)
            if type(leaf) is str:
                self._reads.text(leaf)
            elif not is_plain and not self._reads.is_lasting(leaf):
                return ABSENT
        return form if symbols_in(form).issubset(self.input_symbols) else ABSENT


def _has_plain_sizes(value: Any) -> bool:
    return not has_size(value) and any(type(leaf) is int for leaf in leaves_of(value))
