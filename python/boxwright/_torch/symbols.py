"""Boxwright's size expressions, in the form that `torch.SymInt`, `SymFloat` and `SymBool` wrap.

PyTorch's own shape environment is not used: it specialises on sizes 0 and 1, and simplifies float arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.fx.experimental.sym_node  # Gives the three classes their operators.

from boxwright import _native
from boxwright._native import apply
from boxwright._values.size_text import placeholder_for

SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
PLAIN_KINDS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _operation(name: str, *, swapped: bool = False) -> Callable[..., Symbol]:
    def method(*operands: Symbol) -> Symbol:
        values = [operand.value for operand in operands]
        result = apply(name, *(values[::-1] if swapped else values))
        return Symbol(operands[0].importer, result, any(operand.is_python_number for operand in operands))

    return method


def _division(name: str) -> Callable[[Symbol, Symbol], Symbol]:
    divide = _operation(name)

    def method(dividend: Symbol, divisor: Symbol) -> Symbol:
        # The model's code may be there to catch this.
        if divisor.is_python_number and not divisor.ne(divisor.wrap(0)).expect_true():
            raise ZeroDivisionError("division by zero")
        return divide(dividend, divisor)

    return method


def _to_integer(rounding: str) -> Callable[[Symbol], Symbol]:
    return lambda self: self.wrap(apply("to_integer", apply(rounding, self.value))) if self.is_float() else self


class Symbol:
    """The methods are those that PyTorch calls on a SymNode."""

    def __init__(self, importer: _native.Importer, value: _native.Scalar, is_python_number: bool = False) -> None:
        self.importer = importer
        self.value = value
        self.is_python_number = is_python_number  # It comes from int() or float(), so its text is its value's.

    def wrap(self, value: _native.Scalar) -> Symbol:
        return Symbol(self.importer, value, self.is_python_number)

    wrap_int = wrap_float = wrap_bool = wrap

    def clone(self) -> Symbol:
        return self

    def is_constant(self) -> bool:
        return not isinstance(self.value, _native.Expr)

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def is_float(self) -> bool:
        return self.value.is_float if isinstance(self.value, _native.Expr) else isinstance(self.value, float)

    def is_bool(self) -> bool:
        return self.value.is_bool if isinstance(self.value, _native.Expr) else isinstance(self.value, bool)

    def is_int(self) -> bool:
        return not self.is_float() and not self.is_bool()

    def is_nested_int(self) -> bool:
        return False

    def maybe_as_int(self) -> object:
        return self.value if self.is_constant() and self.is_int() else None

    def has_hint(self) -> bool:
        return self.importer.has_hint(self.value)

    @property
    def hint(self) -> object:
        return self.importer.evaluate(self.value) if self.has_hint() else None

    @property
    def constant(self) -> object:
        return self.value if self.is_constant() else None

    def guard_int(self, *_place: object) -> Any:
        return self.importer.specialise(self.value)

    int_ = guard_float = guard_int

    def guard_bool(self, *_place: object) -> bool:
        return self.importer.decide(apply("not", apply("not", self.value)))

    bool_ = guard_size_oblivious = guard_bool

    def expect_true(self, *_place: object) -> bool:
        return self.importer.presume(self.value)

    def statically_known_true(self, *_place: object) -> bool:
        return self.importer.known(self.value)

    # PyTorch calls these where the named answer is a safe guess for a size that depends on data.
    def guard_or_false(self, *_place: object) -> bool:
        return self.guard_bool() if self.has_hint() else self.statically_known_true()

    def guard_or_true(self, *_place: object) -> bool:
        return not self.sym_not().guard_or_false()

    add = _operation("add")
    sub = _operation("sub")
    mul = _operation("mul")
    mod = _division("mod")
    floordiv = int_floordiv = _division("floor_div")
    truediv = int_truediv = float_truediv = _division("real_div")
    float_pow = _operation("real_pow")
    sym_sqrt = _operation("sqrt")
    sym_min = _operation("min")
    sym_max = _operation("max")
    sym_float = _operation("to_real")
    sym_int = trunc = _operation("to_integer")
    floor = _to_integer("floor")
    ceil = _to_integer("ceil")
    eq = _operation("equal")
    lt = _operation("less")
    le = _operation("less_equal")
    gt = _operation("less", swapped=True)
    ge = _operation("less_equal", swapped=True)
    sym_not = _operation("not")
    sym_and = _operation("both")
    sym_or = _operation("either")
    sym_ite = _operation("select")

    def ne(self, other: Symbol) -> Symbol:
        return self.eq(other).sym_not()

    def pos(self) -> Symbol:
        return self

    def neg(self) -> Symbol:
        return self.mul(self.wrap(-1))

    def abs(self) -> Symbol:
        return self.sym_max(self.neg())

    def round(self, digits: int | None = None) -> Symbol:
        return _to_integer("round")(self) if digits is None else self.wrap(round(self.guard_float(), digits))

    def pow_by_natural(self, exponent: Symbol) -> Symbol:
        if not exponent.is_constant() or exponent.guard_int() > 8:
            return self.wrap(self.guard_int() ** exponent.guard_int())
        result = self.wrap(1)
        for _ in range(exponent.guard_int()):
            result = result.mul(self)
        return result

    def lshift(self, bits: Symbol) -> Symbol:
        return self.mul(self.wrap(1 << bits.guard_int()))

    def rshift(self, bits: Symbol) -> Symbol:
        return self.floordiv(self.wrap(1 << bits.guard_int()))

    def sym_sum(self, terms: list[Symbol]) -> Symbol:
        total = self.wrap(0)
        for term in terms:
            total = total.add(term)
        return total

    def _graph_repr(self) -> Any:
        return repr(self.guard_int()) if self.is_python_number else placeholder_for(self.hint)

    str = _graph_repr


def to_python(importer: _native.Importer, value: _native.Scalar) -> Any:
    if not isinstance(value, _native.Expr):
        return value
    kind: Any = torch.SymFloat if value.is_float else torch.SymBool if value.is_bool else torch.SymInt
    return kind(Symbol(importer, value))


def to_native(value: Any) -> _native.Scalar:
    node = getattr(value, "node", None)
    scalar: _native.Scalar = node.value if isinstance(node, Symbol) else value
    return scalar


def as_python_number(value: Any) -> Any:
    node = getattr(value, "node", None)
    return type(value)(Symbol(node.importer, node.value, True)) if isinstance(node, Symbol) else value


def is_python_number(value: Any) -> bool:
    return isinstance(value.node, Symbol) and value.node.is_python_number


def presumed(condition: Any) -> bool:
    """`bool(condition)` for one that nearly always holds, which spares running the graph so far to ask."""
    node = getattr(condition, "node", None)
    return node.expect_true() if isinstance(node, Symbol) else bool(condition)


def selected(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between numbers that is no branch. `torch.sym_ite` refuses a plain number beside a symbolic one."""
    node = getattr(condition, "node", None)
    if not isinstance(node, Symbol):
        return if_true if condition else if_false
    return to_python(node.importer, apply("select", node.value, to_native(if_true), to_native(if_false)))


def value_of(number: Any) -> Any:
    """A symbolic number's value in this call, which ties the program to it. Anything else is given back."""
    return PLAIN_KINDS[type(number)](number) if type(number) in PLAIN_KINDS else number


def as_integer(flag: torch.SymBool) -> torch.SymInt:
    node: Any = flag.node
    return torch.SymInt(node.sym_ite(node.wrap(1), node.wrap(0)))


def integer_power(base: torch.SymFloat, exponent: int) -> Any:
    """`**` refuses a negative base, which is only a trouble for a fractional exponent."""
    return base.__float_pow__(float(exponent))


def require(condition: torch.SymBool) -> None:
    """For a condition on PyTorch's own symbolic sizes, which it then checks in each call."""
    torch._check(condition)
