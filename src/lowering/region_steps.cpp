#include "lowering/region_steps.h"

#include <algorithm>

#include "ir/checked.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/regions.h"
#include "lowering/patches.h"
#include "lowering/region_program.h"

namespace boxwright {
namespace {

using SharedRegion = std::shared_ptr<const RegionProgram>;

/// How a step finds its node's operands, results and symbols.
struct Boundary {
  struct NewSymbol {
    Slot slot = 0;
    int64_t result = 0;  // The first that has it as a size.
    int64_t axis = 0;
  };

  Boundary(Lowering& lowering, const loops::Task& task) {
    const Node& node = *task.node;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      operands.push_back(lowering.view_of(task.inputs[i], node.operands[i].type()));
    }
    const Shape defined = node.defined_symbols();
    const auto is_new = [&](const Expr& size) { return std::ranges::count(defined, size) > 0; };
    for (const Type& type : node.types) {
      results.push_back(lowering.view_of({task.outputs[results.size()]}, type));
      is_sized.push_back(std::ranges::none_of(type.shape, is_new));
    }
    for (const Expr& symbol : defined) {
      const auto has_it = [&](const Type& type) { return std::ranges::count(type.shape, symbol) > 0; };
      const auto type = std::ranges::find_if(node.types, has_it);
      symbols.push_back({lowering.program.exprs.add(symbol), type - node.types.begin(),
                         std::ranges::find(type->shape, symbol) - type->shape.begin()});
    }
  }

  std::vector<Tensor> arguments(ExecutionFrame& frame) const {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const BufferView& operand : operands) tensors.push_back(frame.tensor(operand));
    return tensors;
  }

  std::vector<BufferView> operands;
  std::vector<BufferView> results;
  std::vector<bool> is_sized;  // By result: whether its size is known before the regions run.
  std::vector<NewSymbol> symbols;
};

/// Copies the dense `from` to `to`, unless it lies there already.
void put(Device& device, const Tensor& from, void* to) {
  if (from.data == to || from.element_count() == 0) return;
  device.copy(from, Tensor::dense_at(to, from.dtype, from.shape, device.id));
}

struct BranchStep {
  void operator()(ExecutionFrame& frame) const {
    std::vector<Destination> destinations;
    for (const BufferView& result : boundary.results) {
      const bool is_sized = boundary.is_sized[destinations.size()];
      destinations.push_back({is_sized ? frame.data(result.buffer) : nullptr, frame.goes_to_caller(result.buffer)});
    }
    const RegionProgram& side = frame.integer(condition) ? *then : *otherwise;
    const std::vector<Tensor> given = side.frame_within(frame).run_region(boundary.arguments(frame), destinations);
    for (const auto& [slot, result, axis] : boundary.symbols) frame.define(slot, {.i = given[result].shape[axis]});
    for (size_t i = 0; i < given.size(); ++i) {
      if (boundary.is_sized[i]) {
        put(frame.device(), given[i], destinations[i].address);
      } else {
        frame.adopt(boundary.results[i].buffer, given[i]);
      }
    }
  }

  Boundary boundary;
  Slot condition;
  SharedRegion then;
  SharedRegion otherwise;
};

struct MapStep {
  struct Patch {
    int64_t carried = 0;
    int64_t output = 0;
    std::vector<Slot> starts;  // Of the body's program.
    Ints steps;
  };

  /// One collected result during a run. If its size is known, pieces go straight to their places.
  struct Collection {
    std::byte* memory = nullptr;
    int64_t piece_bytes = 0;
    std::vector<Tensor> pieces;
    int64_t length = 0;
  };

