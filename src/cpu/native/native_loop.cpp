#include "cpu/native/native_loop.h"

#include <algorithm>
#include <atomic>

#include "codegen/cpp_dialect.h"
#include "codegen/support/host_loops.h"
#include "ir/checked.h"

namespace boxwright::cpu {
namespace {

using Kind = loops::Instruction::Kind;

constexpr int64_t kTaskElements = 32768;
constexpr int64_t kTasksWanted = 32;
constexpr int64_t kShortestRun = 256;  // Shorter pieces of the last extent would share cache lines, and prefetch badly.
constexpr int64_t kTransposedSide = 64;  // Of a box that is read along one side and written along the other.
constexpr int64_t kElementsPerPoll = 1 << 22;

}  // namespace

class NativeLoop::Tiling {
 public:
  Tiling(const NativeLoop& loop, const generated::Entry& entry, const generated::Box& whole, Workers& workers)
      : loop_(loop), entry_(entry), whole_(whole), workers_(workers), last_(std::ssize(loop.extents_) - 1) {
    for (const loops::Argument extent : loop.extents_) sizes_.push_back(whole.numbers[extent]);
    sides_ = sizes_;
    if (loop.across_ >= 0) {
      sides_[loop.across_] = std::min(sizes_[loop.across_], kTransposedSide);
      if (loop.roles_[last_] == Role::free) sides_[last_] = std::min(sizes_[last_], kShortestRun);
    }
    for (int64_t d = 0; d <= last_; ++d) {
      if (loop.roles_[d] == Role::free && d != loop.across_) shorten(d);
    }
    if (loop.reduces_) cut_rows();
  }

  bool run() {
    const int64_t tasks = task_count();
    const int64_t outputs = chunks_ > 1 ? output_count() : 0;
    const Block totals = chunks_ > 1 ? Block(chunks_ * outputs * generated::kLargestTotal) : Block();
    std::atomic<bool> faulted = false;
    workers_.for_each(tasks, [&](int64_t task, int worker) {
      auto* begin = workers_.scratch<int64_t>(worker, 2 * (last_ + 1));
      int64_t* end = begin + last_ + 1;
      for (int64_t d = last_; d >= 0; --d) {
        const int64_t boxes = ceil_div(sizes_[d], sides_[d]);
        begin[d] = task % boxes * sides_[d];
        end[d] = std::min(begin[d] + sides_[d], sizes_[d]);
        task /= boxes;
      }
      generated::Box box = whole_;
      box.begin = begin;
      box.end = end;
      if (chunks_ > 1) box.totals = totals.data() + begin[cut_] / sides_[cut_] * outputs * generated::kLargestTotal;
      if (!(loop_.scatters_ ? run_in_turns(box, begin, end, worker) : entry_.run(box))) faulted = true;
    });
    if (chunks_ > 1) entry_.finish(totals.data(), chunks_, outputs, whole_.output);
    return !faulted;
  }

 private:
  int64_t volume() const {
    int64_t product = 1;
    for (const int64_t side : sides_) product *= side;
    return product;
  }

  int64_t task_count() const {
    int64_t product = 1;
    for (int64_t d = 0; d <= last_; ++d) product *= ceil_div(sizes_[d], sides_[d]);
    return product;
  }

  int64_t output_count() const {
    int64_t product = 1;
    for (int64_t d = 0; d <= last_; ++d) {
      const bool is_folded = loop_.roles_[d] == Role::folded || (d == last_ && loop_.folds_last_);
      product *= is_folded ? 1 : sizes_[d];
    }
    return product;
  }

  void shorten(int64_t d) {
    const int64_t wanted = ceil_div(kTaskElements, volume() / sides_[d]);
    const int64_t shortest = loop_.reduces_ ? generated::kColumns : kShortestRun;
    sides_[d] = std::min(sides_[d], d == last_ ? round_up(wanted, shortest) : wanted);
  }

  /// With few outputs, the rows are cut into chunks too, whose totals are merged in order.
  void cut_rows() {
    cut_ = std::ranges::find(loop_.roles_, Role::folded) - loop_.roles_.begin();
    if (cut_ > last_) return;
    const int64_t wanted = std::min(volume() / kTaskElements, kTasksWanted / task_count());
    sides_[cut_] = ceil_div(sizes_[cut_], std::max<int64_t>(wanted, 1));
    chunks_ = ceil_div(sizes_[cut_], sides_[cut_]);
  }

  /// A scatter's box may be all of a long loop. Pieces of the outermost extent keep its order, and let it be stopped.
  bool run_in_turns(const generated::Box& box, int64_t* begin, int64_t* end, int worker) const {
    const int64_t stop = end[0];
    const int64_t step = loop_.roles_[0] == Role::whole ? stop : ceil_div(kElementsPerPoll, volume() / sides_[0]);
    for (; begin[0] < stop; begin[0] = end[0]) {
      end[0] = std::min(begin[0] + step, stop);
      if (!entry_.run(box)) return false;
      workers_.poll(worker);
    }
    return true;
  }

  const NativeLoop& loop_;
  const generated::Entry& entry_;
  generated::Box whole_;
  Workers& workers_;
  int64_t last_;
  Ints sizes_;
  Ints sides_;  // Of a box.
  int64_t cut_ = 0;
  int64_t chunks_ = 1;
};

NativeLoop::NativeLoop(const codegen::LoopNest& nest, int place)
    : place_(place),
      extents_(nest.loop.extents),
      reduces_(nest.loop.reduction.has_value()),
      scatters_(nest.loop.scatter.has_value()) {
  const int last = nest.rank() - 1;
  const codegen::Extents folded = nest.folded();
  folds_last_ = folded.contains(last);
  for (int d = 0; d <= last; ++d) {
    const auto& scatter = nest.loop.scatter;
    const bool is_ordered = scatter && std::ranges::count(scatter->apart, d) == 0;
    const Role role = folded.contains(d) ? Role::folded : is_ordered ? Role::ordered : Role::free;
    roles_.push_back(codegen::is_unsplit(nest, d) ? Role::whole : role);
  }
  for (const loops::Instruction& instruction : nest.loop.body) {
    if (instruction.kind == Kind::index || instruction.kind == Kind::sum) other_sizes_.push_back(instruction.argument);
    if (instruction.kind != Kind::load || reduces_ || scatters_) continue;
    const auto stride = [&](int d) { return nest.arguments[instruction.address.strides[d]]; };
    for (int d = 0; d < last && stride(last) != 0 && stride(last) != 1; ++d) {
      if (stride(d) == 1) across_ = d;
    }
  }
}

int64_t NativeLoop::work(std::span<const Number> arguments) const {
  const auto is_empty = [&](loops::Argument size) { return arguments[size].i <= 0; };
  if (std::ranges::any_of(extents_, is_empty) || std::ranges::any_of(other_sizes_, is_empty)) return 0;
  int64_t product = 1;
  for (const loops::Argument extent : extents_) product = checked_mul(product, arguments[extent].i);
  return product;
}

bool NativeLoop::run(const void* entries, std::span<const Number> arguments, std::span<const void* const> inputs,
                     void* output, Workers& workers) const {
  Ints numbers(arguments.size());
  std::ranges::transform(arguments, numbers.begin(), bits_as<int64_t, Number>);
  const generated::Entry& entry = static_cast<const generated::Entry*>(entries)[place_];
  return Tiling(*this, entry, {numbers.data(), inputs.data(), output}, workers).run();
}

}  // namespace boxwright::cpu
