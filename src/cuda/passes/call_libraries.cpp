// The functions, with their settings. Filters are channels-last too: [o, kh, kw, i], or [i, kh, kw, o] if transposed.
//
//   conv, conv_transpose (x, filters)   stride, padding and dilation for both axes, and groups
//   conv_weight_gradient (x, gradient)  the same
//   linear (x[..., k], weight[n, k])
//   matmul (a, b)                       whether each is given transposed

#include "cuda/passes/passes.h"
#include "ir/op_table.h"
#include "passes/rewriter.h"

namespace boxwright::cuda {
namespace {

using passes::Rewriter;

const Ints kChannelsLast{0, 2, 3, 1};

class Caller {
 public:
  Caller(Rewriter& r, const Node& node) : r_(r), node_(node), wide_(node.types[0].dtype) {
    const auto* precision = node.attributes.find<ops::Precision>();
    narrow_ = !precision ? wide_ : precision->float16 ? DType::f16 : precision->bfloat16 ? DType::bf16 : wide_;
  }

  Value layer(const Values& operands) {
    const Shape& shape = node_.types[0].shape;
    const Value weight = node_.op == Op::linear ? operands[1] : r_.permute(operands[1], kChannelsLast);
    const Term product =
        call(name_of(node_.op), operands[0], weight, node_.op == Op::linear ? Ints{} : geometry(), shape);
    // A sparse layer's mask is dropped: a GPU is quicker on every pixel than on a few.
    const auto& epilogue = node_.as<ops::Epilogue>();
    Values others = tail(operands, ops::is_sparse(node_) ? 4 : 3);
    const std::optional<Value> gate = epilogue.gated ? std::optional(others.back()) : std::nullopt;
    if (gate) others.pop_back();

    Term y = passes::uniform_number(operands[2]) == 0 ? product : product + r_.expand(operands[2], shape);
    for (const Value residual : others) y = y + residual;
    y = epilogue.clamped(y);
    if (epilogue.activation) {
      y = epilogue.activation == ops::Activation::silu ? y * y.apply(Op::sigmoid)
                                                       : y * (y + 3).at_least(0).at_most(6) / 6;
    }
    if (gate) y = (y.like(*gate) <= 0).choose(0, y);
    // So that what is stored for the next layer is half, and serves its other readers too.
    return r_.cast(narrowed(y), wide_);
  }

  Value matmul(Value a, Value b) {
    const Shape shape{a.shape()[0], a.shape()[1], b.shape()[2]};
    Ints transposed;
    for (Value* factor : {&a, &b}) {
      transposed.push_back(factor->is(Op::permute) && (*factor)->as<ops::Permute>().order == Ints{0, 2, 1});
      if (transposed.back()) *factor = (*factor)->operands[0];
    }
    return call("matmul", a, b, transposed, shape);
  }

  Value weight_gradient(const Values& pairs) {
    const Shape filters = permuted(node_.types[0].shape, kChannelsLast);
    const bool is_product =
        node_.as<ops::ConvWeightGradient>().kernel == ops::Pair{1, 1} && geometry() == Ints{1, 1, 0, 0, 1, 1, 1};
    const auto as_matrix = [&](Value x) {
      return r_.reshape(x, {1, element_count(part(x.shape(), 0, 3)), x.shape()[3]});
    };
    std::optional<Term> total;
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Value x = narrowed(pairs[i]);
      const Value gradient = narrowed(pairs[i + 1]);
      const Term term = is_product && part(x.shape(), 0, 3) == part(gradient.shape(), 0, 3)
                            ? call("matmul", as_matrix(gradient), as_matrix(x), {1, 0}, filters)
                            : call("conv_weight_gradient", x, gradient, geometry(), filters);
      total = total ? *total + term : term;
    }
    return r_.permute(total.value(), inverse_order(kChannelsLast));
  }

 private:
  Value narrowed(Value x) {
    return x.dtype() != narrow_ && x.is(Op::cast) && x->operands[0].dtype() == narrow_ ? x->operands[0]
                                                                                       : r_.cast(x, narrow_);
  }

  Ints geometry() const {
    const auto& [stride, padding, dilation, groups] = node_.as<ops::ConvGeometry>();
    return {stride[0], stride[1], padding[0], padding[1], dilation[0], dilation[1], groups};
  }

  Term call(std::string_view function, Value a, Value b, const Ints& settings, const Shape& shape) {
    const ops::Library attributes{std::string(function), settings, shape};
    return {r_, r_.cast(r_.add(Op::library, {narrowed(a), narrowed(b)}, attributes), wide_)};
  }

  Rewriter& r_;
  const Node& node_;

  DType wide_;
  DType narrow_;
};

}  // namespace

Graph call_libraries(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (has_trait(node.op, kResidual)) return Caller(r, node).layer(operands);
    if (node.op == Op::matmul) return Caller(r, node).matmul(operands[0], operands[1]);
    if (node.op == Op::conv_weight_gradient) return Caller(r, node).weight_gradient(operands);
    return std::nullopt;
  });
}

}  // namespace boxwright::cuda
