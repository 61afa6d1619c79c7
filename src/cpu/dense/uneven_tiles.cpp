#include "cpu/dense/uneven_tiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace boxwright::cpu {

GradientTile::GradientTile(const WeightGradient& problem, const WinogradForm& form, const CellRun& tile,
                           int64_t first_input, int64_t first_output, const float* zeros) {
  const ConvParams& params = problem.params();
  const GradientPair image = problem.image_of(tile);
  const Plane corner{tile.row * form.outputs, tile.column * form.outputs};
  point_at_square(image.input + first_input, image.in, params.in_channels,
                  {corner.h * form.stride - params.y.padding, corner.w * form.stride - params.x.padding}, form.side,
                  zeros, inputs.data());
  point_at_square(image.gradient + first_output, image.out, params.out_channels, corner, form.outputs, zeros,
                  gradients.data());
}

UnevenTiles::UnevenTiles(const WeightGradient& problem, const WinogradForm& form, const CellGrid& grid)
    : problem_(problem),
      form_(form),
      grid_(grid),
      zeros_(std::max(problem.params().in_channels, problem.params().out_channels)),
      ones_(zeros_.size(), 1),
      energies_(grid.count()) {}

void UnevenTiles::measure(int64_t tile) {
  constexpr int kTaps = 3;  // The folded form takes no gradients.
  const ConvParams& params = problem_.params();
  const int64_t side = form_.outputs;
  const GradientTile pixels(problem_, form_, grid_[tile], 0, 0, zeros_.data());
  std::array<double, kMaxTilePoints> inputs{};
  std::array<double, kMaxTileOutputs> gradients{};
  measure_energies(std::span(pixels.inputs).first(form_.points()), ones_.data(), params.in_channels, inputs.data());
  measure_energies(std::span(pixels.gradients).first(side * side), ones_.data(), params.out_channels, gradients.data());

  const double mixed = std::reduce(gradients.begin(), gradients.end()) * std::reduce(inputs.begin(), inputs.end()) /
                       static_cast<double>(form_.points());
  std::array<double, kTaps * kTaps> read{};
  for (int64_t y = 0; y < side; ++y) {
    for (int64_t x = 0; x < side; ++x) {
      const double* window = &inputs[(y * form_.side + x) * form_.stride];
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        read[tap] += gradients[y * side + x] * window[tap / kTaps * form_.side + tap % kTaps];
      }
    }
  }
  energies_[tile] = std::isfinite(mixed) ? Energies{mixed, std::ranges::min(read)} : Energies{HUGE_VAL, 0};
}

// An error that is small beside what every tap reads in half of the tiles does no harm, even if some tap reads nothing
// in the tile that causes it, as at the edge of an image.
void UnevenTiles::judge(Range tiles) {
  std::vector<Energies> ranked(energies_.begin() + tiles.begin, energies_.begin() + tiles.end);
  const auto median = ranked.begin() + tiles.size() / 2;
  std::ranges::nth_element(ranked, median, {}, &Energies::least_read);
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const auto [mixed, least_read] = energies_[tile];
    if (mixed > form_.contrast * form_.contrast * std::max(least_read, median->least_read)) found_.push_back(tile);
  }
}

}  // namespace boxwright::cpu
