// The table of ATen ops. A rule serves every overload of a name, and its in-place form too.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>

#include "import/call.h"

namespace boxwright::import {

/// How a rule's results relate to its first argument in eager.
enum class Aliasing {
  fresh,    // New tensors; contiguous if the arguments are.
  strided,  // New tensors with strides of their own.
  view,     // Views. The rule is given the graph of views, and may only add views to it.
  reshape,  // A view where the strides allow one, and otherwise a copy. The rule is written as a view.
  window,   // A view of the only tensor in eager, but a copy here. Once one is written, the other cannot be read.
  memory,   // A window that goes by addresses, and so needs to know the strides.
  convert,  // The argument itself if the rule returns it unchanged, and otherwise a new tensor.
};

struct Rule {
  std::function<Values(Call&)> build;
  Aliasing aliasing = Aliasing::fresh;
  std::string_view group;  // Its row in docs/reference/ops.md.
};

class Rules {
 public:
  /// `build` returns a Value or Values.
  template <class Build>
  void add(std::initializer_list<const char*> names, Build build, Aliasing aliasing = Aliasing::fresh) {
    for (const char* name : names) by_name[name] = {[build](Call& call) { return Values{build(call)}; }, aliasing};
  }

  std::map<std::string, Rule, std::less<>> by_name;
};

const Rules& all_rules();

void add_activation_rules(Rules& rules);
void add_assertion_rules(Rules& rules);
void add_contraction_rules(Rules& rules);
void add_convolution_rules(Rules& rules);
void add_creation_rules(Rules& rules);
void add_detection_rules(Rules& rules);
void add_function_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_joining_rules(Rules& rules);
void add_loss_rules(Rules& rules);
void add_matmul_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_padding_rules(Rules& rules);
void add_patch_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_random_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_resizing_rules(Rules& rules);
void add_scattering_rules(Rules& rules);
void add_sorting_rules(Rules& rules);
void add_view_rules(Rules& rules);

// Decompositions that several files share.
Value with_an_axis(Builder& b, Value x);
Value flattened(Builder& b, Value x);
/// The first argument, as the default float if it is no float.
Term floating_self(Call& call);
Value channels_last(Builder& b, Value x);
Value channels_first(Builder& b, Value x);
Value clamp(Call& call, Value x, double low, double high);
Value pad_with(Call& call, Value x, const Shape& before, const Shape& after, const Expr& fill);
Value as_index(Call& call, Value index);
Value take_along(Builder& b, Value x, int64_t axis, Value index, bool from_end);
/// Reduces `axes` (ascending), leaving them with size 1.
Value reduce_keeping(Builder& b, Op op, Value x, const Ints& axes);
Value mean_keeping(Call& call, Value x, const Ints& axes);
Value softmax(Call& call, Value x, int64_t axis);
/// Runs a kernel that works on the last axis, on `axis`.
Values along_axis(Builder& b, Op op, Value x, int64_t axis, const Attributes& attributes = {});
/// How many elements of sorted[rows, n] are below each of values[rows, m], or with `right`, not above it.
Value insertion_points(Builder& b, Value sorted, Value values, bool right);

}  // namespace boxwright::import
