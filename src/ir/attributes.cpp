#include "ir/attributes.h"

#include "ir/attribute_schema.h"
#include "ir/error.h"

namespace boxwright {
namespace {

std::vector<std::string_view> comma_separated(std::string_view list) {
  std::vector<std::string_view> items;
  while (!list.empty()) {
    items.push_back(list.substr(0, list.find(", ")));
    list.remove_prefix(std::min(items.back().size() + 2, list.size()));
  }
  return items;
}

}  // namespace

struct Attributes::State {
  const AttributeSchema* schema;
  std::shared_ptr<const void> fields;
  std::vector<NamedAttribute> named;
};

Attributes::Attributes(const AttributeSchema& schema, std::shared_ptr<const void> fields) {
  std::vector<NamedAttribute> named = schema.write(fields.get());
  state_ = std::make_shared<State>(State{&schema, std::move(fields), std::move(named)});
}

const AttributeSchema* Attributes::schema() const { return state_ ? state_->schema : nullptr; }

const void* Attributes::find(const std::type_info& type) const {
  return state_ ? state_->schema->find(state_->fields.get(), type) : nullptr;
}

const void* Attributes::get(const std::type_info& type) const {
  const void* fields = find(type);
  ensure(fields != nullptr, "the node has no attributes of the type ", type.name());
  return fields;
}

Attributes Attributes::edited(const std::type_info& type, const std::function<void(void*)>& edit) const {
  get(type);
  const std::shared_ptr<void> copy = state_->schema->copy(state_->fields.get());
  edit(const_cast<void*>(state_->schema->find(copy.get(), type)));
  return {*state_->schema, copy};
}

const std::vector<NamedAttribute>& Attributes::named() const {
  static const std::vector<NamedAttribute> kNone;
  return state_ ? state_->named : kNone;
}

std::vector<Expr> Attributes::all_exprs() const {
  std::vector<Expr> all;
  for (const NamedAttribute& attribute : named()) {
    if (!attribute.value) continue;
    if (const auto* one = std::get_if<Expr>(&*attribute.value)) all.push_back(*one);
    if (const auto* many = std::get_if<Shape>(&*attribute.value)) all.insert(all.end(), many->begin(), many->end());
    if (const auto* region = std::get_if<Region>(&*attribute.value)) all = joined(all, region->outer_exprs());
  }
  return all;
}

std::vector<Region> Attributes::regions() const {
  std::vector<Region> all;
  for (const NamedAttribute& attribute : named()) {
    if (const auto* region = attribute.value ? std::get_if<Region>(&*attribute.value) : nullptr) all.push_back(*region);
  }
  return all;
}

std::vector<FieldName> field_names(std::string_view list) {
  constexpr std::string_view kMark = "unsaved(";
  std::vector<FieldName> names;
  for (const std::string_view item : comma_separated(list)) {
    const bool is_marked = item.starts_with(kMark);
    names.push_back({is_marked ? item.substr(kMark.size(), item.size() - kMark.size() - 1) : item, !is_marked});
  }
  return names;
}

}  // namespace boxwright
