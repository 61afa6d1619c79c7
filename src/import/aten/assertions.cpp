// The checks that Dynamo and torch.export leave in their graphs. Each becomes a requirement of the program.
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Values assert_true(Call& c, const Expr& condition) {
  c.require(convert(condition, ExprType::boolean), c.has("assert_msg") ? c["assert_msg"].text() : "assertion failed");
  return {};
}

Values constrain_range(Call& c) {
  const Expr& value = c.at(0).number();
  if (c.has("min") || c.name().ends_with("for_size")) {
    const Expr least = c.has("min") ? c["min"].number() : 0;
    c.require(less_equal(least, value), "expected at least {}, got {}", {least, value});
  }
  if (c.has("max"))
    c.require(less_equal(value, c["max"].number()), "expected at most {}, got {}", {c["max"].number(), value});
  return {};
}

Values assert_metadata(Call& c) {
  const Value x = c.self();
  if (c.has("stride")) unsupported(c.name(), ": strides are not known");
  if (c.dtype_or(x.dtype()) != x.dtype()) bad_input(c.name(), ": expected ", c["dtype"].dtype(), ", got ", x.dtype());
  if (c.has("size")) c.with_shape(x, c["size"].numbers(), "the tensor");
  return {};
}

}  // namespace

void add_assertion_rules(Rules& rules) {
  rules.add({"_assert_async"}, [](Call& c) { return assert_true(c, c.item(c.b.cast(c.self(), DType::boolean))); });
  rules.add({"_assert_scalar"}, [](Call& c) { return assert_true(c, c.at(0).number()); });
  rules.add({"sym_constrain_range", "sym_constrain_range_for_size"}, constrain_range);
  rules.add({"_assert_tensor_metadata"}, assert_metadata);
}

}  // namespace boxwright::import
