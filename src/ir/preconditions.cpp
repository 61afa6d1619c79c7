#include "ir/preconditions.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright {
namespace {

// Within these, no kernel's arithmetic on sizes can overflow, also where an empty tensor has other axes that are long.
constexpr int64_t kMostAxes = 32;
constexpr int64_t kMostElements = int64_t{1} << 48;
constexpr int64_t kLargestSetting = int64_t{1} << 24;
constexpr int64_t kLongestTransposedStride = 1024;  // Each pair of phases has its own packed weights.

void insist(bool holds, const char* what) {
  if (!holds) bad_input(what);
}

const Expr& whole_number(const Expr& e) {
  insist(e->type == ExprType::integer, "a size or a position is not an integer");
  return e;
}

Expr within(const Expr& value, const Expr& low, const Expr& high) {
  return both(less_equal(low, value), less_equal(value, high));
}

Expr divides(const Expr& divisor, const Expr& whole) {
  return equal(floor_div(whole, maximum(divisor, 1)) * divisor, whole);
}

void check_pair(const Node& node, std::string_view name, int64_t least, int64_t most = kLargestSetting) {
  const Ints pair = node.attributes.integers(name);
  if (pair.size() != 2 || std::ranges::min(pair) < least || std::ranges::max(pair) > most) {
    bad_input("'", name, "' must be two integers from ", least, " to ", most, ", but is ", pair);
  }
}

/// The simplifier trusts a symbol's range, so the node that defines it must keep to that.
void check_symbols(const Node& node) {
  if (node.op == Op::input) {
    for (const Expr& size : node.types[0].shape) {
      insist(size.is_constant() || (size.is_symbol() && size->range.low == 0 && !size->bound),
             "an input's size must be a number or a size symbol without a bound");
    }
  } else if (node.op == Op::item) {
    const Expr& symbol = node.attributes.expr("defines");
    insist(symbol->type == ExprType::boolean || symbol->range.low < 0, "an element can be any number, so is no size");
  } else if (node.op == Op::nonzero || node.op == Op::nms) {
    const Expr most = element_count(node.operands[node.op == Op::nms ? 1 : 0].shape());
    insist(node.attributes.expr("defines")->bound == most, "the count's bound must be the number of candidates");
  } else {
    insist(!node.attributes.has("defines"), "this op defines no symbol");
  }
}

class Preconditions {
 public:
  explicit Preconditions(const Graph& graph) {
    std::vector<const Node*> nodes;
    for (const auto& node : graph.nodes()) nodes.push_back(node.get());
    result = copy_nodes(nodes, graph.outputs);
    // They go last, so that the importer's clearer messages come first. Each still runs as soon as its symbols are set.
    for (const Node* node : nodes) {
      node_ = node;
      try {
        check_symbols(*node);
        for (const Type& type : node->types) add_for_shape(type.shape);
        add_for_op(*node);
      } catch (const Error& error) {
        bad_input("node ", node->id, " (", name_of(node->op), "): ", error.what());
      }
    }
  }

  Graph result;

 private:
  void require(const Expr& condition, const char* otherwise) {
    insist(!condition.is_false(), otherwise);
    if (condition.is_true() || !conditions_.insert(condition).second) return;
    const std::string message = join_text(name_of(node_->op), ": ", otherwise);
    result.add(Op::require, {}, {{"condition", condition}, {"message", message}, {"values", Shape{}}}, node_->origin);
  }

  void add_for_shape(const Shape& shape) {
    if (!shapes_.insert(shape).second) return;
    insist(std::ssize(shape) <= kMostAxes, "a tensor has too many axes");
    Expr extent = 1;
    for (const Expr& size : shape) {
      require(less_equal(0, whole_number(size)), "a size is negative");
      extent = extent * maximum(size, 1);
    }
    require(less_equal(extent, kMostElements), "the size of a tensor overflows");
  }

