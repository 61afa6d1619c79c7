"""What each instruction of Python's reads and writes. One that is not known here is an obstacle."""

from __future__ import annotations

import dis
import functools
import importlib.util
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import SymBool

from boxwright import _native
from boxwright._guards import stand_ins
from boxwright._guards.bytecode import IS_MONITORED, instructions_of, stack_depths
from boxwright._guards.calls import Calls
from boxwright._guards.categories import Category, classify
from boxwright._guards.reads import Reads
from boxwright._guards.writes import Writes
from boxwright._torch.sources import is_private_cache
from boxwright._torch.symbols import PLAIN_KINDS, SYMBOLIC_TYPES, value_of
from boxwright._values.absent import ABSENT

_VERSION = sys.version_info[:2]
Swap = tuple[int, Any] | None  # The position of an operand, and what is to take its place.


class Hook(NamedTuple):
    """Before an instruction, `handler(observer, frame, detail, *operands)` is called."""

    handler: Callable[..., Swap]
    operands: int  # How many, from the top of the stack.
    detail: Any = None
    depth: int = 0


class Observer:
    def __init__(
        self,
        reads: Reads,
        writes: Writes,
        calls: Calls,
        are_one_tensor: Callable[[Any, Any], bool],
        builtins: Mapping[int, Any],
        redirections: Mapping[int, Any],
    ) -> None:
        """`redirections` replace the functions with those ids, and so do `builtins` in the model's own code."""
        self._reads = reads
        self._writes = writes
        self._caches = writes.caches
        self._calls = calls
        self._operations = calls.operations
        self._are_one_tensor = are_one_tensor
        self._builtins = builtins
        self._redirections = redirections
        self._loaded: set[tuple[object, ...]] = set()  # Only saves time: most reads are made again and again.
        self.model_code: set[int] = set()

    def before_instruction(self, frame: FrameType, hook: Hook) -> None:
        handler, count, detail, depth = hook
        swap = handler(self, frame, detail, *_native.top_of_stack(frame, depth, count, ABSENT))
        if swap:
            _native.replace_on_stack(frame, depth, count - swap[0], swap[1])

    def load_attribute(self, _frame: FrameType, name: str, owner: Any) -> Swap:
        if name == "__class__" and type(owner) in SYMBOLIC_TYPES:
            return 0, PLAIN_KINDS[type(owner)]()
        if (id(owner), name) not in self._loaded:
            self._reads.attribute(owner, name)
            if self._reads.routes.is_old(owner):
                self._loaded.add((id(owner), name))
        return None

    def store_attribute(self, _frame: FrameType, name: str, *operands: Any) -> None:
        self._writes.attribute(operands[-1], name, operands[0] if operands[1:] else ABSENT)

    def load_inherited(self, _frame: FrameType, name: str, _super: Any, after: Any, owner: Any) -> None:
        self._reads.inherited(after, owner, name)

    def load_global(self, frame: FrameType, name: str) -> None:
        namespace = frame.f_globals
        if (id(namespace), name, None) in self._loaded:
            return
        self._reads.entry(namespace, name)
        if name not in namespace:
            self._reads.routes.root(frame.f_builtins, "builtins")
            self._reads.entry(frame.f_builtins, name)
        if self._reads.routes.is_old(namespace):
            self._loaded.add((id(namespace), name, None))

    def store_global(self, frame: FrameType, name: str, value: Any = ABSENT) -> None:
        if is_private_cache(frame.f_globals.get("__name__"), name):
            self._writes.drop(frame.f_globals[name])
        self._writes.entry(frame.f_globals, name, value)

    def load_name(self, frame: FrameType, name: str, *namespace: Any) -> None:
        self._operations.special("__getitem__", namespace[0] if namespace else frame.f_locals, name)
        self.load_global(frame, name)

    def store_name(self, frame: FrameType, name: str, *value: Any) -> None:
        self._operations.special("__setitem__" if value else "__delitem__", frame.f_locals, name, *value)

    def load_cell(self, frame: FrameType, index: int) -> None:
        cell = _native.variable_of(frame, index)
        if self._reads.routes.is_old(cell):
            self._reads.cell(cell)

    def store_cell(self, frame: FrameType, index: int, value: Any = ABSENT) -> None:
        self._writes.cell(_native.variable_of(frame, index), value)

    def import_module(self, frame: FrameType, name: str, level: int, _names: Any) -> None:
        name = importlib.util.resolve_name("." * level + name, frame.f_globals.get("__package__"))
        if name in sys.modules:
            self._reads.routes.root(sys.modules, "modules")
            self._reads.entry(sys.modules, name)

    def special(self, _frame: FrameType, name: str, *operands: Any) -> None:
        self._operations.special(name, *operands)

    def load_item(self, _frame: FrameType, _detail: None, container: Any, key: Any) -> Swap:
        if entry := self._caches.entry_for(container, key):
            return 0, entry
        self._operations.special("__getitem__", container, key)
        return None

    def store_item(self, _frame: FrameType, _detail: None, value: Any, container: Any, *key: Any) -> Swap:
        if not key[1:] and (entry := self._caches.entry_for(container, key[0])):
            return 1, entry
        self._operations.special("__setitem__", container, slice(*key) if key[1:] else key[0], value)
        return None

    def load_slice(self, _frame: FrameType, _detail: None, container: Any, start: Any, stop: Any) -> None:
        self._operations.special("__getitem__", container, slice(start, stop))

    def contains(self, _frame: FrameType, _detail: None, item: Any, container: Any) -> Swap:
        if entry := self._caches.entry_for(container, item):
            return 1, entry
        self._operations.special("__contains__", container, item)
        return None

    def operator(self, _frame: FrameType, name: str, left: Any, right: Any) -> None:
        self._operations.operator(left, right, name)

    def truth(self, _frame: FrameType, _detail: None, value: Any) -> None:
        if type(value) is not bool:
            self._reads.truth(value)

    def iterate(self, _frame: FrameType, _detail: None, value: Any) -> None:
        self._reads.iteration(value)

    def take_contents(self, _frame: FrameType, _detail: None, value: Any, *_others: Any) -> None:
        self._reads.contents(value)

    def read_whole(self, _frame: FrameType, _detail: None, *operands: Any) -> None:
        self._reads.everything(operands)

    def compare(self, frame: FrameType, is_for_equality: bool, left: Any, right: Any) -> Swap:
        self._reads.everything((left, right))
        self._reads.text(left, right)
        self._reads.comparison(left, right)
        verdict = self._caches.verdict_for(frame, left, right) if is_for_equality else None
        return None if verdict is None else (0, verdict)

    def identify(self, _frame: FrameType, _detail: None, left: Any, right: Any) -> Swap:
        if left is right:
            return None
        if {type(left), type(right)} <= {bool, SymBool}:
            return (0, right) if value_of(left) is value_of(right) else None
        if classify(left).category is not Category.TENSOR or classify(right).category is not Category.TENSOR:
            self._reads.identities(left, right)
            return None
        if self._reads.routes.is_old(left) and self._reads.routes.is_old(right):
            return None
        return (0, right) if self._are_one_tensor(left, right) else None

    def match_class(self, _frame: FrameType, count: int, subject: Any, kind: Any, names: tuple[str, ...]) -> Swap:
        if type(subject) in SYMBOLIC_TYPES and (kind is int or kind is float or kind is bool):
            return 0, value_of(subject)
        by_position = self._reads.class_attribute(kind, "__match_args__") if count else ABSENT
        for name in (*(() if by_position is ABSENT else by_position[:count]), *names):
            self._reads.attribute(subject, name)
        return None

    def call(self, frame: FrameType, names: tuple[str, ...] | None, *operands: Any) -> Swap:
        """Without `names`, the last operand has them. There may be an empty slot on either side of the callee."""
        if names is None:
            names, operands = operands[-1], operands[:-1]
        callee, *args = (each for each in operands if each is not ABSENT)
        split = len(args) - len(names)
        stand_in = self._stand_in(frame, callee, args[:split], dict(zip(names, args[split:], strict=True)))
        return stand_in and (int(operands[0] is ABSENT), stand_in)

    def call_unpacked(self, frame: FrameType, _detail: None, *operands: Any) -> Swap:
        callee, args, *keywords = (each for each in operands if each is not ABSENT)
        self._reads.iteration(args)
        if type(args) is tuple or type(args) is list:
            stand_in = self._stand_in(frame, callee, args, keywords[0] if keywords else {})
        else:  # They cannot be seen without being used up.
            stand_in = functools.partial(stand_ins.call, callee)
        return stand_in and (0, stand_in)

    def unknown(self, _frame: FrameType, name: str) -> None:
        self._reads.refuse(f"Python's instruction {name} is not supported")

    def _stand_in(self, frame: FrameType, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if callee is locals or (callee is vars and not args):
            code = frame.f_code
            for name in code.co_freevars:
                self.load_cell(frame, _slot_names(code).index(name))
            return None
        if redirection := self._redirections.get(id(callee)):
            self._reads.everything((*args, *kwargs.values()))
            return redirection
        stand_in = self._calls.call(callee, args, kwargs)
        symbolic = self._builtins.get(id(callee)) if id(frame.f_code) in self.model_code else None
        if stand_in and symbolic:  # It forwards the call, with its arguments wrapped.
            return functools.partial(stand_in.func, symbolic, *stand_in.args[1:])  # type: ignore[attr-defined]
        return stand_in or symbolic


def _slot_names(code: CodeType) -> list[str]:
    cells = [name for name in code.co_cellvars if _VERSION < (3, 11) or name not in code.co_varnames]
    return [*code.co_varnames, *cells, *code.co_freevars]


_OPERATORS = {"AND": "and", "FLOOR_DIVIDE": "floordiv", "MATRIX_MULTIPLY": "matmul", "MULTIPLY": "mul"}
_OPERATORS |= {"MODULO": "mod", "REMAINDER": "mod", "POWER": "pow", "SUBTRACT": "sub", "TRUE_DIVIDE": "truediv"}
# They move values between variables and the stack, build new objects of them, or jump.
_HARMLESS = re.compile(
    r"""
    (LOAD|STORE|DELETE)_FAST\w*|LOAD_(CONST|SMALL_INT|CLOSURE|LOCALS|BUILD_CLASS|ASSERTION_ERROR|COMMON_CONSTANT)
    |BUILD_\w+|ROT_\w+|DUP_\w+|COPY|SWAP|NOP|NOT_TAKEN|CACHE|EXTENDED_ARG|RESUME|PRECALL|KW_NAMES|PUSH_\w+
    |POP_(TOP|BLOCK|EXCEPT|ITER)|POP_JUMP_\w*NONE|JUMP(_FORWARD|_BACKWARD\w*|_ABSOLUTE)?|END_\w+|FOR_ITER|GEN_START
    |RETURN_\w+|YIELD_\w+|SEND|CLEANUP_THROW|ASYNC_GEN_WRAP|RAISE_VARARGS|RERAISE|SETUP_(FINALLY|ANNOTATIONS)
    |WITH_EXCEPT_START|PREP_RERAISE_STAR|MAKE_(FUNCTION|CELL)|SET_FUNCTION_ATTRIBUTE|COPY_FREE_VARS|EXIT_INIT_CHECK
    |LIST_(APPEND|TO_TUPLE)|MATCH_(MAPPING|SEQUENCE)|CALL_INTRINSIC_2
    """,
    re.VERBOSE,
)
_SIMPLE: dict[str, Hook] = {
    name: hook
    for names, hook in (
        ("BINARY_SUBSCR", Hook(Observer.load_item, 2)),
        ("DELETE_SUBSCR", Hook(Observer.special, 2, "__delitem__")),
        ("GET_LEN", Hook(Observer.special, 1, "__len__")),
        ("STORE_SUBSCR", Hook(Observer.store_item, 3)),
        ("STORE_SLICE", Hook(Observer.store_item, 4)),
        ("BINARY_SLICE", Hook(Observer.load_slice, 3)),
        ("CONTAINS_OP", Hook(Observer.contains, 2)),
        ("UNARY_NOT TO_BOOL JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP", Hook(Observer.truth, 1)),
        ("GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND", Hook(Observer.iterate, 1)),
        ("DICT_UPDATE DICT_MERGE", Hook(Observer.take_contents, 1)),
        ("SETUP_WITH BEFORE_WITH LOAD_SPECIAL", Hook(Observer.special, 1, "__enter__")),
        ("MATCH_KEYS COPY_DICT_WITHOUT_KEYS", Hook(Observer.take_contents, 2)),
        ("UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT SET_UPDATE SET_ADD", Hook(Observer.read_whole, 1)),
        (
            "FORMAT_SIMPLE CONVERT_VALUE CHECK_EXC_MATCH CHECK_EG_MATCH JUMP_IF_NOT_EXC_MATCH",
            Hook(Observer.read_whole, 1),
        ),
        ("FORMAT_WITH_SPEC", Hook(Observer.read_whole, 2)),
        ("IS_OP", Hook(Observer.identify, 2)),
    )
    for name in names.split()
}
_BY_NAME: dict[str, tuple[Callable[..., Swap], int]] = {
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"), (Observer.load_attribute, 1)),
    "STORE_ATTR": (Observer.store_attribute, 2),
    "DELETE_ATTR": (Observer.store_attribute, 1),
    "LOAD_SUPER_ATTR": (Observer.load_inherited, 3),
    "LOAD_GLOBAL": (Observer.load_global, 0),
    "STORE_GLOBAL": (Observer.store_global, 1),
    "DELETE_GLOBAL": (Observer.store_global, 0),
    "LOAD_NAME": (Observer.load_name, 0),
    "LOAD_FROM_DICT_OR_GLOBALS": (Observer.load_name, 1),
    "STORE_NAME": (Observer.store_name, 1),
    "DELETE_NAME": (Observer.store_name, 0),
    "IMPORT_NAME": (Observer.import_module, 2),
}
# How many of the argument's bits are flags.
_FLAG_BITS = {"LOAD_GLOBAL": int(_VERSION >= (3, 11)), "LOAD_ATTR": int(_VERSION >= (3, 12)), "LOAD_SUPER_ATTR": 2}
_COMPARISON_FLAGS = 5 if _VERSION >= (3, 13) else 4 if _VERSION >= (3, 12) else 0
_UNARY_PLUS, _IMPORT_STAR = 5, 2  # Of CALL_INTRINSIC_1.


def _hook_for(code: CodeType, name: str, arg: int, keywords: tuple[str, ...]) -> Hook | None:
    if name in _SIMPLE:
        return _SIMPLE[name]
    if name in _BY_NAME:
        return Hook(*_BY_NAME[name], code.co_names[arg >> _FLAG_BITS.get(name, 0)])
    if name.endswith("DEREF"):
        index = arg + (code.co_nlocals if _VERSION < (3, 11) else 0)
        if index < len(_slot_names(code)) - len(code.co_freevars):
            return None  # The frame's own.
        return Hook(Observer.load_cell if "LOAD" in name else Observer.store_cell, int("STORE" in name), index)
    if name == "CALL_FUNCTION_EX":
        return Hook(Observer.call_unpacked, 2 + (_VERSION >= (3, 13)) + (_VERSION >= (3, 14) or arg & 1))
    if name in ("CALL", "CALL_METHOD", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
        has_names = name.endswith("KW")
        return Hook(Observer.call, arg + has_names + (1 if "FUNCTION" in name else 2), None if has_names else keywords)
    if name == "BINARY_OP":
        name = dis._nb_ops[arg][0].replace("NB_INPLACE", "INPLACE").replace("NB", "BINARY", 1)  # type: ignore[attr-defined]
        return _hook_for(code, name, 0, ())
    if name.startswith(("BINARY_", "INPLACE_")):
        way, _, operator = name.partition("_")
        return Hook(Observer.operator, 2, f"__{'i' * (way == 'INPLACE')}{_OPERATORS.get(operator, operator.lower())}__")
    if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")):
        return Hook(Observer.truth, 1)
    if name == "COMPARE_OP":
        return Hook(Observer.compare, 2, dis.cmp_op[arg >> _COMPARISON_FLAGS] in ("==", "!="))
    if name == "FORMAT_VALUE":
        return Hook(Observer.read_whole, 2 if arg & 4 else 1)
    if name == "MATCH_CLASS":
        return Hook(Observer.match_class, 3, arg)
    if name == "MAP_ADD" or (name == "CALL_INTRINSIC_1" and arg != _IMPORT_STAR):
        return Hook(Observer.read_whole, 1) if name != "MAP_ADD" and arg == _UNARY_PLUS else None
    if name == "RETURN_VALUE" and code.co_name == "__iter__":
        return Hook(Observer.take_contents, 1)  # C will advance it.
    return None if _is_harmless(name) else Hook(Observer.unknown, 0, name)


@functools.cache
def _is_harmless(name: str) -> bool:
    return _HARMLESS.fullmatch(name) is not None


_hooks_by_code: weakref.WeakKeyDictionary[CodeType, dict[int, Hook]] = weakref.WeakKeyDictionary()


def hooks_of(code: CodeType) -> dict[int, Hook]:
    """The hooks of those instructions that have one, by offset."""
    if (hooks := _hooks_by_code.get(code)) is not None:
        return hooks
    instructions = instructions_of(code)
    depths = stack_depths(code, instructions) if IS_MONITORED else {}
    hooks, keywords = {}, ()
    for offset, name, arg in instructions:
        if hook := _hook_for(code, name, arg, keywords):
            hooks[offset] = Hook(*hook[:3], depths.get(offset, 0))
        keywords = code.co_consts[arg] if name == "KW_NAMES" else () if name == "CALL" else keywords
    _hooks_by_code[code] = hooks
    return hooks
