// The tiles go in rounds. A round transforms the inputs and gradients of its tiles, and then adds their products to one
// matrix of sums for each point, which has a single owner. At the end the points become taps. Wide layers take several
// passes, each over a block of the channels, so that all this stays about the size of the L3 cache.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <vector>

#include "cpu/dense/gradient_kernels.h"
#include "cpu/dense/uneven_tiles.h"
#include "cpu/dense/weight_gradient.h"
#include "cpu/dense/winograd_tiles.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kPassChannels = 288;
constexpr int64_t kLeastRoundFloats = int64_t{1} << 20;
constexpr int64_t kTilesPerTask = 4;
constexpr int64_t kRowsPerTask = 8;
constexpr int64_t kTasksPerThread = 4;

int64_t passes_over(int64_t channels) { return ceil_div(channels, kPassChannels); }

class GradientPass {
 public:
  GradientPass(const WeightGradient& problem, const WinogradForm& form, const CellGrid& grid, Range inputs,
               Range outputs, Workers& workers)
      : problem_(problem),
        params_(problem.params()),
        form_(form),
        grid_(grid),
        kernels_(gradient_kernels()),
        inputs_(inputs),
        outputs_(outputs),
        columns_(round_up(inputs.size(), kernels_.lanes)),
        rounds_(ceil_div(grid.count(), round_tiles())),
        input_points_(ceil_div(grid.count(), rounds_), inputs.size()),
        gradient_points_(ceil_div(grid.count(), rounds_), outputs.size()),
        sums_(outputs.size(), inputs.size()),
        zeros_(std::max(params_.in_channels, params_.out_channels)),
        workers_(workers) {
    input_points_.data = workers.shared_scratch<float>(
        form.points() * (input_points_.point_stride + gradient_points_.point_stride + sums_.point_stride));
    gradient_points_.data = input_points_.from(form.points(), 0, 0).data;
    sums_.data = gradient_points_.from(form.points(), 0, 0).data;
  }

  /// Leaves out the `uneven` tiles. The first pass finds them, while it has their pixels in the cache.
  bool run(UnevenTiles& uneven, float* out) const {
    const bool is_first = inputs_.begin == 0 && outputs_.begin == 0;
    for (int64_t round = 0; round < rounds_; ++round) {
      const Range tiles = part_of(grid_.count(), 1, rounds_, round);
      workers_.for_ranges(tiles.size(), kTilesPerTask, [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row) {
          transform_tile(grid_[tiles.begin + row], row);
          if (is_first) uneven.measure(tiles.begin + row);
        }
      });
      if (is_first) uneven.judge(tiles);
      for (auto tile = std::ranges::lower_bound(uneven.found(), tiles.begin);
           tile != uneven.found().end() && *tile < tiles.end; ++tile) {
        clear_row(*tile - tiles.begin);
      }
      const int64_t tasks = std::min(form_.points(), workers_.size() * kTasksPerThread);
      workers_.for_each(tasks, [&](int64_t task, int) {
        multiply(part_of(form_.points(), 1, tasks, task), tiles.size(), round > 0);
      });
    }
    std::atomic<bool> finite = true;
    workers_.for_ranges(outputs_.size(), kRowsPerTask, [&](int64_t begin, int64_t end, int worker) {
      auto* taps = workers_.scratch<float>(worker, problem_.taps() * sums_.row_stride);
      for (int64_t row = begin; row < end; ++row) {
        if (!write_row(row, taps, out)) finite = false;
      }
    });
    return finite;
  }

 private:
  /// Narrow layers take more, so that the threads meet less often.
  int64_t round_tiles() const {
    return round_up(ceil_div(kLeastRoundFloats, form_.points() * (inputs_.size() + outputs_.size())), kGradientDepth);
  }

  void transform_tile(const CellRun& tile, int64_t row) const {
    const GradientTile pixels(problem_, form_, tile, inputs_.begin, outputs_.begin, zeros_.data());
    const PointMatrices points = input_points_.from(0, row, 0);
    form_.transform_input(pixels.inputs.data(), zeros_.data(), inputs_.size(), points.data, points.point_stride);
    if (columns_ > inputs_.size()) {
      // Whatever was there might be denormal, and slow.
      kernels_.copy({}, {points.data + inputs_.size(), points.point_stride}, form_.points(), columns_ - inputs_.size());
    }
    form_.transform_gradient(pixels.gradients.data(), outputs_.size(), gradient_points_.from(0, row, 0).data,
                             gradient_points_.point_stride);
  }

  void clear_row(int64_t row) const {
    for (const PointMatrices& points : {input_points_.from(0, row, 0), gradient_points_.from(0, row, 0)}) {
      kernels_.copy({}, {points.data, points.point_stride}, form_.points(), points.row_stride);
    }
  }

  void multiply(Range points, int64_t tiles, bool accumulate) const {
    const int64_t chunks = ceil_div(tiles, kGradientDepth);
    const auto products_at = [&](int64_t step) {
      const int64_t point = step / chunks;
      const Range chunk = part_of(tiles, 1, chunks, step % chunks);
      return OuterProducts{.left = {gradient_points_.from(point, chunk.begin, 0).data, gradient_points_.row_stride},
                           .right = {input_points_.from(point, chunk.begin, 0).data, input_points_.row_stride},
                           .sums = {sums_.from(point, 0, 0).data, sums_.row_stride},
                           .depth = chunk.size(),
                           .rows = outputs_.size(),
                           .columns = columns_,
                           .accumulate = accumulate || chunk.begin > 0};
    };
    std::vector<const float*> upcoming;
    for (int64_t step = points.begin * chunks; step < points.end * chunks; ++step) {
      upcoming.clear();
      if (step + 1 < points.end * chunks) {
        const OuterProducts next = products_at(step + 1);
        for (const Strided<const float>& factor : {next.right, next.left}) {
          for (int64_t i = 0; i < next.depth * factor.stride; i += kUpcomingFloats) upcoming.push_back(factor.data + i);
        }
      }
      OuterProducts products = products_at(step);
      products.upcoming = upcoming;
      kernels_.multiply(products);
    }
  }

  bool write_row(int64_t row, float* taps, float* out) const {
    form_.transform_sums(sums_.from(0, row, 0).data, sums_.point_stride, columns_, taps, sums_.row_stride);
    const int64_t area = problem_.taps();
    float* filters = out + ((outputs_.begin + row) * params_.in_channels + inputs_.begin) * area;
    for (int64_t tap = 0; tap < area; ++tap) {
      for (int64_t i = 0; i < inputs_.size(); ++i) filters[i * area + tap] = taps[tap * sums_.row_stride + i];
    }
    int not_finite = 0;
    for (int64_t i = 0; i < inputs_.size() * area; ++i) not_finite |= std::isfinite(filters[i]) ? 0 : 1;
    return not_finite == 0;
  }

  const WeightGradient& problem_;
  const ConvParams& params_;
  const WinogradForm& form_;
  const CellGrid& grid_;
  const GradientKernels& kernels_;
  Range inputs_;
  Range outputs_;
  int64_t columns_;
  int64_t rounds_;
  PointMatrices input_points_;
  PointMatrices gradient_points_;
  PointMatrices sums_;  // With a row for each output channel.
  std::vector<float> zeros_;
  Workers& workers_;
};

}  // namespace

