// JSON, written directly: a float32 needs its own shortest digits, and a file's name need not be UTF-8.
#pragma once

#include <string>
#include <string_view>

#include "boxwright/boxwright.hpp"

namespace boxwright::records {

/// A byte that is not UTF-8 becomes \udcXX, which Python's file functions turn back into that byte.
std::string json_string(std::string_view text);

/// NaN and infinity are null.
std::string json_number(float value);

/// Nested lists of the elements from `first` on, over the axes from `axis` on.
std::string json_array(const Tensor& tensor, size_t axis = 0, int64_t first = 0);

template <class Items, class Show>
std::string comma_separated(const Items& items, const Show& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + show(item);
  return text;
}

template <class Items, class Show>
std::string json_list(const Items& items, const Show& show) {
  return "[" + comma_separated(items, show) + "]";
}

}  // namespace boxwright::records
