"""What reading an attribute depends on: the class, its descriptors, and what the instance holds."""

from __future__ import annotations

import _thread
import operator
import types
import weakref
from typing import Any

import torch

from boxwright import _native
from boxwright._guards.categories import Category, class_attribute, classify, classify_instances, dict_behind
from boxwright._guards.code_kinds import is_watched
from boxwright._guards.contents import Contents, is_defined_in_python
from boxwright._guards.routes import Fetch, unless_failed
from boxwright._torch.modules import CALL_METHOD
from boxwright._torch.state import TENSOR_STATE, TensorBase
from boxwright._values.absent import ABSENT

_CELL_CONTENTS: Any = vars(types.CellType)["cell_contents"]
_ARRAY_FORM = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides")
# The engine patches this while it runs a model in parts.
_NOT_GUARDED = CALL_METHOD


class Reads(Contents):
    """Every kind of read."""

    def attribute(self, owner: Any, name: str, *, bypasses_class: bool = False) -> None:
        """With `bypasses_class`, as `object.__getattribute__` reads it."""
        routes = self.routes
        category, base, is_mutable, kind = classify(owner)
        if category is Category.FIXED or kind in weakref.ProxyTypes:
            if (inner := self.stood_for(owner)) is not owner and inner is not ABSENT:
                self.attribute(inner, name)
            return
        if category is Category.TENSOR:
            self._tensor_attribute(owner, name)
            return
        if base is super:
            self.inherited(owner.__thisclass__, owner.__self__, name)
            return
        if category is Category.CLASS or category is Category.MODULE:
            routes.root(owner, name)
        if is_mutable:
            routes.special_methods(kind)
            if not bypasses_class and is_defined_in_python(owner, "__getattribute__"):
                return
        found = self.class_attribute(kind, name)
        if is_mutable and not bypasses_class:
            is_missing = found is ABSENT and name not in (_native.instance_dict(owner, None) or ())
            if self.by_borrowed(owner, "__getattribute__", name) or (
                is_missing and self.by_borrowed(owner, "__getattr__", name)
            ):
                return
        if not routes.is_old(owner):
            if is_mutable and kind.__weakrefoffset__:
                self.presumed_new[id(owner)] = owner
        elif not self._by_descriptor(owner, name, found):
            self._stored_attribute(owner, name)

    def inherited(self, after: type, owner: Any, name: str) -> None:
        """As `super(after, owner)` reads it."""
        is_class = classify(owner).category is Category.CLASS and after in owner.__mro__
        bases = (owner if is_class else type(owner)).__mro__
        for base in bases[bases.index(after) + 1 :] if after in bases else ():
            members = self.class_dict(base)
            if name != _NOT_GUARDED:
                self.entry(members, name)
            if name in members:
                if self.routes.is_old(owner) and not is_class:
                    self._by_descriptor(owner, name, members[name])
                return

    def class_attribute(self, kind: type, name: str) -> Any:
        found = class_attribute(kind, name)
        if classify_instances(kind).is_mutable:
            self.routes.root(kind, kind.__name__)
            if name == _NOT_GUARDED:
                self.routes.root(getattr(found, "__wrapped__", found), name)
            elif self.routes.is_first(kind, ("class", name)):
                self.routes.read(kind, Fetch.class_attribute, name, found, name)
        return found

    def class_dict(self, kind: type) -> Any:
        members = dict_behind(type.__dict__["__dict__"].__get__(kind))
        if classify_instances(kind).is_mutable:
            self.routes.root(members, kind.__name__)
        return members

    def cell(self, cell: object) -> None:
        if self.routes.is_first(cell, (".", "cell_contents")):
            self.routes.read(cell, Fetch.attribute, "cell_contents", unless_failed(_CELL_CONTENTS.__get__, cell))

    def whole_state(self, value: Any) -> None:
        """As copying or pickling reads it."""
        self.contents(value)
        self.contents(self.instance_dict(value))
        for base in type(value).__mro__:
            for name, member in vars(base).items():
                if type(member) is types.MemberDescriptorType:
                    self.attribute(value, name, bypasses_class=True)

    def names(self, value: Any) -> None:
        """As `dir` reads them."""
        is_class = classify(value).category is Category.CLASS
        for members in map(self.class_dict, (value if is_class else type(value)).__mro__):
            self.keys(members)
        if not is_class and (members := self.instance_dict(value)) is not ABSENT:
            self.keys(members)

    def _by_descriptor(self, owner: Any, name: str, found: Any) -> bool:
        """Whether the class's attribute decides, whatever the instance holds."""
        descriptor = type(found)
        if found is ABSENT or class_attribute(descriptor, "__get__") is ABSENT:
            return False
        if class_attribute(descriptor, "__set__") is ABSENT and class_attribute(descriptor, "__delete__") is ABSENT:
            return False
        category = classify(owner).category
        if is_defined_in_python(found, "__get__") or (classify(found).base is property and is_watched(found.fget)):
            return True
        if name == "__dict__":
            (self.class_dict if category is Category.CLASS else self.instance_dict)(owner)
        elif category is Category.BUFFER and name not in _ARRAY_FORM:
            self.contents(owner)
        elif name != "__class__":
            self.answer(owner, (".", name), found.__get__, name)
        return True

    def _stored_attribute(self, owner: Any, name: str) -> None:
        category, base, _, _ = classify(owner)
        if category is Category.CLASS:
            self.class_attribute(owner, name)
        elif category is Category.MODULE or base is _thread._local or _native.has_plain_attributes(base):
            if (members := self.instance_dict(owner)) is not ABSENT:
                self.entry(members, name)
                if category is Category.MODULE and name not in members:
                    self.entry(members, "__getattr__")
                    if "__getattr__" in members and type(members["__getattr__"]) is not types.FunctionType:
                        self.answer(owner, (".", name), operator.attrgetter(name), name)
        else:
            self.answer(owner, (".", name), operator.attrgetter(name), name)

    def _tensor_attribute(self, tensor: Any, name: str) -> None:
        found = class_attribute(type(tensor), name)
        if found is not ABSENT and found is class_attribute(TensorBase, name):
            if name in TENSOR_STATE:
                self.answer(tensor, (".", name), found.__get__, name)
        elif is_watched(found) or found is not class_attribute(torch.Tensor, name) or found is ABSENT:
            self.class_attribute(type(tensor), name)
            if self.routes.is_old(tensor):
                self.entry(self.instance_dict(tensor), name)
        elif name == "__dict__" and self.routes.is_old(tensor):
            self.instance_dict(tensor)
