#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/function_ref.h"

namespace boxwright {

/// For each layer and size bucket, the name of the candidate to use, or "default" for the cost model's.
using Choices = std::map<std::string, std::string>;

/// One call's choices among algorithms by timing. It only reads those made before, so calls can share them.
class Tuning {
 public:
  /// `progress` is told the key of each layer before it is timed.
  Tuning(const Choices& known, std::function<void(const std::string&)> progress)
      : known_(known), progress_(std::move(progress)) {}

  /// The index of the candidate to run. Candidate 0 is the default, and is kept unless another is clearly faster.
  /// If `key` is new, or names a candidate that does not exist, each is timed by `run`.
  size_t choose(const std::string& key, const std::vector<std::string_view>& candidates, FunctionRef<void(size_t)> run);

  const Choices& learned() const { return learned_; }

 private:
  const Choices& known_;
  std::function<void(const std::string&)> progress_;
  Choices learned_;
};

/// The index of the fastest candidate, by `seconds(index)`, which times one run. Noise favours candidate 0.
size_t fastest_candidate(size_t count, FunctionRef<double(size_t)> seconds);

}  // namespace boxwright
