"""A list that a loop appends to. All its items have one form, so each of their tensors lies in one long tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from boxwright._capture.regions.leaves import like
from boxwright._capture.regions.sequences import UNKNOWN, OfUnknownLength, Source
from boxwright._capture.session import Traced, active_session, refuse
from boxwright._torch.symbols import PLAIN_KINDS, SYMBOLIC_TYPES, as_python_number, to_native, to_python
from boxwright._torch.trees import CONSTANT_TYPES
from boxwright._values.trees import Container, Flattener, Outline, rebuild

_NUMBER_TYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}
_flatten = Flattener((Tensor, *SYMBOLIC_TYPES, *_NUMBER_TYPES), CONSTANT_TYPES).flatten
_UNLIKE = "a loop puts unlike things in one list; they must nest alike, and have the same dtypes and ranks"


class Column(NamedTuple):
    """One tensor or number of every item."""

    form: tuple[Any, ...]  # Whether it is a number, its dtype and its device.
    sizes: tuple[Any, ...]  # The expression of each, or None where items differ.
    elements: Tensor  # Those of all items, in one line.
    shapes: Tensor  # A row for each item.

    @classmethod
    def of(cls, leaf: Any) -> Column:
        if not (is_tensor := isinstance(leaf, Tensor)):
            leaf = torch.full((), leaf, dtype=_NUMBER_TYPES[PLAIN_KINDS.get(type(leaf), type(leaf))], device="cpu")
        elif leaf.__class__ not in (Tensor, torch.nn.Parameter):
            refuse(f"a loop puts a {leaf.__class__.__name__} in a list, which is not supported")
        sizes = [torch.full((1, 1), size, dtype=torch.int64, device="cpu") for size in leaf.shape]
        shapes = torch.cat(sizes, 1) if sizes else torch.zeros((1, 0), dtype=torch.int64, device="cpu")
        form = not is_tensor, leaf.dtype, leaf.device
        return cls(form, tuple(map(to_native, leaf.shape)), _borrowed(leaf.reshape(-1), [leaf]), shapes)

    def dtype_in_tensor(self) -> torch.dtype:
        is_python_float = self.form[0] and self.elements.is_floating_point()
        return torch.get_default_dtype() if is_python_float else self.elements.dtype

    def known_sizes(self) -> list[Any]:
        """None for one that differs by item, or that a loop or branch which has ended gave a value."""
        importer = active_session().importer
        return [to_python(importer, s) if s is not None and importer.is_in_scope(s) else None for s in self.sizes]

    def item(self, index: Any) -> Any:
        sizes = self.known_sizes()
        if any(size is None for size in sizes):
            start: Any = self.shapes.narrow(0, 0, index).prod(1).sum().item()
            sizes = [self.shapes[index, axis].item() if size is None else size for axis, size in enumerate(sizes)]
        else:
            start = index * math.prod(sizes)
        tensor = self.elements.narrow(0, start, math.prod(sizes)).view(sizes)
        return as_python_number(tensor.item()) if self.form[0] else _borrowed(tensor, [self.elements])

    def shared_sizes(self, apart_from: int | None) -> list[Any]:
        """Each call checks that all items have them."""
        sizes = self.known_sizes()
        for axis in [axis for axis, size in enumerate(sizes) if size is None and axis != apart_from]:
            sizes[axis] = self.shapes[0, axis].item()
            are_equal = (self.shapes[:, axis] == sizes[axis]).all().item()
            active_session().importer.require(to_native(are_equal), f"the tensors in a list differ in dimension {axis}")
        return sizes


class Items(NamedTuple):
    """None stands for no items, of which the form is not known."""

    outline: Outline
    marks: Tensor  # As long as the list.
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, item: Any) -> Items:
        leaves, outline = _flatten(item)
        return cls(outline, torch.zeros(1, dtype=torch.bool, device="cpu"), tuple(map(Column.of, leaves)))

    def tensors(self) -> list[Traced]:
        found = [self.marks, *(each for column in self.columns for each in (column.elements, column.shapes))]
        return cast("list[Traced]", found)

    def with_tensors(self, tensors: Iterable[Tensor], others: Sequence[Items] = ()) -> Items:
        """They hold items of this form, which may also be those of `others`."""
        given = iter(tensors)
        marks, columns = next(given), []
        for place, column in enumerate(self.columns):
            rows = zip(column.sizes, *(other.columns[place].sizes for other in others), strict=True)
            sizes = tuple(row[0] if all(size == row[0] for size in row) else None for row in rows)
            columns.append(Column(column.form, sizes, next(given), next(given)))
        return Items(self.outline, marks, tuple(columns))

    def is_like(self, other: Items) -> bool:
        forms = [[(column.form, len(column.sizes)) for column in each.columns] for each in (self, other)]
        return self.outline == other.outline and forms[0] == forms[1]

    @staticmethod
    def are_same(first: Items | None, second: Items | None) -> bool:
        handles = [[tensor.handle for tensor in each.tensors()] if each else None for each in (first, second)]
        return handles[0] == handles[1]

    @staticmethod
    def joined(*runs: Items | None) -> Items | None:
        present = [each for each in runs if each]
        if len(present) <= 1:
            return next(iter(present), None)
        if not all(present[0].is_like(each) for each in present):
            refuse(_UNLIKE)
        pieces = zip(*(each.tensors() for each in present), strict=True)
        return present[0].with_tensors((_borrowed(torch.cat(each), each) for each in pieces), present[1:])


def _borrowed(tensor: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """In eager the list holds the sources themselves, so a later write to one must not go unnoticed."""
    session = active_session()
    handle = session.importer.borrowed(session.handle_of(tensor), [session.handle_of(each) for each in sources])
    return cast("Tensor", like(session, handle, tensor))


class FilledList(OfUnknownLength, list[Any]):
    """What is appended lies in the list proper until it is needed, since a comprehension appends there unseen."""

    append = list.append

    def __init__(self, items: Iterable[Any]) -> None:
        list.__init__(self, [UNKNOWN, *items])
        self.gathered: Items | None = None
        self.is_partial = False  # It holds only what this iteration of a loop has appended.

    def items(self) -> Items | None:
        appended = list.__getitem__(self, slice(1, None))
        list.__delitem__(self, slice(1, None))
        self.gathered = Items.joined(self.gathered, *map(Items.of, appended))
        return self.gathered

    def extend(self, more: Iterable[Any]) -> None:
        if type(more) is FilledList:
            self.gathered = Items.joined(self.items(), more._whole())
        else:
            list.extend(self, more)

    def __iadd__(self, more: Iterable[Any]) -> FilledList:  # type: ignore[misc]
        self.extend(more)
        return self

    def source(self) -> Source:
        items = self._whole()
        return Source(items.marks.shape[0], functools.partial(_item_of, items)) if items else Source(0, ().__getitem__)

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__() if self._whole() else iter(())

    def given_to(self, function: Any, dim: Any = 0, **options: Any) -> Any:
        column = self._only_column()
        dim = options.pop("axis", dim)
        if not column or column.form[0] or options or function not in (torch.stack, *_JOINING):
            return NotImplemented
        count, rank = len(column.sizes) + (function is torch.stack), len(column.sizes)
        if type(dim) is not int or not -count <= dim < count:
            return NotImplemented
        length, dim = self.source().length, dim % count
        cause = f"{function.__name__}: expected at least one tensor, but the list is empty"
        active_session().importer.require(to_native(length > 0), cause)
        sizes = column.shared_sizes(apart_from=None if function is torch.stack else dim)
        if function is torch.stack or sizes[dim] is not None:
            stacked = column.elements.view(length, *sizes).movedim(0, dim)
            whole = stacked if count > rank else stacked.flatten(dim, dim + 1)
        elif dim == 0:
            total: Any = column.elements.shape[0] if rank == 1 else column.shapes[:, 0].sum().item()
            whole = column.elements.view(total, *sizes[1:])
        else:
            refuse(f"a loop makes tensors of varying size, which can be joined along dimension 0 but not {dim}")
        return whole.clone(memory_format=torch.contiguous_format)

    def as_tensor(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        """`torch.tensor` of numbers, or of rows of them."""
        items = self._whole()
        shape = _shape_of(items.outline) if items and items.columns else None
        if not items or shape is None or any(column.sizes for column in items.columns):
            return NotImplemented
        device = device or torch.get_default_device()
        if (dtype is None or shape) and not self:  # An empty list has neither.
            return torch.zeros(0, dtype=dtype, device=device)
        dtype = dtype or functools.reduce(torch.promote_types, (column.dtype_in_tensor() for column in items.columns))
        return torch.stack([column.elements.to(device, dtype) for column in items.columns], 1).view(-1, *shape)

    def as_indices(self, device: torch.device) -> Any:
        column = self._only_column()
        holds_integers = column and column.form[:2] == (True, torch.int64)
        return self.as_tensor(torch.int64, device) if holds_integers else self.plain()

    def _only_column(self) -> Column | None:
        items = self._whole()
        return items.columns[0] if items and items.outline is None else None

    def _whole(self) -> Items | None:
        if self.is_partial:
            refuse("a loop over a varying number of items reads the list that it is filling")
        return self.items()


_JOINING = (torch.cat, torch.concat, torch.concatenate)


def _item_of(items: Items, index: Any) -> Any:
    if not _is_made_of_tuples(items.outline):  # A change to the copy would not reach the list.
        refuse(
            "the items of a list that a loop has filled can be read again only if they are tensors, numbers or tuples"
        )
    return rebuild(items.outline, (column.item(index) for column in items.columns))


def _shape_of(outline: Outline) -> list[int] | None:
    """Of lists or tuples of leaves that nest evenly."""
    if outline is None:
        return []
    if not isinstance(outline, Container) or not issubclass(outline.kind, (list, tuple)) or outline.attributes:
        return None
    first, *others = [_shape_of(item) for item in outline.items] or [None]
    return [len(outline.items), *first] if first is not None and all(each == first for each in others) else None


def _is_made_of_tuples(outline: Outline) -> bool:
    if not isinstance(outline, Container):
        return True
    return issubclass(outline.kind, tuple) and not outline.attributes and all(map(_is_made_of_tuples, outline.items))
