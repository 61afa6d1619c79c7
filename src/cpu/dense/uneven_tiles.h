// Keeps a weight's gradient by Winograd as local as the direct one. A tile's rounding error lands on every tap, so a
// tile that would swamp a tap with what it does not read must be summed directly.
// docs/reference/numerics.md has the bound.
#pragma once

#include <array>
#include <vector>

#include "cpu/dense/weight_gradient.h"
#include "cpu/dense/winograd_locality.h"

namespace boxwright::cpu {

/// Points at the input of a tile and at its gradient, from the given channels on.
struct GradientTile {
  GradientTile(const WeightGradient& problem, const WinogradForm& form, const CellRun& tile, int64_t first_input,
               int64_t first_output, const float* zeros);

  std::array<const float*, kMaxTilePoints> inputs;
  std::array<const float*, kMaxTileOutputs> gradients;
};

class UnevenTiles {
 public:
  UnevenTiles(const WeightGradient& problem, const WinogradForm& form, const CellGrid& grid);

  /// Threads may measure different tiles at once.
  void measure(int64_t tile);

  /// Judges some measured tiles beside each other. Ranges must come in order.
  void judge(Range tiles);

  /// The uneven ones so far, in order.
  std::span<const int64_t> found() const { return found_; }

 private:
  /// Sums over a tile of the energy of a gradient's pixel times that of an input's.
  struct Energies {
    double mixed;       // Each with the tile's mean input. The rounding error follows this.
    double least_read;  // Each with the input that a tap pairs it with, for the tap that has least.
  };

  const WeightGradient& problem_;
  const WinogradForm& form_;
  const CellGrid& grid_;
  std::vector<float> zeros_;
  std::vector<float> ones_;
  std::vector<Energies> energies_;
  std::vector<int64_t> found_;
};

}  // namespace boxwright::cpu
