#pragma once

#include <map>
#include <string>

#include "codegen/nest.h"

namespace boxwright::codegen {

/// The symbol under which compiled source has its array of `generated::Entry`.
constexpr const char* kEntriesSymbol = "boxwright_entries";

/// Whether the code for an extent always runs over all of it, which lets the compiler unroll it.
bool is_unsplit(const LoopNest& nest, int extent);

/// C++ for the loops of one program. Their code takes no extent, and no axis that is indexed, to be empty.
class CppSource {
 public:
  /// The loop's place among the entries. Loops that print alike share one.
  int add(const LoopNest& nest);

  bool empty() const { return places_.empty(); }
  std::string text() const;

 private:
  std::map<std::string, int> places_;
  std::string functions_;
  std::string entries_;
};

}  // namespace boxwright::codegen