  void operator()(ExecutionFrame& frame) const {
    const int64_t iterations = frame.integer(count);
    if (iterations < 0) bad_input("map: the count is negative");
    std::vector<Tensor> arguments = boundary.arguments(frame);
    for (int64_t i = 0; i < carried; ++i) {
      if (outputs[i] >= 0) continue;
      const Tensor whole = frame.tensor(boundary.results[i]);
      put(frame.device(), std::exchange(arguments[i], whole), whole.data);
    }
    std::vector<Collection> collections(outputs.size());
    for (int64_t i = carried; i < std::ssize(outputs) && iterations > 0; ++i) {
      if (!boundary.is_sized[i]) continue;
      const Tensor whole = frame.tensor(boundary.results[i]);
      collections[i] = {static_cast<std::byte*>(whole.data), whole.byte_count() / iterations};
    }

    for (int64_t done = 0; done < iterations; ++done) {
      frame.device().check_for_interrupt();
      iterate(frame, reversed ? iterations - 1 - done : done, arguments, collections);
    }

    for (const auto& symbol : boundary.symbols) frame.define(symbol.slot, {.i = collections[symbol.result].length});
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      std::byte* next = frame.data(boundary.results[i].buffer);
      if (i < carried) put(frame.device(), arguments[i], next);
      for (Tensor& piece : collections[i].pieces) {
        put(frame.device(), piece, std::exchange(next, next + piece.byte_count()));
        piece = {};
      }
    }
  }

  void iterate(ExecutionFrame& frame, int64_t iteration, std::vector<Tensor>& arguments,
               std::vector<Collection>& collections) const {
    const auto place_of = [&](int64_t i) { return collections[i].memory + iteration * collections[i].piece_bytes; };
    std::vector<Destination> destinations(outputs.size() + patches.size());
    for (int64_t i = carried; i < std::ssize(outputs); ++i) {
      // Kernels may count on their results being aligned.
      const bool is_aligned = iteration * collections[i].piece_bytes % alignment == 0;
      if (boundary.is_sized[i] && is_aligned) destinations[outputs[i]].address = place_of(i);
    }
    ExecutionFrame inner = body->frame_within(frame, iteration);
    std::vector<Tensor> given = inner.run_region(arguments, destinations);

    for (const Patch& patch : patches) write(patch, inner, given[patch.output], arguments[patch.carried]);
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i] < 0) continue;
      Tensor& result = given[outputs[i]];
      if (i < carried) {
        arguments[i] = std::move(result);
      } else if (boundary.is_sized[i]) {
        put(frame.device(), result, place_of(i));
      } else {
        collections[i].length = checked_add(collections[i].length, result.shape[0]);
        if (result.element_count() > 0) collections[i].pieces.push_back(std::move(result));
      }
    }
  }

  static void write(const Patch& patch, ExecutionFrame& inner, const Tensor& values, Tensor whole) {
    if (values.element_count() == 0) return;
    int64_t offset = 0;
    for (size_t axis = 0; axis < patch.steps.size(); ++axis) {
      offset += inner.integer(patch.starts[axis]) * whole.strides[axis];
      if (values.shape[axis] > 1) whole.strides[axis] *= patch.steps[axis];
    }
    whole.data = static_cast<std::byte*>(whole.data) + offset * byte_size(whole.dtype);
    whole.shape = values.shape;
    inner.device().copy(values, whole);
  }

  Boundary boundary;
  Slot count;
  int64_t carried;
  bool reversed;
  Ints outputs;  // As PatchingBody has them.
  std::vector<Patch> patches;
  int64_t alignment = 1;
  SharedRegion body;
};

class RegionLowering {
 public:
  RegionLowering(Lowering& lowering, const loops::Task& task, const Backend& backend)
      : lowering_(lowering), node_(*task.node), backend_(backend), boundary_(lowering, task) {}

  Step run() && {
    step_ = {.name = std::string(name_of(node_.op)), .origin = node_.origin, .defines = node_.defined_symbols()};
    for (const BufferView& view : joined(boundary_.operands, boundary_.results)) step_.buffers.push_back(view.buffer);
    step_.run = node_.op == Op::if_ ? of_branch(node_.as<ops::If>()) : of_map(node_.as<ops::Map>());
    return std::move(step_);
  }

 private:
  Program lowered(const Graph& graph) const { return backend_.lower(graph, lowering_.folds_constants); }
  Buffer& result_buffer(int64_t i) { return lowering_.program.buffers[boundary_.results[i].buffer]; }

  SharedRegion take_in(const Region& region, Program program) {
    step_.inner_steps = joined(step_.inner_steps, step_names(program));
    for_each_node(region.graph(), [&](const Node& node) { lowering_.follows_inner_guards |= node.op == Op::guard; });
    return std::make_shared<const RegionProgram>(region, std::move(program), lowering_.program);
  }

  StepFunction of_branch(const ops::If& branch) {
    BranchStep step{boundary_, lowering_.program.exprs.add(branch.condition),
                    take_in(branch.then, lowered(branch.then.graph())),
                    take_in(branch.otherwise, lowered(branch.otherwise.graph()))};
    for (int64_t i = 0; i < std::ssize(boundary_.results); ++i) {
      result_buffer(i).is_adopted = !boundary_.is_sized[i];
      result_buffer(i).zeroed = step.then->wants_zeros(i) || step.otherwise->wants_zeros(i);
    }
    return step;
  }

  StepFunction of_map(const ops::Map& map) {
    const PatchingBody body(map);
    Program program = lowered(body.graph);
    MapStep step{boundary_, lowering_.program.exprs.add(map.count), map.carried, map.reversed, body.outputs};
    for (const auto& [carried, output, place] : body.patches) {
      step.patches.push_back({carried, output, program.exprs.add_all(place.starts), place.steps});
    }
    step.alignment = program.alignment;
    step.body = take_in(map.body, std::move(program));
    for (int64_t i = map.carried; i < std::ssize(boundary_.results); ++i) {
      result_buffer(i).zeroed = boundary_.is_sized[i] && step.body->wants_zeros(body.outputs[i]);
    }
    return step;
  }

  Lowering& lowering_;
  const Node& node_;
  const Backend& backend_;
  Boundary boundary_;
  Step step_;
};

}  // namespace

Step region_step(Lowering& lowering, const loops::Task& task, const Backend& backend) {
  return RegionLowering(lowering, task, backend).run();
}

}  // namespace boxwright
