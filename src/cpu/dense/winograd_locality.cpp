#include "cpu/dense/winograd_locality.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "cpu/dense/nonzero_pixels.h"

namespace boxwright::cpu {
namespace {

constexpr float kLeastNormal = std::numeric_limits<float>::min();

/// The `channel_scales` of the output channels in one panel. `largest` has room for a row of it for each input channel.
void scale_panel(const Panels& taps, int64_t column, float* largest, std::span<float> scales) {
  const int64_t width = taps.width(column);
  const int64_t channels = std::ssize(scales);
  const auto raise = [](float* maxima, const float* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) maxima[i] = std::max(maxima[i], std::abs(values[i]));
  };
  std::fill_n(largest, channels * width, 0.0F);
  for (int64_t row = 0; row < taps.depth; row += channels)
    raise(largest, taps.start(column) + row * width, channels * width);

  std::vector<float> factors(width, kLeastNormal);
  for (int64_t channel = 0; channel < channels; ++channel) raise(factors.data(), largest + channel * width, width);
  for (float& factor : factors) factor = 1 / factor;

  for (int64_t channel = 0; channel < channels; ++channel, largest += width) {
    // Floats that are not negative compare as their bits do, and an integer maximum is vectorised.
    int32_t bits = 0;
    for (int64_t i = 0; i < width; ++i) {
      // However small a weight is, its channel counts.
      const float least = std::min(largest[i], kLeastNormal);
      bits = std::max(bits, std::bit_cast<int32_t>(std::max(least, largest[i] * factors[i])));
    }
    scales[channel] = std::bit_cast<float>(bits);
  }
}

}  // namespace

std::vector<float> channel_scales(const Panels& taps, int64_t channels, Workers& workers) {
  std::vector<float> of_panels(taps.count() * channels);
  workers.for_each(taps.count(), [&](int64_t panel, int worker) {
    const int64_t width = taps.kernels->panel_width;
    scale_panel(taps, panel * width, workers.scratch<float>(worker, channels * width),
                std::span(of_panels).subspan(panel * channels, channels));
  });
  std::vector<float> scales(channels);
  for (int64_t panel = 0; panel < taps.count(); ++panel) {
    for (int64_t i = 0; i < channels; ++i) scales[i] = std::max(scales[i], of_panels[panel * channels + i]);
  }
  return scales;
}

TileWindows::TileWindows(const PackedConv& packed, const WinogradForm& form)
    : scales_(packed.channel_scales.data()),
      zeros_(packed.zeros.as<float>()),
      form_(form),
      transposed_(packed.params.transposed),
      channels_(packed.params.in_channels),
      kernel_(packed.params.x.kernel),
      stride_(form.stride),
      span_(form.folded ? 2 * form.side : form.side) {
  for_each_pixel(0, 0, [&](int64_t pixel) { first_window_.set(pixel); });
}

template <class Visit>
void TileWindows::for_each_pixel(int64_t y, int64_t x, const Visit& visit) const {
  for (int64_t row = y * stride_; row < y * stride_ + kernel_; ++row) {
    for (int64_t column = x * stride_; column < x * stride_ + kernel_; ++column) visit(row * span_ + column);
  }
}

// Of a tile's energy to that of an output's window. Inside a tile, the output transform rounds half as much along each
// axis as at its edges. Using that margin spares most repairs in gradients, whose pixels differ widely. Forward
// layers hardly need any, so they keep the margin.
double TileWindows::most_ratio(int64_t y, int64_t x) const {
  constexpr double kMostContrast = 16;
  const auto leeway = [&](int64_t at) { return transposed_ && at > 0 && at < form_.outputs - 1 ? 2 : 1; };
  const double contrast = std::min(form_.contrast * leeway(y) * leeway(x), kMostContrast);
  return contrast * contrast * static_cast<double>(span_ * span_) / static_cast<double>(kernel_ * kernel_);
}

PixelSet TileWindows::read_by(OutputSet outputs) const {
  PixelSet pixels;
  for_each_output(outputs, [&](int y, int x) { pixels |= first_window_ << ((y * span_ + x) * stride_); });
  return pixels;
}

void TileWindows::point_at(const TileInput& tile, const PixelSet* only, const float** pixels) const {
  point_at_square(tile.image, tile.size, tile.pitch, tile.corner, span_, zeros_, pixels);
  for (int64_t i = 0; only && i < span_ * span_; ++i) pixels[i] = (*only)[i] ? pixels[i] : zeros_;
}

