// Convolutions that do not take a layer whole: on wanted pixels, and block by block in a chain.
#include "cpu/dense/conv_case.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

BOXWRIGHT_KERNEL_SUITE(PartialConvTest);

/// Spoils every input pixel that no wanted output of a padded 3x3 layer reads.
void spoil_unread(std::vector<float>& input, const std::vector<uint8_t>& wanted, int64_t h, int64_t w,
                  int64_t channels) {
  for (int64_t pixel = 0; pixel < std::ssize(wanted); ++pixel) {
    bool read = false;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t y = pixel / w % h + tap / 3 - 1;
      const int64_t x = pixel % w + tap % 3 - 1;
      read = read || (y >= 0 && y < h && x >= 0 && x < w && wanted[(pixel / w / h * h + y) * w + x]);
    }
    if (!read) std::fill_n(input.begin() + pixel * channels, channels, 1e30F);
  }
}

TEST_P(PartialConvTest, WantedPixelsAreRightWhateverTheOthersRead) {
  for (int round = 0; round < 30; ++round) {
    const int64_t channels = random.pick({16, 23});
    const int64_t groups = random.pick<int64_t>({1, 1, channels});
    ConvCase layer({channels, groups * (groups == 1 ? random.pick({3, 40}) : 1), {3, 1, 1}, {3, 1, 1}, groups}, random,
                   workers);
    const int64_t n = random.integer(0, 2);
    const int64_t h = random.integer(1, 15);
    const int64_t w = random.integer(1, 20);
    const int64_t percent = random.pick({0, 3, 30, 100});
    std::vector<uint8_t> wanted(n * h * w);
    for (uint8_t& mark : wanted) mark = random.integer(0, 99) < percent;
    std::vector<float> input = random.reals(n * h * w * channels);
    spoil_unread(input, wanted, h, w, channels);
    layer.add_images(n, h, w, input);
    layer.images[0].wanted = wanted.data();

    const auto only_wanted = [&](auto values) {
      std::erase_if(values,
                    [&, at = int64_t{0}](const auto&) mutable { return !wanted[at++ / layer.params.out_channels]; });
      return values;
    };
    const auto expected = only_wanted(layer.expected());
    for (const cpu::ConvAlgorithm algorithm : cpu::all_algorithms(*layer.packed)) {
      cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, workers);
      EXPECT_TRUE(matches(only_wanted(layer.take_outputs()), expected, 1e-5, 9.0 * static_cast<double>(channels) / 4))
          << " with " << algorithm.name << " on " << layer.description();
    }
  }
}

TEST_P(PartialConvTest, FewWantedPixelsAreComputedDirectly) {
  ConvCase layer({64, 64, {3, 1, 1}, {3, 1, 1}}, random, workers);
  std::vector<uint8_t> wanted(int64_t{60} * 60);
  const cpu::ConvImage image{.n = 1, .h = 60, .w = 60, .wanted = wanted.data()};
  wanted[100] = wanted[2000] = 1;
  const cpu::ConvAlgorithm few = cpu::cheapest_algorithm(*layer.packed, {&image, 1});
  EXPECT_EQ(cpu::multiply_adds(*layer.packed, few, {&image, 1}), 2 * 9 * 64 * 64);
  std::ranges::fill(wanted, 1);
  EXPECT_TRUE(cpu::cheapest_algorithm(*layer.packed, {&image, 1}).name.starts_with("winograd"));
}

TEST_P(PartialConvTest, AChainGivesTheBitsOfItsLayersInTurn) {
  for (const int64_t side : {0, 1, 9, 101, 150}) {
    const int64_t stride = side == 150 ? 2 : 1;
    ConvCase first({20, 20, {3, stride, 1}, {3, stride, 1}, 20}, random, workers);
    ConvCase second({.in_channels = 20, .out_channels = 37, .bfloat16 = side > 101}, random, workers);
    ConvCase third({37, 20, {}, {}}, random, workers);
    first.add_images(1, side, side);
    const int64_t h = first.params.output_height(side);
    second.add_images(1, h, h);
    third.add_images(1, h, h);
    second.images[0].input = third.images[0].residual = first.images[0].output;
    third.images[0].input = second.images[0].output;

    std::vector<cpu::ChainLink> links;
    for (ConvCase* layer : {&first, &second, &third}) {
      cpu::conv(*layer->packed, layer->images, layer->epilogue, workers);
      links.push_back({layer->packed.get(), layer->images[0], layer->epilogue});
    }
    const std::vector in_turn{first.take_outputs(), second.take_outputs(), third.take_outputs()};
    cpu::conv_chain(links, workers);
    EXPECT_EQ((std::vector{first.take_outputs(), second.take_outputs(), third.take_outputs()}), in_turn);

    links[0].is_transient = links[1].is_transient = true;
    cpu::conv_chain(links, workers);
    EXPECT_EQ(third.take_outputs(), in_turn[2]);
    if (side > 100) {
      EXPECT_EQ(second.take_outputs().back(), FencedFloats::unwritten(1)[0]);
    }
  }
}

}  // namespace
}  // namespace boxwright::testing
