// The gather's indices mark the pixels that it reads. Each convolution on the way back is given that mask, and widens
// it by its kernel for the one before. The chain moves down to the gather, where the indices are known.
#include <set>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// How a gather reaches a convolution: through reshapes, and perhaps by taking one image of the batch.
struct GatherPath {
  Value layer;
  Value batch;  // What the image is taken from, if one is.
  int64_t image = 0;
};

bool keeps_pixels_in_place(Value layer) {
  const auto& geometry = layer->as<ops::ConvGeometry>();
  return geometry.stride == ops::Pair{1, 1} && geometry.dilation == ops::Pair{1, 1} &&
         part(layer.shape(), 0, 3) == part(layer->operands[0].shape(), 0, 3);
}

class Sparsifier {
 public:
  Sparsifier(const Graph& graph, const Target& target) : target_(target), uses_(graph.use_counts()) {
    std::map<Value, std::set<int64_t>> images;
    for (const auto& node : graph.nodes()) {
      if (const auto path = node->op == Op::gather ? trace(*node) : std::nullopt) {
        paths_[node.get()] = *path;
        if (path->batch.node) images[path->batch].insert(path->image);
      }
    }
    // If anything else reads the batch, or an image twice, the dense chain would have to run as well.
    std::erase_if(paths_, [&](const auto& entry) {
      const Value batch = entry.second.batch;
      return batch.node && std::ssize(images[batch]) != uses_[batch];
    });
  }

  std::optional<Value> rewrite(Rewriter& r, const Node& gather, Values operands) {
    if (!paths_.contains(&gather)) return std::nullopt;
    const GatherPath& path = paths_.at(&gather);
    Shape pixels = part(path.layer.shape(), 0, 3);
    if (path.batch.node) pixels[0] = 1;

    const Values indices = tail(operands, 1);
    const Value unread = r.full(part(operands[0].shape(), 0, std::ssize(indices)), false, DType::boolean);
    const Values marking{unread, r.full(indices[0].shape(), true, DType::boolean)};
    const Value rows = r.add(Op::scatter, joined(marking, indices), ops::Scatter{gather.as<ops::Gather>().from_end});
    const Value by_pixel = r.reshape(rows, joined(pixels, {rows_per_pixel(gather, path.layer)}));
    const Value wanted = r.add(Op::reduce_max, {by_pixel}, ops::Reduce{{3}});

    const Value result = sparse(r, path.layer, wanted, path);
    r.origin = gather.origin;
    operands[0] = r.reshape(result, operands[0].shape());
    return r.add_like(gather, operands);
  }

 private:
  bool can_be_sparse(Value value) const {
    return value.is(Op::conv) && value->operands.size() == 3 && !value->constant &&
           target_.can_fuse(Fusion::pixel_mask, *value.node);
  }

  /// How many of the gather's rows make a pixel, or 0 if a row can span two.
  static int64_t rows_per_pixel(const Node& gather, Value layer) {
    const int64_t row =
        element_count(tail(gather.operands[0].shape(), std::ssize(gather.operands) - 1)).as_int().value_or(0);
    const int64_t channels = layer.shape()[3].as_int().value_or(0);
    return row > 0 && channels % row == 0 ? channels / row : 0;
  }

  std::optional<GatherPath> trace(const Node& gather) {
    GatherPath path;
    Value at = gather.operands[0];
    const auto skip_reshapes = [&] {
      while (at.is(Op::reshape) && (uses_[at] == 1 || at == path.batch)) at = at->operands[0];
    };
    skip_reshapes();
    const auto* slice = at->attributes.find<ops::Slice>();
    if (slice && uses_[at] == 1 && slice->axis == 0 && slice->size == 1 && slice->start.is_constant()) {
      path.image = slice->start->number.i;
      at = path.batch = at->operands[0];
      skip_reshapes();
      if (!can_be_sparse(at) || at.shape()[0] != path.batch.shape()[0]) return std::nullopt;
    }
    if (!can_be_sparse(at) || (uses_[at] != 1 && at != path.batch) || rows_per_pixel(gather, at) == 0)
      return std::nullopt;
    path.layer = at;
    return path;
  }

  /// `layer` of the old graph, computed only where `wanted`.
  Value sparse(Rewriter& r, Value layer, Value wanted, const GatherPath& path) {
    const Value source = layer->operands[0];
    Value x = r.translated(source);
    if (can_be_sparse(source) && uses_[source] == 1 && keeps_pixels_in_place(layer)) {
      x = sparse(r, source, pixels_read(r, wanted, layer), path);
    } else if (path.batch.node) {
      x = r.slice(x, 0, path.image, 1);
    }
    r.origin = layer->origin;
    return r.add(Op::conv, {x, r.translated(layer->operands[1]), r.translated(layer->operands[2]), wanted},
                 layer->attributes.with(&ops::Conv::sparse, true));
  }

  static Value pixels_read(Rewriter& r, Value wanted, Value layer) {
    const ops::Pair kernel = ops::pair_of(static_sizes(tail(layer->operands[1].shape(), 2)));
    Value wide = r.cast(wanted, DType::f32);
    // One axis at a time, with the other in the place of the channels, so that a pool's vectors are full.
    for (int axis = 0; axis < 2; ++axis) {
      const Shape shape = wide.shape();
      const int64_t padding = layer->as<ops::ConvGeometry>().padding[axis];
      const ops::MaxPool window{{shape[1], 1}, {.kernel = {kernel[axis], 1}, .padding = {padding, 0}}};
      if (kernel[axis] > 1) wide = r.reshape(r.add(Op::max_pool, {r.unsqueeze(wide, 2)}, window), shape);
      wide = r.permute(wide, {0, 2, 1});
    }
    return r.cast(wide, DType::boolean);
  }

  const Target& target_;
  std::map<Value, int> uses_;
  std::map<const Node*, GatherPath> paths_;
};

}  // namespace

Graph sparsify_convolutions(const Graph& graph, const Target& target) {
  Sparsifier sparsifier(graph, target);
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) {
    return sparsifier.rewrite(r, node, operands);
  });
}

}  // namespace boxwright::passes
