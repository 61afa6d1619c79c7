#include "ir/op_table.h"

#include <algorithm>
#include <typeindex>
#include <unordered_map>

#include "ir/attribute_schema.h"
#include "ir/ops.h"

namespace boxwright {
namespace {

/// An op's declaration, without its type. A rule that the op does not have is null.
struct OpRow {
  std::string_view name;
  std::string_view operands;
  unsigned traits;
  const AttributeSchema& schema;
  ops::Types (*infer)(const Node&);
  void (*require)(const Node&, ops::Preconditions&);
  Shape (*defined_symbols)(const Node&);
  std::optional<Value> (*formula)(Builder&, const Node&, const Values&);

  int64_t named_operands() const { return operands.empty() ? 0 : std::ranges::count(operands, ',') + 1; }
  bool takes(int64_t count) const {
    return count >= named_operands() - std::ranges::count(operands, '?') &&
           (count <= named_operands() || operands.ends_with("..."));
  }
};

template <class Fields>
constexpr OpRow make_row(std::string_view name, std::string_view operands, unsigned traits) {
  OpRow row{name, operands, traits, kSchema<Fields>};
  row.infer = [](const Node& node) {
    const auto& fields = node.as<Fields>();
    if constexpr (requires { fields.infer(node); }) {
      return fields.infer(node);
    } else {
      return fields.infer(node.operands);
    }
  };
  if constexpr (requires { &Fields::require; }) {
    row.require = [](const Node& node, ops::Preconditions& p) { node.as<Fields>().require(node, p); };
  }
  if constexpr (requires { &Fields::defined_symbols; }) {
    row.defined_symbols = [](const Node& node) { return node.as<Fields>().defined_symbols(); };
  }
  if constexpr (requires { &Fields::formula; }) {
    row.formula = [](Builder& b, const Node& node, const Values& given) -> std::optional<Value> {
      return node.as<Fields>().formula(b, given);
    };
  }
  return row;
}

template <Op kOp, class Declared = ops::Declaration<kOp>>
constexpr OpRow row_for(std::string_view name) {
  if (name.ends_with('_')) name.remove_suffix(1);
  return make_row<typename Declared::Fields>(name, Declared::kOperands, Declared::kTraits);
}

#define BOXWRIGHT_ROW(name) row_for<Op::name>(#name),
constexpr std::array kOpRows{BOXWRIGHT_FOR_EACH_OP(BOXWRIGHT_ROW)};
#undef BOXWRIGHT_ROW

const OpRow& row_of(Op op) { return kOpRows[static_cast<size_t>(op)]; }

/// Puts the op's name before an error of `action`.
template <class Action>
auto for_op(const OpRow& row, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind, row.name, ": ", error.what());
  }
}

}  // namespace

const AttributeSchema& Attributes::schema_of(const std::type_info& type) {
  static const auto kSchemas = [] {
    std::unordered_map<std::type_index, const AttributeSchema*> schemas;
    for (const OpRow& row : kOpRows) schemas.emplace(row.schema.type, &row.schema);
    return schemas;
  }();
  const auto found = kSchemas.find(type);
  ensure(found != kSchemas.end(), "no op has attributes of the type ", type.name());
  return *found->second;
}

std::vector<Op> all_ops() {
  std::vector<Op> all(kOpRows.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Op>(i);
  return all;
}

bool has_trait(Op op, Trait trait) { return (row_of(op).traits & trait) != 0; }

std::string_view name_of(Op op) { return row_of(op).name; }

std::optional<Op> op_named(std::string_view name) {
  const auto* found = std::ranges::find(kOpRows, name, &OpRow::name);
  return found == kOpRows.end() ? std::nullopt : std::optional(static_cast<Op>(found - kOpRows.begin()));
}

Attributes read_attributes(Op op, AttributesByName given) {
  const OpRow& row = row_of(op);
  const std::shared_ptr<void> fields = for_op(row, [&] { return row.schema.read(given); });
  if (!given.empty()) fail(ErrorKind::internal, row.name, " has no attribute '", given.begin()->first, "'");
  return {row.schema, fields};
}

std::vector<Type> infer_types(const Node& node) {
  const OpRow& row = row_of(node.op);
  return for_op(row, [&] {
    const int64_t count = std::ssize(node.operands);
    ensure(row.takes(count), "cannot take ", count, " operands, as it takes (", row.operands, ")");
    ensure(node.attributes.schema() && node.attributes.schema()->type == row.schema.type,
           "has the attributes of another op");
    return row.infer(node);
  });
}

void state_preconditions(const Node& node, ops::Preconditions& preconditions) {
  if (const auto require = row_of(node.op).require) require(node, preconditions);
}

std::optional<Value> build_formula(Builder& b, const Node& node, const Values& operands) {
  const auto formula = row_of(node.op).formula;
  return formula ? formula(b, node, operands) : std::nullopt;
}

std::vector<Expr> Node::defined_symbols() const {
  const auto rule = row_of(op).defined_symbols;
  return rule ? rule(*this) : Shape{};
}

}  // namespace boxwright
