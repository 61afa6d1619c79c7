// Size expressions cross as objects, but constants as Python's own bool, int and float.
#pragma once

#include "bindings.h"
#include "ir/error.h"
#include "ir/expr.h"

namespace boxwright::python {

inline Expr to_expr(nb::handle object) {
  if (nb::isinstance<Expr>(object)) return nb::cast<Expr>(object);
  if (nb::isinstance<nb::bool_>(object)) return Expr::boolean(nb::cast<bool>(object));
  if (nb::isinstance<nb::float_>(object)) return Expr::real(nb::cast<double>(object));
  int64_t value = 0;
  if (!nb::try_cast(object, value)) unsupported("an argument of ", nb::repr(object).c_str(), " is not supported");
  return value;
}

inline nb::object from_expr(const Expr& e) {
  if (!e.is_constant()) return nb::cast(e, nb::rv_policy::copy);
  if (e->type == ExprType::boolean) return nb::bool_(e.is_true());
  return e->type == ExprType::real ? nb::cast(e->number.f) : nb::cast(e->number.i);
}

}  // namespace boxwright::python
