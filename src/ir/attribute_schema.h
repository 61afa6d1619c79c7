// What follows from a struct of attributes: how each field is written in the text form and read back, by its C++ type.
// A new kind of attribute is a case in `written` and one in `read_into`.
#pragma once

#include <algorithm>
#include <array>
#include <tuple>

#include "ir/attributes.h"
#include "ir/error.h"

namespace boxwright {

struct AttributeSchema {
  const std::type_info& type;
  std::shared_ptr<void> (*copy)(const void* fields);
  /// The struct itself, or the group within it, that has the type.
  const void* (*find)(const void* fields, const std::type_info& type);
  std::vector<NamedAttribute> (*write)(const void* fields);
  /// Removes from `given` what it reads.
  std::shared_ptr<void> (*read)(AttributesByName& given);
};

struct FieldName {
  std::string_view name;
  bool is_saved;
};

/// From the text of the arguments of BOXWRIGHT_ATTRIBUTES.
std::vector<FieldName> field_names(std::string_view list);

namespace reflection {

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
concept List = std::ranges::range<T> && !std::same_as<T, std::string>;

/// An enum that is written by name has a function `names_of`, which lists the names in order.
template <class T>
concept NamedEnum = requires(T value) {
  names_of(value);
};

template <class T>
AttributeValue written(const T& field) {
  if constexpr (List<T>) {
    Shape items;
    for (const auto& item : field) items.push_back(std::get<Expr>(written(item)));
    return items;
  } else if constexpr (std::same_as<T, DType>) {
    return std::string(name_of(field));
  } else if constexpr (NamedEnum<T>) {
    return std::string(names_of(field)[static_cast<size_t>(field)]);
  } else if constexpr (std::same_as<T, double>) {
    return Expr::real(field);
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, Region>) {
    return field;
  } else {
    return Expr(field);
  }
}

template <class T>
const T& of_kind(const AttributeValue& value, const char* kind) {
  ensure(std::holds_alternative<T>(value), "must be ", kind);
  return std::get<T>(value);
}

template <class T>
T known(const std::optional<T>& value, const char* kind) {
  ensure(value.has_value(), "must be ", kind);
  return *value;
}

template <class T>
void read_into(T& field, const AttributeValue& value) {
  if constexpr (kIsOptional<T>) {
    read_into(field.emplace(), value);
  } else if constexpr (List<T>) {
    const auto& items = of_kind<Shape>(value, "a list");
    if constexpr (requires { field.resize(0); }) field.resize(items.size());
    ensure(items.size() == field.size(), "must have ", field.size(), " entries");
    for (size_t i = 0; i < items.size(); ++i) read_into(field[i], items[i]);
  } else if constexpr (std::same_as<T, DType>) {
    field = known(dtype_named(of_kind<std::string>(value, "text")), "a dtype");
  } else if constexpr (NamedEnum<T>) {
    const auto names = names_of(field);
    const auto found = std::ranges::find(names, of_kind<std::string>(value, "text"));
    ensure(found != names.end(), "must be one of ", std::vector(names.begin(), names.end()));
    field = static_cast<T>(found - names.begin());
  } else if constexpr (std::same_as<T, std::string>) {
    field = of_kind<std::string>(value, "text");
  } else if constexpr (std::same_as<T, Region>) {
    field = of_kind<Region>(value, "a region");
  } else if constexpr (std::same_as<T, Expr>) {
    field = of_kind<Expr>(value, "a number");
  } else if constexpr (std::same_as<T, double>) {
    field = known(of_kind<Expr>(value, "a number").as_real(), "a constant");
  } else {
    field = static_cast<T>(known(of_kind<Expr>(value, "a number").as_int(), "a constant integer"));
  }
}

/// Whether the struct has a field beyond those that it lists, which would be lost in the text form.
template <class Fields, class... Listed>
constexpr bool has_unlisted_field(std::tuple<Listed&...>* /*listed*/) {
  return requires(Listed... listed) { Fields{listed..., {}}; };
}

/// visit(name, field) for each field, of which some may be groups.
template <class Fields, class Visit>
void for_each_field(Fields& fields, const Visit& visit) {
  if constexpr (AttributeStruct<Fields>) {
    static_assert(!has_unlisted_field<Fields>(static_cast<decltype(fields.attributes())*>(nullptr)),
                  "BOXWRIGHT_ATTRIBUTES must list every field");
    static const std::vector<FieldName> kNames = field_names(Fields::kAttributeNames);
    auto name = kNames.begin();
    std::apply([&](auto&... field) { (visit(*name++, field), ...); }, fields.attributes());
  } else {
    static_assert(std::is_empty_v<Fields>, "a struct with fields must list them in BOXWRIGHT_ATTRIBUTES");
  }
}

template <class Fields>
void write_fields(Fields& fields, bool is_saved, std::vector<NamedAttribute>& named) {
  for_each_field(fields, [&]<class T>(FieldName name, T& field) {
    if constexpr (AttributeStruct<T>) {
      write_fields(field, is_saved && name.is_saved, named);
    } else {
      auto& value = named.emplace_back(NamedAttribute{name.name, std::nullopt, is_saved && name.is_saved}).value;
      if constexpr (kIsOptional<T>) {
        if (field) value = written(*field);
      } else if constexpr (std::same_as<T, bool>) {
        if (field) value = written(field);
      } else {
        value = written(field);
      }
    }
  });
}

template <class T>
void read_field(std::string_view name, T& field, AttributesByName& given) {
  const auto found = given.find(name);
  try {
    ensure(found != given.end() || kIsOptional<T> || std::same_as<T, bool>, "is missing");
    if (found != given.end()) read_into(field, given.extract(found).mapped());
  } catch (const Error& error) {
    fail(error.kind, "attribute '", name, "' ", error.what());
  }
}

template <class Fields>
void read_fields(Fields& fields, AttributesByName& given) {
  for_each_field(fields, [&]<class T>(FieldName name, T& field) {
    if constexpr (AttributeStruct<T>) {
      read_fields(field, given);
    } else {
      read_field(name.name, field, given);
    }
  });
}

template <class Fields>
const void* find_group(Fields& fields, const std::type_info& type) {
  const void* found = type == typeid(Fields) ? &fields : nullptr;
  for_each_field(fields, [&]<class T>(FieldName, T& field) {
    if constexpr (AttributeStruct<T>) found = found ? found : find_group(field, type);
  });
  return found;
}

/// A struct has one list of its fields, which serves reading and writing.
template <class Fields>
Fields& fields_at(const void* fields) {
  return *const_cast<Fields*>(static_cast<const Fields*>(fields));
}

}  // namespace reflection

template <class Fields>
constexpr AttributeSchema kSchema{
    .type = typeid(Fields),
    .copy = [](const void* fields) -> std::shared_ptr<void> {
      return std::make_shared<Fields>(reflection::fields_at<Fields>(fields));
    },
    .find =
        [](const void* fields, const std::type_info& type) {
          return reflection::find_group(reflection::fields_at<Fields>(fields), type);
        },
    .write =
        [](const void* fields) {
          std::vector<NamedAttribute> named;
          reflection::write_fields(reflection::fields_at<Fields>(fields), true, named);
          return named;
        },
    .read = [](AttributesByName& given) -> std::shared_ptr<void> {
      const auto fields = std::make_shared<Fields>();
      reflection::read_fields(*fields, given);
      return fields;
    },
};

}  // namespace boxwright
