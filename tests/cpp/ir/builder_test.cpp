// The Builder's views, which it merges and leaves out, against the same steps on a plain array.
#include "ir/builder.h"

#include <gtest/gtest.h>

#include <functional>
#include <numeric>

#include "ir/text.h"
#include "support/draft.h"
#include "support/running.h"

namespace boxwright::testing {
namespace {

int64_t count_of(const Ints& shape) { return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

struct Array {
  /// An array of `sizes`, whose element at each index is this one's at source(index).
  Array picked(const Ints& sizes, const std::function<Ints(Ints)>& source) const {
    Array result{sizes, Ints(count_of(sizes))};
    const Ints from = dense_strides(shape);
    const Ints to = dense_strides(sizes);
    for (int64_t i = 0; i < std::ssize(result.elements); ++i) {
      Ints index;
      for (size_t axis = 0; axis < sizes.size(); ++axis) index.push_back(i / to[axis] % sizes[axis]);
      index = source(index);
      result.elements[i] = elements.at(std::inner_product(index.begin(), index.end(), from.begin(), int64_t{0}));
    }
    return result;
  }

  Ints shape;
  Ints elements;
};

Shape as_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

/// Takes one random view of both.
void view(Draft& d, Value& x, Array& array, int64_t kind) {
  const int64_t axis = d.axis_of(x);
  Ints sizes = array.shape;
  if (kind == 0) {
    if (d.random.coin()) std::swap(sizes[axis], sizes[0]);
    if (d.random.coin() && x.rank() < 5) sizes.insert(sizes.begin() + axis, 1);
    x = d.reshape(x, as_shape(sizes));
    array.shape = sizes;
  } else if (kind == 1) {
    const Ints order = d.order(x.rank());
    x = d.permute(x, order);
    array = array.picked(permuted(sizes, order), [&](const Ints& index) {
      Ints source(index.size());
      for (size_t i = 0; i < index.size(); ++i) source[order[i]] = index[i];
      return source;
    });
  } else if (kind == 2) {
    const int64_t added = x.rank() < 4 && d.random.coin();
    if (sizes[axis] == 1) sizes[axis] = d.random.integer(0, 8) / 3;
    sizes.insert(sizes.begin(), added, d.random.integer(1, 2));
    x = d.expand(x, as_shape(sizes));
    array = array.picked(sizes, [&](Ints index) {
      index = tail(index, added);
      if (array.shape[axis] == 1) index[axis] = 0;
      return index;
    });
  } else {
    const int64_t step = d.random.pick({1, 1, -1});
    sizes[axis] -= sizes[axis] > 1 && d.random.coin();
    const int64_t start = step > 0 ? (array.shape[axis] - sizes[axis]) * d.random.coin() : array.shape[axis] - 1;
    x = d.slice(x, axis, start, sizes[axis], step);
    array = array.picked(sizes, [&](Ints index) {
      index[axis] = start + index[axis] * step;
      return index;
    });
  }
}

TEST(Builder, MergedViewsPickTheSameElements) {
  Random random;
  std::map<int64_t, int> savings;  // By kind of view: how often two gave less than two nodes.
  for (int round = 0; round < 200; ++round) {
    Draft d(random);
    Array array{{random.integer(1, 3), random.integer(1, 2), random.integer(1, 4)}};
    array.elements = axis_range(0, count_of(array.shape));
    Value x =
        d.add(Op::reshape, {d.iota(count_of(array.shape))}, ops::Reshape{{array.shape.begin(), array.shape.end()}});
    for (int pair = 0; pair < 3; ++pair) {
      const int64_t kind = random.integer(0, 3);
      const size_t before = extract(d.graph, {x}, false).nodes().size();
      view(d, x, array, kind);
      view(d, x, array, kind);
      savings[kind] += extract(d.graph, {x}, false).nodes().size() < before + 2;
    }

    const Graph graph = extract(d.graph, {x}, false);
    const Tensor result = testing::run_on_cpu(Executable::of_optimised(graph), {}).at(0);
    const auto* elements = static_cast<const int64_t*>(result.data);
    ASSERT_EQ(result.shape, array.shape) << to_text(graph);
    ASSERT_EQ(Ints(elements, elements + result.element_count()), array.elements) << to_text(graph);
  }
  for (int64_t kind = 0; kind < 4; ++kind) EXPECT_GT(savings[kind], 0) << kind;
}

}  // namespace
}  // namespace boxwright::testing
