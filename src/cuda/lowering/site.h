#pragma once

#include <map>
#include <optional>
#include <set>

#include "cuda/lowering/work.h"
#include "ir/ops.h"
#include "lowering/lowering.h"

namespace boxwright::cuda {

/// The works of a program so far, and what later ones must wait for.
struct Plan {
  /// All later work waits until the symbols of this check are known, and so until it has passed.
  void hold_for(const Node& check);

  Lowering& lowering;
  std::vector<Work> works;
  std::map<int, std::vector<int>> writers;  // By storage.
  std::map<int64_t, int> readers;           // By symbol: the Read that defines it.
  std::set<int> barriers;
  int64_t slots = 0;
};

/// One task being turned into works, each of which follows the one before.
class Site {
 public:
  Site(Plan& plan, const loops::Task& task);

  Pointer input(size_t position);
  Argument optional_input(size_t position) { return position < task.inputs.size() ? input(position) : Argument(); }
  Pointer output(int position = 0);
  Pointer scratch(const Expr& words);
  /// A word of the mailbox, which starts as zero.
  MailboxWord new_slot();

  const Shape& shape(size_t position) const { return node.operands[position].shape(); }
  /// As the kernels' Images.
  Argument input_images(size_t position) { return images(input(position), shape(position)); }
  Argument output_images(int position = 0) { return images(output(position), node.types[position].shape); }
  static Argument images(Pointer data, const Shape& shape);

  /// For the host.
  BufferView input_view(size_t position);
  BufferView output_view();
  /// The output, for a work that brings its own memory.
  BufferView adopted_output();

  void launch(Part part);
  /// For parts that need not wait for each other.
  void launch_together(std::vector<Part> parts);
  void read(MailboxWord slot);
  /// `run` may use all of the task's inputs and outputs.
  void on_host(std::string name, HostWork run);
  /// The next work waits for the plan's last one of this name.
  void follow(const std::string& name);
  ExprTable& exprs() { return plan_.lowering.program.exprs; }

  /// Lets later tasks find the outputs' writers.
  void finish();

  const loops::Task& task;
  const Node& node;

 private:
  void add(Work work, const Shape& exprs, const std::vector<int>& after);

  Plan& plan_;
  std::vector<int> last_;  // What the next work follows.
};

inline Expr ceil_div(const Expr& value, const Expr& divisor) { return floor_div(value + divisor - 1, divisor); }

/// For a kernel that calls `for_each_element`.
Expr blocks_for(const Expr& elements);

/// The best `k` of each row of `input`, as the kernels' Ranked; and the Rows that say how they lie.
std::pair<Pointer, Argument> rank(Site& site, const Pointer& input, DType dtype, const Expr& rows, const Expr& width,
                                  const Expr& k, bool largest);

void lower_loop(Site& site);
void lower_library(Site& site);
void lower_draw(Site& site);
void lower_top_k(Site& site);
void lower_nms(Site& site);
void lower_nonzero(Site& site);
void lower_item(Site& site);
void lower_cumsum(Site& site);
void lower_pool(Site& site);
void lower_resize(Site& site);
void lower_sample_points(Site& site);
void lower_resized_peaks(Site& site);
void lower_paste(Site& site);
void lower_roi_align(Site& site);
void lower_roi_align_gradient(Site& site);
void lower_roi_pool(Site& site);

}  // namespace boxwright::cuda
