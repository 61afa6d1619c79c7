#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include "ir/region.h"
#include "ir/type.h"

namespace boxwright {

/// An attribute as the text form has it. Numbers are constant expressions, so that printing, comparing and finding
/// symbols need no knowledge of any op.
using AttributeValue = std::variant<Expr, Shape, std::string, Region>;
using AttributesByName = std::map<std::string, AttributeValue, std::less<>>;

struct NamedAttribute {
  std::string_view name;
  std::optional<AttributeValue> value;  // None for an empty optional, and for a flag that is off.
  bool is_saved = true;                 // Whether a file may hold it.

  auto operator<=>(const NamedAttribute&) const = default;
};

/// A struct whose fields are attributes: an op's own, or a group that the structs of several ops contain.
template <class T>
concept AttributeStruct = requires {
  T::kAttributeNames;
};

struct AttributeSchema;

/// A node's constant settings: an immutable instance of the struct that its op declares in ir/ops.
class Attributes {
 public:
  /// Stands for the defaults, if none of the op's attributes is required.
  Attributes() = default;
  template <AttributeStruct Fields>
  Attributes(Fields fields) : Attributes(schema_of(typeid(Fields)), std::make_shared<Fields>(std::move(fields))) {}
  Attributes(const AttributeSchema& schema, std::shared_ptr<const void> fields);

  /// The struct, or the group within it, of this type. Null if there is none.
  template <class Fields>
  const Fields* find() const {
    return static_cast<const Fields*>(find(typeid(Fields)));
  }

  template <class Fields>
  const Fields& as() const {
    return *static_cast<const Fields*>(get(typeid(Fields)));
  }

  /// A copy with one field changed: `attributes.with(&ops::Nms::limit, 100)`.
  template <class Fields, class Field>
  Attributes with(Field Fields::*field, std::type_identity_t<Field> value) const {
    return edited(typeid(Fields), [&](void* fields) { static_cast<Fields*>(fields)->*field = std::move(value); });
  }

  /// Every field, in the order of the declaration, with groups spread out.
  const std::vector<NamedAttribute>& named() const;
  /// Of a region, these are its outer expressions.
  std::vector<Expr> all_exprs() const;
  std::vector<Region> regions() const;
  /// Null for the defaults.
  const AttributeSchema* schema() const;

  bool operator==(const Attributes& other) const { return named() == other.named(); }
  auto operator<=>(const Attributes& other) const { return named() <=> other.named(); }

 private:
  struct State;

  static const AttributeSchema& schema_of(const std::type_info& type);
  const void* find(const std::type_info& type) const;
  const void* get(const std::type_info& type) const;
  Attributes edited(const std::type_info& type, const std::function<void(void*)>& edit) const;

  std::shared_ptr<const State> state_;
};

}  // namespace boxwright
