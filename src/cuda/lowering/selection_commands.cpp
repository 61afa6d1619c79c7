// Kernels that pick, order or count elements.
#include <array>

#include "codegen/printer.h"
#include "cuda/kernels/contract.h"
#include "cuda/lowering/command_builder.h"
#include "ir/error.h"

namespace boxwright::cuda {
namespace {

using codegen::type_name;
using namespace generated;

constexpr int64_t kFan = 16;
constexpr int64_t kRankedBytes = 16;

std::string typed(std::string_view function, DType dtype) { return join_text(function, "<", type_name(dtype), ">"); }

Expr rows_of(const Shape& shape) { return element_count(part(shape, 0, std::ssize(shape) - 1)); }

}  // namespace

std::pair<Pointer, Argument> rank(CommandBuilder& builder, const Pointer& input, DType dtype, const Expr& rows,
                                  const Expr& width, const Expr& k, bool largest) {
  // There are at most three merges, of which the last takes all the runs that are left.
  Ints spans;
  Expr merges = 0;
  for (int64_t span = kSortTile; spans.size() < 3 && !less(span, width).is_false(); span *= kFan) {
    spans.push_back(span);
    merges = merges + select(less(span, width), 1, 0);
  }
  const Expr tiles = ceil_div(width, kSortTile);
  const Expr stride = minimum(width, tiles * k);
  const Argument layout = Arguments{rows, width, k, stride};
  // Passes go to and fro between two halves, and the last that runs ends in the first.
  const Pointer room = builder.scratch(rows * stride * (kRankedBytes / 8) * select(less(0, merges), 2, 1));
  const auto half_before = [&](int64_t merge) {
    return Pointer{room.buffer, mod(maximum(merges - merge, 0), 2) * rows * stride * kRankedBytes};
  };

  builder.launch({"sort",
                  typed("sort_tiles", dtype),
                  select(less(0, k), rows * tiles, 0),
                  {layout, largest, input, half_before(0)},
                  kSortBytes});
  for (int64_t merge = 0; merge < std::ssize(spans); ++merge) {
    const Expr runs = ceil_div(width, spans[merge]);
    builder.launch({"sort",
                    "merge_runs",
                    select(less(spans[merge], width), blocks_for(rows * runs * minimum(k, spans[merge])), 0),
                    {layout, spans[merge], merge == 2 ? runs : kFan, half_before(merge), half_before(merge + 1)}});
  }
  return {room, layout};
}

void lower_top_k(CommandBuilder& builder) {
  const DType dtype = builder.node.operands[0].dtype();
  const Expr rows = rows_of(builder.shape(0));
  const Expr& width = builder.shape(0).back();
  const Expr& k = builder.node.as<ops::TopK>().k;
  const auto [sorted, layout] =
      rank(builder, builder.input(0), dtype, rows, width, k, builder.node.as<ops::TopK>().largest);
  builder.launch({.header = "sort",
                  .function = typed("write_best", dtype),
                  .blocks = blocks_for(rows * k),
                  .arguments = {layout, sorted, builder.input(0), builder.output(0), builder.output(1)},
                  .size_errors = {{less(width, k), "top_k: k exceeds the dimension's size"}}});
}

void lower_nms(CommandBuilder& builder) {
  const Expr& count = builder.shape(1)[0];
  const auto& nms = builder.node.as<ops::Nms>();
  const Expr limit = nms.limit ? minimum(*nms.limit, count) : count;
  const Pointer sorted = rank(builder, builder.input(1), builder.node.operands[1].dtype(), 1, count, count, true).first;
  const Pointer kept = builder.scratch(limit);
  const MailboxWord slot = builder.new_slot();
  builder.launch({"nms",
                  typed("suppress", builder.node.operands[0].dtype()),
                  select(less(0, limit), 1, 0),
                  {builder.input(0), builder.optional_input(2), sorted, count, limit, nms.threshold, kept, slot},
                  kNmsBytes});
  builder.read(slot);
  const Expr& found = builder.node.as<ops::Choice>().defines;
  builder.launch({"nms", "copy_indices", blocks_for(found), {kept, builder.output(), found}});
}

void lower_nonzero(CommandBuilder& builder) {
  constexpr int64_t kShortestRun = 8;
  constexpr int64_t kMostBlocks = 1024;  // Each adds up the counts of those before it.
  const Expr size = element_count(builder.shape(0));
  const Expr run = maximum(ceil_div(size, kMostBlocks * kThreads), kShortestRun);
  const Expr blocks = ceil_div(size, run * kThreads);
  const Pointer counts = builder.scratch(blocks);
  const MailboxWord slot = builder.new_slot();
  builder.launch({"scans", "count_nonzero", blocks, {builder.input(0), size, run, counts, slot}, kScanBytes});
  builder.read(slot);
  builder.launch({"scans",
                  "list_nonzero",
                  select(less(0, builder.node.as<ops::Choice>().defines), blocks, 0),
                  {builder.input(0), size, run, counts, builder.output()},
                  kScanBytes});
}

void lower_item(CommandBuilder& builder) {
  const DType dtype = builder.node.operands[0].dtype();
  const MailboxWord slot = builder.new_slot();
  const std::string function =
      join_text("post_element<", type_name(dtype), is_float(dtype) ? ", double>" : ", int64_t>");
  builder.launch({"scans", function, 1, {builder.input(0), slot}});
  builder.read(slot);
}

void lower_cumsum(CommandBuilder& builder) {
  const DType dtype = builder.node.operands[0].dtype();
  const Expr& width = builder.shape(0).back();
  builder.launch({"scans",
                  join_text("running_sums<", type_name(dtype), is_float(dtype) ? ", double>" : ", uint64_t>"),
                  select(less(0, width), rows_of(builder.shape(0)), 0),
                  {builder.input(0), builder.output(), width},
                  kScanBytes});
}

}  // namespace boxwright::cuda