bool winograd_weight_gradient(const WeightGradient& problem, const WinogradForm& form, float* out, Workers& workers) {
  const ConvParams& params = problem.params();
  const CellGrid grid = problem.tiles(form.outputs);
  UnevenTiles uneven(problem, form, grid);
  const auto part = [](int64_t channels, int64_t pass) {
    return part_of(channels, kLineFloats, passes_over(channels), pass);
  };
  for (int64_t i = 0; i < passes_over(params.in_channels); ++i) {
    for (int64_t o = 0; o < passes_over(params.out_channels); ++o) {
      const GradientPass pass(problem, form, grid, part(params.in_channels, i), part(params.out_channels, o), workers);
      if (!pass.run(uneven, out)) return false;
    }
  }
  if (uneven.found().empty()) return true;
  std::vector<float> rest(params.in_channels * params.out_channels * problem.taps());
  direct_weight_gradient(WeightGradient(problem, form.outputs, uneven.found()), rest.data(), workers);
  std::transform(rest.begin(), rest.end(), out, out, std::plus());
  return true;
}

double winograd_gradient_cost(const WeightGradient& problem, const WinogradForm& form) {
  // The points go through the L3 cache, so a float of them costs more than in the forward direction.
  constexpr double kTransformArithmetic = 8;
  constexpr double kErrorPrice = 5e6;

  const ConvParams& params = problem.params();
  const int64_t lanes = gradient_kernels().lanes;
  const double transform = kTransformArithmetic + 2 * static_cast<double>(lanes);
  const auto sums = static_cast<double>(round_up(params.in_channels, lanes) * params.out_channels);
  const auto transformed = static_cast<double>(params.in_channels * passes_over(params.out_channels) +
                                               params.out_channels * passes_over(params.in_channels));
  const auto tiles = static_cast<double>(problem.tiles(form.outputs).count());
  return static_cast<double>(form.points()) * (tiles * (sums + transform * transformed) + transform * sums) +
         kErrorPrice * std::max(form.error * form.error - 1, 0.0);
}

}  // namespace boxwright::cpu
