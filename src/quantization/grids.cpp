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

/// A layer's inputs can run as one step if they share a grid, so those of similar ranges do.
void join_inputs(const LayerMap& map, const LayerMap::Layer& layer, const std::vector<Range>& ranges,
                 SharedRanges& shared) {
  Ints sites;
  for (const Node* node : layer.nodes) sites.push_back(map.uses.at(node).site);
  std::ranges::stable_sort(sites, {}, [&](int64_t site) { return ranges[site].low - ranges[site].high; });
  int64_t widest = sites[0];
  for (const int64_t site : sites) {
    if (ranges[widest].dwarfs(ranges[site])) widest = site;
    shared.join(widest, site);
  }
}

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
    if (chosen[use.layer]) round(node, 0, use.site);
  }
  for (size_t layer = 0; layer < chosen.size(); ++layer) {
    if (chosen[layer]) join_inputs(map, map.layers[layer], ranges, shared);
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
