// The text form of a graph, one statement to a line:
//
//   size s0                                   a symbol: size, integer, real or boolean
//   %0 = input() {dtype="float32", index=0, shape=[s0]} : float32[s0]
//   let e0 = min(s0, 1000)                    a name for a long expression
//   size s1 <= s0
//   %2 = nonzero(%1) {defines=s1} : int64[s1] @ "head (net.py:12)"
//   region ^0 {                               a region, for one later node to hold. Its values are its own.
//     %3 = argument() {dtype="int64", index=0, shape=[s1]}
//     return %3
//   }
//   %4 = map(%2) {body=^0, carried=0, count=2, defines=[]} : int64[2*s1]
//   return %4
//
// Types and origins are optional when reading; a type that is given is checked.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace boxwright {

struct TextOptions {
  bool types = true;
  bool origins = true;
};

std::string to_text(const Graph& graph, TextOptions options = {});

/// A verified graph. Anything wrong with the text is an input error that gives the line.
Graph parse_graph(std::string_view text);

}  // namespace boxwright
