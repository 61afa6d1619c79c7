// Kernels that pick, order or count elements.
#include <array>

#include "codegen/printer.h"
#include "cuda/kernels/contract.h"
#include "cuda/lowering/site.h"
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

std::pair<Pointer, Argument> rank(Site& site, const Pointer& input, DType dtype, const Expr& rows, const Expr& width,
                                  const Expr& k, bool largest) {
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
  const Pointer room = site.scratch(rows * stride * (kRankedBytes / 8) * select(less(0, merges), 2, 1));
  const auto half_before = [&](int64_t merge) {
    return Pointer{room.buffer, mod(maximum(merges - merge, 0), 2) * rows * stride * kRankedBytes};
  };

  site.launch({"sort",
               typed("sort_tiles", dtype),
               select(less(0, k), rows * tiles, 0),
               {layout, largest, input, half_before(0)},
               kSortBytes});
  for (int64_t merge = 0; merge < std::ssize(spans); ++merge) {
    const Expr runs = ceil_div(width, spans[merge]);
    site.launch({"sort",
                 "merge_runs",
                 select(less(spans[merge], width), blocks_for(rows * runs * minimum(k, spans[merge])), 0),
                 {layout, spans[merge], merge == 2 ? runs : kFan, half_before(merge), half_before(merge + 1)}});
  }
  return {room, layout};
}

void lower_top_k(Site& site) {
  const DType dtype = site.node.operands[0].dtype();
  const Expr rows = rows_of(site.shape(0));
  const Expr& width = site.shape(0).back();
  const Expr& k = site.node.as<ops::TopK>().k;
  const auto [sorted, layout] = rank(site, site.input(0), dtype, rows, width, k, site.node.as<ops::TopK>().largest);
  site.launch({.header = "sort",
               .function = typed("write_best", dtype),
               .blocks = blocks_for(rows * k),
               .arguments = {layout, sorted, site.input(0), site.output(0), site.output(1)},
               .refusals = {{less(width, k), "top_k: k exceeds the dimension's size"}}});
}

void lower_nms(Site& site) {
  const Expr& count = site.shape(1)[0];
  const auto& nms = site.node.as<ops::Nms>();
  const Expr limit = nms.limit ? minimum(*nms.limit, count) : count;
  const Pointer sorted = rank(site, site.input(1), site.node.operands[1].dtype(), 1, count, count, true).first;
  const Pointer kept = site.scratch(limit);
  const MailboxWord slot = site.new_slot();
  site.launch({"nms",
               typed("suppress", site.node.operands[0].dtype()),
               select(less(0, limit), 1, 0),
               {site.input(0), site.optional_input(2), sorted, count, limit, nms.threshold, kept, slot},
               kNmsBytes});
  site.read(slot);
  const Expr& found = site.node.as<ops::Choice>().defines;
  site.launch({"nms", "copy_indices", blocks_for(found), {kept, site.output(), found}});
}

void lower_nonzero(Site& site) {
  constexpr int64_t kShortestRun = 8;
  constexpr int64_t kMostBlocks = 1024;  // Each adds up the counts of those before it.
  const Expr size = element_count(site.shape(0));
  const Expr run = maximum(ceil_div(size, kMostBlocks * kThreads), kShortestRun);
  const Expr blocks = ceil_div(size, run * kThreads);
  const Pointer counts = site.scratch(blocks);
  const MailboxWord slot = site.new_slot();
  site.launch({"scans", "count_nonzero", blocks, {site.input(0), size, run, counts, slot}, kScanBytes});
  site.read(slot);
  site.launch({"scans",
               "list_nonzero",
               select(less(0, site.node.as<ops::Choice>().defines), blocks, 0),
               {site.input(0), size, run, counts, site.output()},
               kScanBytes});
}

void lower_item(Site& site) {
  const DType dtype = site.node.operands[0].dtype();
  const MailboxWord slot = site.new_slot();
  const std::string function =
      join_text("post_element<", type_name(dtype), is_float(dtype) ? ", double>" : ", int64_t>");
  site.launch({"scans", function, 1, {site.input(0), slot}});
  site.read(slot);
}

void lower_cumsum(Site& site) {
  const DType dtype = site.node.operands[0].dtype();
  const Expr& width = site.shape(0).back();
  site.launch({"scans",
               join_text("running_sums<", type_name(dtype), is_float(dtype) ? ", double>" : ", uint64_t>"),
               select(less(0, width), rows_of(site.shape(0)), 0),
               {site.input(0), site.output(), width},
               kScanBytes});
}

}  // namespace boxwright::cuda
