#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/type.h"

namespace boxwright {

/// One setting of a node: an expression, a list of them, or text. Numbers are constant expressions, so printing,
/// comparing and finding symbols need no knowledge of any op.
struct Attribute {
  template <std::convertible_to<Expr> Scalar>
  Attribute(const Scalar& scalar) : value(Expr(scalar)) {}
  Attribute(Shape list) : value(std::move(list)) {}
  Attribute(const Ints& list) : value(Shape(list.begin(), list.end())) {}
  Attribute(std::string text) : value(std::move(text)) {}
  Attribute(DType dtype) : value(std::string(name_of(dtype))) {}

  auto operator<=>(const Attribute&) const = default;

  std::variant<Expr, Shape, std::string> value;
};

/// A node's settings by name. Reading one that is missing or of another kind is an error.
class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> items) : items_(items) {}

  bool has(std::string_view name) const { return items_.contains(name); }
  Attributes with(const std::string& name, Attribute value) const;

  const Expr& expr(std::string_view name) const;
  const Shape& exprs(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  Ints integers(std::string_view name) const;
  double real(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  DType dtype() const;

  const Map& items() const { return items_; }
  std::vector<Expr> all_exprs() const;

  auto operator<=>(const Attributes&) const = default;

 private:
  template <class T>
  const T& get(std::string_view name) const;

  Map items_;
};

}  // namespace boxwright
