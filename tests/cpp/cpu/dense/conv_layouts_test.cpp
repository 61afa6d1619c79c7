// A convolution gives the same bits however its tensors lie in memory.
#include "cpu/dense/conv_case.h"
#include "cpu/dense/planar_conv.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

BOXWRIGHT_KERNEL_SUITE(ConvLayoutsTest);

/// Pixels `pitch` apart, with `filler` between them and nothing after the last.
std::vector<float> spread_out(std::span<const float> dense, int64_t channels, int64_t pitch, float filler) {
  const int64_t pixels = std::ssize(dense) / channels;
  std::vector<float> wide(pixels == 0 ? 0 : (pixels - 1) * pitch + channels, filler);
  for (int64_t i = 0; i < pixels; ++i) std::copy_n(&dense[i * channels], channels, &wide[i * pitch]);
  return wide;
}

TEST_P(ConvLayoutsTest, SlicesOfWiderTensors) {
  for (int i = 0; i < 30; ++i) {
    const int64_t in = random.pick({16, 20, 48});
    const bool depthwise = i % 5 == 0;
    const int64_t out = depthwise ? in : random.pick({4, 16, 27, 40});
    const cpu::ConvAxis axis{random.pick({1, 3, 3}), random.integer(1, 2), random.integer(0, 1)};
    ConvCase layer({in, out, axis, axis, depthwise ? in : 1}, random, workers);
    const int64_t side = random.integer(3, 15);
    std::vector<float> input = sparse_pixels(2 * side * side, in, random.pick({5, 100, 100}), random);
    poison(input, random.pick({0, 0, 2}), random);
    layer.add_images(2, side, side, input);

    cpu::ConvImage image = layer.images[0];
    const size_t count = layer.take_outputs().size();
    image.pitches = {in + random.integer(1, 40), out + random.integer(1, 40), out + random.integer(1, 40)};
    const FencedFloats x(spread_out(input, in, image.pitches.input, kNan));
    const FencedFloats residual(
        spread_out({image.residual, image.residual ? count : 0}, out, image.pitches.residual, kNan));
    image.input = x.data();
    if (image.residual) image.residual = residual.data();
    for (const cpu::ConvAlgorithm algorithm : cpu::all_algorithms(*layer.packed)) {
      const FencedFloats y(spread_out(std::vector<float>(count), out, image.pitches.output, 7));
      image.output = y.data();
      cpu::conv(*layer.packed, algorithm, {&image, 1}, layer.epilogue, workers);
      cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, workers);
      EXPECT_TRUE(same_bits(y.values(), spread_out(layer.take_outputs(), out, image.pitches.output, 7)))
          << algorithm.name << ": " << layer.description();
    }
  }
}

TEST_P(ConvLayoutsTest, PlanesOfFloatsAndOfBytes) {
  for (int i = 0; i < 40; ++i) {
    const int64_t planes = random.integer(1, cpu::kMostPlanes);
    cpu::ConvParams params{planes, random.pick({5, 16, 32}), random_axis(random, false), random_axis(random, false)};
    const std::vector<float> weight = random.reals(planes * params.out_channels * params.y.kernel * params.x.kernel);
    ConvCase layer(params, weight, random, workers);
    const cpu::Plane size = i == 0 ? cpu::Plane{40, 900} : cpu::Plane{random.integer(0, 12), random.integer(0, 12)};
    const int64_t n = random.integer(0, 2);
    const int64_t area = size.h * size.w;

    const FencedFloats levels(random.reals(planes * cpu::kByteLevels));
    std::vector<uint8_t> bytes(n * planes * area);
    std::vector<float> floats(bytes.size());
    std::vector<float> interleaved(bytes.size());
    for (int64_t at = 0; at < std::ssize(bytes); ++at) {
      const int64_t plane = at / area % planes;
      bytes[at] = static_cast<uint8_t>(random.integer(0, 255));
      floats[at] = levels.data()[plane * cpu::kByteLevels + bytes[at]];
      interleaved[(at / area / planes * area + at % area) * planes + plane] = floats[at];
    }
    layer.add_images(n, size.h, size.w, interleaved);
    layer.images[0].residual = nullptr;
    const std::vector<float> expected = layer.run(workers);

    const cpu::Plane padding{std::exchange(params.y.padding, 0), std::exchange(params.x.padding, 0)};
    const auto packed = cpu::pack_conv(params, weight.data(), workers);
    const FencedFloats fenced(floats);
    for (const cpu::PlanarImage& image :
         {cpu::PlanarImage{fenced.data(), nullptr, n, size, padding, layer.images[0].output},
          cpu::PlanarImage{bytes.data(), levels.data(), n, size, padding, layer.images[0].output}}) {
      cpu::planar_conv(*packed, image, layer.epilogue, workers);
      EXPECT_TRUE(same_bits(layer.take_outputs(), expected)) << layer.description();
    }
  }
}

}  // namespace
}  // namespace boxwright::testing
