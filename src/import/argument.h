#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace boxwright::import {

/// One argument of an ATen op: None, a tensor, a number, a list, a string or a dtype.
struct Argument {
  using List = std::vector<Argument>;

  bool is_none() const { return std::holds_alternative<std::monostate>(value); }
  bool is_tensor() const { return std::holds_alternative<Value>(value); }
  bool is_list() const { return std::holds_alternative<List>(value); }
  bool is_text() const { return std::holds_alternative<std::string>(value); }

  // Asking for the wrong kind means that the op was called in a form that its rule does not know.
  Value tensor() const;
  const Expr& number() const;
  const std::string& text() const;
  DType dtype() const;
  /// A lone item counts as a list of one, and None as an empty list.
  List list() const;
  Values tensors() const;
  Shape numbers() const;

  std::variant<std::monostate, Value, Expr, List, std::string, DType> value;
};

struct NamedArgument {
  std::string name;
  Argument argument;
};

/// All of an op's arguments, in its schema's order and by its schema's names, with defaults filled in.
using Arguments = std::vector<NamedArgument>;

}  // namespace boxwright::import
