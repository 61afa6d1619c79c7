// Finds the values that can be computed straight into their place in a concat along the last axis.
#pragma once

#include <map>
#include <vector>

#include "loops/schedule.h"

namespace boxwright::loops {

struct Piece {
  Value whole;    // The outermost concat.
  int64_t first;  // Along its last axis.
};

/// `stored` is what `choose_stored` gives. A value that is in several concats lies in the last, and is copied to
/// others.
std::map<Value, Piece> find_pieces(const Graph& graph, const std::vector<bool>& stored, TakesPitch takes_pitch);

}  // namespace boxwright::loops
