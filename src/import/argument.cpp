#include "import/argument.h"

#include "ir/error.h"

namespace boxwright::import {
namespace {

template <class T>
const T& get(const Argument& argument, const char* kind) {
  const T* found = std::get_if<T>(&argument.value);
  if (!found) unsupported("this form of the op is not supported: expected ", kind, " as an argument");
  return *found;
}

}  // namespace

Value Argument::tensor() const { return get<Value>(*this, "a tensor"); }
const Expr& Argument::number() const { return get<Expr>(*this, "a number"); }
const std::string& Argument::text() const { return get<std::string>(*this, "a string"); }
DType Argument::dtype() const { return get<DType>(*this, "a dtype"); }

Argument::List Argument::list() const { return is_list() ? std::get<List>(value) : is_none() ? List{} : List{*this}; }

Values Argument::tensors() const {
  Values values;
  for (const Argument& item : list()) values.push_back(item.tensor());
  return values;
}

Shape Argument::numbers() const {
  Shape values;
  for (const Argument& item : list()) values.push_back(item.number());
  return values;
}

}  // namespace boxwright::import