bool TileWindows::is_zero(const TileInput& tile) const {
  const int64_t left = std::max<int64_t>(tile.corner.w, 0);
  const int64_t width = std::min(tile.corner.w + span_, tile.size.w) - left;
  for (int64_t y = std::max<int64_t>(tile.corner.h, 0); width > 0 && y < std::min(tile.corner.h + span_, tile.size.h);
       ++y) {
    const int64_t together = tile.pitch == channels_ ? width : 1;
    for (int64_t x = left; x < left + width; x += together) {
      if (is_nonzero(tile.image + (y * tile.size.w + x) * tile.pitch, together * channels_)) return false;
    }
  }
  return true;
}

bool TileWindows::is_plainly_even(const TileInput& tile, double energy) const {
  const int64_t sharing = (kernel_ - 1) / stride_ + 1;  // So many windows along an axis have a pixel in common.
  const auto common_pixel = [&](Range outputs) {
    return ((outputs.begin + outputs.end - 1) * stride_ + kernel_ - 1) / 2;
  };
  std::array<const float*, kMaxTileOutputs> pixels;
  size_t count = 0;
  for (int64_t top = 0; top < tile.outputs.h; top += sharing) {
    for (int64_t left = 0; left < tile.outputs.w; left += sharing) {
      const Range rows{top, std::min(top + sharing, tile.outputs.h)};
      const Range columns{left, std::min(left + sharing, tile.outputs.w)};
      if ((tile.wanted & outputs_in(rows, columns)) == 0) continue;
      const Plane at{tile.corner.h + common_pixel(rows), tile.corner.w + common_pixel(columns)};
      point_at_square(tile.image, tile.size, tile.pitch, at, 1, zeros_, &pixels[count++]);
    }
  }
  std::array<double, kMaxTileOutputs> energies;
  measure_energies(std::span(pixels).first(count), scales_, channels_, energies.data());
  return std::all_of(energies.begin(), energies.begin() + count,
                     [&](double own) { return energy <= most_ratio(0, 0) * own; });
}

TileWindows::Plan TileWindows::plan(const TileInput& tile, const PixelSet* only) const {
  std::array<const float*, kMaxTilePixels> pixels;
  std::array<double, kMaxTilePixels> energies;
  point_at(tile, only, pixels.data());
  measure_energies(std::span(pixels).first(span_ * span_), scales_, channels_, energies.data());
  const double total = std::reduce(energies.begin(), energies.begin() + span_ * span_);
  // The sums of such a tile are all zero, or not finite and computed again for that reason.
  if (total == 0 || !std::isfinite(total)) return {};

  Plan plan;
  std::array<Window, kMaxTileOutputs> windows;
  size_t count = 0;
  for_each_output(tile.wanted, [&](int y, int x) {
    double energy = 0;
    for_each_pixel(y, x, [&](int64_t pixel) { energy += energies[pixel]; });
    if (energy == 0) {
      plan.repairs.blank |= output_at(y, x);
    } else {
      windows[count++] = {energy, most_ratio(y, x) * energy, y, x};
      plan.narrowed = plan.narrowed || total > windows[count - 1].most_in_tile;
    }
  });
  if (plan.narrowed) {
    plan.repairs.direct =
        tile.wanted & ~plan.repairs.blank & ~largest_even_band(std::span(windows).first(count), energies);
  }
  return plan;
}

// Around an outlier it is cheaper to give up the few windows that hold it than the many that do not. So each window is
// tried as the brightest that the tile keeps.
OutputSet TileWindows::largest_even_band(std::span<Window> windows, std::span<double> energies) const {
  std::ranges::sort(windows, {}, &Window::energy);
  OutputSet best = 0;
  double covered = 0;  // The energy in all windows so far, with each pixel counted once.
  for (size_t last = 0; last < windows.size(); ++last) {
    for_each_pixel(windows[last].y, windows[last].x,
                   [&](int64_t pixel) { covered += std::exchange(energies[pixel], 0); });
    OutputSet band = 0;
    for (const Window& window : windows.first(last + 1)) {
      band |= covered <= window.most_in_tile ? output_at(window.y, window.x) : 0;
    }
    if (std::popcount(band) > std::popcount(best)) best = band;
  }
  return best;
}

}  // namespace boxwright::cpu
