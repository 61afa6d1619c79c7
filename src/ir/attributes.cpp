#include "ir/attributes.h"

#include "ir/error.h"

namespace boxwright {
namespace {

template <class T>
T constant(const std::optional<T>& value, std::string_view name) {
  ensure(value.has_value(), "attribute '", name, "' must be a constant");
  return *value;
}

}  // namespace

template <class T>
const T& Attributes::get(std::string_view name) const {
  const auto found = items_.find(name);
  ensure(found != items_.end(), "attribute '", name, "' is missing");
  ensure(std::holds_alternative<T>(found->second.value), "attribute '", name, "' is of the wrong kind");
  return std::get<T>(found->second.value);
}

Attributes Attributes::with(const std::string& name, Attribute value) const {
  Attributes result = *this;
  result.items_.insert_or_assign(name, std::move(value));
  return result;
}

const Expr& Attributes::expr(std::string_view name) const { return get<Expr>(name); }
const Shape& Attributes::exprs(std::string_view name) const { return get<Shape>(name); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name); }
int64_t Attributes::integer(std::string_view name) const { return constant(expr(name).as_int(), name); }
double Attributes::real(std::string_view name) const { return constant(expr(name).as_real(), name); }
DType Attributes::dtype() const { return constant(dtype_named(text("dtype")), "dtype"); }

Ints Attributes::integers(std::string_view name) const {
  Ints values;
  for (const Expr& e : exprs(name)) values.push_back(constant(e.as_int(), name));
  return values;
}

std::vector<double> Attributes::reals(std::string_view name) const {
  std::vector<double> values;
  for (const Expr& e : exprs(name)) values.push_back(constant(e.as_real(), name));
  return values;
}

std::vector<Expr> Attributes::all_exprs() const {
  std::vector<Expr> all;
  for (const auto& item : items_) {
    if (const auto* one = std::get_if<Expr>(&item.second.value)) all.push_back(*one);
    if (const auto* many = std::get_if<Shape>(&item.second.value)) all.insert(all.end(), many->begin(), many->end());
  }
  return all;
}

}  // namespace boxwright
