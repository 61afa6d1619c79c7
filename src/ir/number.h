#pragma once

#include <cstdint>

namespace boxwright {

/// The value of a size expression. The expression's type says which member is live; booleans use `i`.
union Number {
  int64_t i = 0;
  double f;
};

}  // namespace boxwright
