#pragma once

#include <map>
#include <vector>

#include "quantization/layer_map.h"
#include "quantization/statistics.h"

namespace boxwright::quantization {

/// What is rounded, and to which grid: the operand at a position of a layer's node, or of an `add`.
using Grids = std::map<std::pair<const Node*, size_t>, ops::ByteGrid>;

/// `chosen` says which layers are in int8, and `ranges` has each site's own. Sites that take elements from the result
/// of one such layer share a grid that covers them all, so that the layer can give bytes. So do a layer's own inputs,
/// unless one dwarfs another.
Grids assign_grids(const LayerMap& map, const std::vector<bool>& chosen, const std::vector<Range>& ranges);

}  // namespace boxwright::quantization