  void add_for_stretch(const Expr& start, int64_t step, const Expr& count, const Expr& whole) {
    insist(step != 0 && step >= -kMostElements && step <= kMostElements, "a step is zero or too long");
    const Expr last = whole_number(start) + (count - 1) * step;
    const Expr fits = both(less_equal(0, step > 0 ? start : last), less_equal(step > 0 ? last : start, whole - 1));
    require(either(less_equal(count, 0), fits), "a slice reaches outside its tensor");
  }

  void add_for_convolution(const Node& node) {
    const bool transposed = node.op == Op::conv_transpose;
    check_pair(node, "stride", 1, transposed ? kLongestTransposedStride : kLargestSetting);
    check_pair(node, "dilation", 1);
    check_pair(node, "padding", 0);
    if (transposed) check_pair(node, "output_padding", 0);
    const int64_t groups = node.attributes.integer("groups");
    insist(groups >= 1 && groups <= kLargestSetting, "the number of groups is out of range");
    const Shape& weight = node.operands[1].shape();
    require(divides(groups, weight[0]), "the groups do not divide the channels");
    for (const Expr& side : tail(weight, 2)) require(within(side, 1, kLargestSetting), "a kernel is empty or too long");
  }

  void add_for_pooling(const Node& node) {
    check_pair(node, "kernel", 1);
    check_pair(node, "stride", 1);
    check_pair(node, "padding", 0);
    if (node.op == Op::max_pool) check_pair(node, "dilation", 1);
    for (int i = 0; i < 2; ++i) {
      const Expr last_start = (node.types[0].shape[1 + i] - 1) * node.attributes.integers("stride")[i];
      require(less_equal(last_start, kMostElements), "the windows reach too far");
    }
  }

  void add_for_op(const Node& node) {
    const Attributes& attributes = node.attributes;
    const auto shape = [&](int operand) -> const Shape& { return node.operands[operand].shape(); };
    switch (node.op) {
      case Op::parameter:
        return insist(is_static(node.types[0].shape), "a parameter's shape must be constant");
      case Op::constant:
        return insist(node.types[0].dtype != DType::boolean ||
                          std::ranges::all_of(attributes.text("data"), [](char c) { return c == 0 || c == 1; }),
                      "a boolean is neither 0 nor 1");
      case Op::reshape:
        return require(equal(element_count(shape(0)), element_count(node.types[0].shape)),
                       "the number of elements would change");
      case Op::slice:
        return add_for_stretch(attributes.expr("start"), attributes.integer("step"), attributes.expr("size"),
                               shape(0)[attributes.integer("axis")]);
      case Op::overwrite:
        for (size_t axis = 0; axis < shape(0).size(); ++axis) {
          add_for_stretch(attributes.exprs("starts")[axis], attributes.integers("steps")[axis], shape(1)[axis],
                          shape(0)[axis]);
        }
        return;
      case Op::conv:
      case Op::conv_transpose:
        return add_for_convolution(node);
      case Op::max_pool:
      case Op::avg_pool:
        return add_for_pooling(node);
      case Op::attention:
        return require(divides(shape(1)[2], shape(0)[2]), "the key heads do not divide the query heads");
      case Op::sample_points:
        return require(divides(shape(1)[2], shape(0)[3]), "the groups do not divide the channels");
      case Op::group_norm:
        return insist(shape(0).size() >= 2, "expected an axis of images and one of channels");
      case Op::roi_align:
      case Op::roi_pool:
        insist(node.op == Op::roi_pool || attributes.integer("sampling") <= kLargestSetting, "too many samples");
        for (const Expr& side : attributes.exprs("size")) {
          require(less_equal(attributes.flag("position_sensitive") ? 1 : 0, side), "there are no bins");
        }
        return;
      default:
        return;
    }
  }

  const Node* node_ = nullptr;
  std::set<Shape> shapes_;
  std::set<Expr> conditions_;
};

}  // namespace

Graph with_preconditions(const Graph& graph) { return std::move(Preconditions(graph).result); }

}  // namespace boxwright
