#include "quantization/grids.h"

#include <algorithm>

namespace boxwright::quantization {
namespace {

/// Disjoint sets of sites, each with the range that covers its members'.
class SharedRanges {
 public:
  explicit SharedRanges(const std::vector<Range>& ranges)
      : parents_(axis_range(0, std::ssize(ranges))), ranges_(ranges) {}

  void join(int64_t a, int64_t b) {
    ranges_[root_of(a)].include(ranges_[root_of(b)]);
    parents_[root_of(b)] = root_of(a);
  }

  const Range& range_of(int64_t site) { return ranges_[root_of(site)]; }

 private:
  int64_t root_of(int64_t site) {
    while (parents_[site] != site) site = parents_[site] = parents_[parents_[site]];
    return site;
  }

  Ints parents_;
  std::vector<Range> ranges_;
};

}  // namespace

Grids assign_grids(const LayerMap& map, const std::vector<bool>& chosen, const std::vector<Range>& ranges) {
  SharedRanges shared(ranges);
  std::map<std::pair<const Node*, size_t>, int64_t> rounded;
  std::map<int64_t, int64_t> first_takers;  // By source, for those that an int8 layer gives and another takes.
  const auto round = [&](const Node* node, size_t position, int64_t site) {
    rounded[{node, position}] = site;
    for (const int64_t source : map.sites[site].sources) {
      const auto maker = map.makers[source];
      if (maker && chosen[*maker]) shared.join(first_takers.try_emplace(source, site).first->second, site);
    }
  };

  for (const auto& [node, use] : map.uses) {
    if (!chosen[use.layer]) continue;
    round(node, 0, use.site);
    shared.join(map.uses.at(map.layers[use.layer].nodes[0]).site, use.site);
  }
  for (const auto& [add, position, layer, site] : map.residuals) {
    const Ints& sources = map.sites[site].sources;
    const auto is_taken = [&](int64_t source) { return first_takers.contains(source); };
    if (chosen[layer] && ranges[site].suits_a_grid() && std::ranges::all_of(sources, is_taken)) {
      round(add, position, site);
    }
  }

  Grids grids;
  for (const auto& [operand, site] : rounded) grids[operand] = shared.range_of(site).grid();
  return grids;
}

}  // namespace boxwright::quantization
