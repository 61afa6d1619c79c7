#include "cuda/lowering/launches.h"

#include <algorithm>
#include <limits>

#include "ir/checked.h"
#include "ir/error.h"

namespace boxwright::cuda {
namespace {

/// Where one word of a launch comes from.
struct WordSource {
  enum class Kind { number, address, mailbox };

  Number in(Frame& frame) const {
    if (kind == Kind::number) return frame.number(slot);
    const auto base =
        bits_as<int64_t>(kind == Kind::address ? static_cast<void*>(frame.data(buffer)) : gpu_of(frame).mailbox());
    return {.i = base + frame.integer(slot)};
  }

  Kind kind = Kind::number;
  Slot slot = 0;  // The number, or an offset in bytes.
  int buffer = 0;
};

/// A part, as its launch needs it. Its first word is the number of the block after its last.
struct Share {
  Slot blocks = 0;
  std::vector<WordSource> words;
  std::vector<std::pair<Slot, Error>> refusals;
  bool may_fault = false;
};

struct Launch {
  void operator()(Frame& frame) const {
    std::vector<Number> words;
    int64_t total = 0;
    bool may_fault = false;
    for (const Share& share : shares) {
      for (const auto& [condition, error] : share.refusals) {
        if (frame.integer(condition)) throw Error(error);
      }
      const int64_t blocks = std::max<int64_t>(frame.integer(share.blocks), 0);
      total = checked_add(total, blocks);
      words.push_back({.i = total});
      for (const WordSource& word : share.words) words.push_back(blocks > 0 ? word.in(frame) : Number());
      may_fault = may_fault || (share.may_fault && blocks > 0);
    }
    gpu_of(frame).launch(functions->at(number), total, shared_bytes, words, may_fault);
    if (StepRecord* record = frame.record()) record->detail = join_text(contents, " in ", total, " blocks");
  }

  std::vector<Share> shares;
  int64_t shared_bytes = 0;
  std::string contents;
  std::shared_ptr<const std::vector<Function>> functions;
  int number = 0;
};

}  // namespace

class Launches::Kernel {
 public:
  Kernel(ExprTable& exprs, bool bakes) : exprs_(&exprs), bakes_(bakes) {}

  /// `site` counts from 1.
  void add(const Work& work, const std::string& function, int64_t site) {
    const Part& part = std::get<Part>(work.what);
    Share& share = launch.shares.emplace_back(Share{.blocks = exprs_->add(part.blocks), .may_fault = part.may_fault});
    std::string arguments = list(part.arguments);
    if (part.may_fault) {
      const std::string mailbox = text_of(MailboxWord{0});
      arguments += join_text(", {", mailbox, ", ", word({.slot = exprs_->add(site)}), ".i}");
    }
    const std::string call = join_text(function, "(block - start, ", arguments, ");");
    if (runs_.empty() || runs_.back().call != call) runs_.push_back({call, words, std::ssize(share.words) + 1});
    runs_.back().last = words;
    words += runs_.back().stride;

    for (const Refusal& refusal : part.refusals) {
      Error error(ErrorKind::input, refusal.message);
      error.origin = work.origin;
      error.is_about_an_index = refusal.is_about_an_index;
      share.refusals.emplace_back(exprs_->add(refusal.condition), error);
    }
    launch.shared_bytes = std::max(launch.shared_bytes, part.shared_bytes);
    ++names_[work.name];
    step.buffers = joined(step.buffers, work.buffers);
    if (step.origin.empty()) step.origin = work.origin;
  }

  /// All but its name.
  std::string text() const {
    std::string calls;
    std::string end = "0";
    for (const Run& run : runs_) {
      const std::string start = std::exchange(end, join_text("w.at[", run.last, "].i"));
      calls += join_text(calls.empty() ? "" : "else ", "if (block < ", end, ") {\nconst Word* p = w.at + ", run.first,
                         ";\nint64_t start = ", start, ";\n");
      if (run.last > run.first) calls += join_text("for (; block >= p->i; p += ", run.stride, ") start = p->i;\n");
      calls += run.call + "\n}\n";
    }
    // The block that comes next here must not write to shared memory that this one still reads.
    if (launch.shared_bytes > 0) calls += join_text("if (block + gridDim.x < ", end, ") __syncthreads();\n");
    return join_text("(const __grid_constant__ Words<", words, "> w) {\nfor (int64_t block = blockIdx.x; block < ", end,
                     "; block += gridDim.x) {\n", calls, "}\n}\n");
  }

  void describe() {
    step.name = names_.size() == 1 ? names_.begin()->first : "launch";
    for (const auto& [name, count] : names_)
      launch.contents += join_text(launch.contents.empty() ? "" : ", ", count, " ", name);
  }

  int64_t words = 0;
  Launch launch;
  Step step;

 private:
  /// Neighbouring parts that differ only in their words, such as a pyramid's levels, share one copy of their code.
  struct Run {
    std::string call;
    int64_t first = 0;  // The word at which the first part begins.
    int64_t stride = 0;
    int64_t last = 0;
  };

  std::string word(const WordSource& source) {
    launch.shares.back().words.push_back(source);
    return join_text("p[", launch.shares.back().words.size(), "]");
  }

  std::string list(const Arguments& arguments) {
    std::string text;
    for (const Argument& argument : arguments) text += (text.empty() ? "" : ", ") + text_of(argument);
    return text;
  }

  std::string text_of(const Argument& argument) {
    if (const auto* fields = std::get_if<Arguments>(&argument.value)) return "{" + list(*fields) + "}";
    if (const auto* pointer = std::get_if<Pointer>(&argument.value)) {
      return word({WordSource::Kind::address, exprs_->add(pointer->byte_offset), pointer->buffer});
    }
    if (const auto* slot = std::get_if<MailboxWord>(&argument.value)) {
      return word({WordSource::Kind::mailbox, exprs_->add(slot->number * int64_t{sizeof(Number)})});
    }
    const auto* e = std::get_if<Expr>(&argument.value);
    if (!e) return "nullptr";
    const ExprType type = (*e)->type;
    if (type == ExprType::boolean && e->is_constant()) return e->is_true() ? "true" : "false";
    const auto constant = e->as_int();
    if (bakes_ && constant && *constant != std::numeric_limits<int64_t>::min()) return std::to_string(*constant);
    return word({.slot = exprs_->add(*e)}) + (type == ExprType::real      ? ".f"
                                              : type == ExprType::boolean ? ".i != 0"
                                                                          : ".i");
  }

  ExprTable* exprs_;
  bool bakes_;
  std::vector<Run> runs_;
  std::map<std::string, int> names_;
};

std::string Launches::name_of(const Part& part) {
  headers_.insert(join_text("cuda/kernels/", part.header, ".h"));
  if (!part.is_printed()) return part.function;
  const auto [entry, is_new] = loops_.try_emplace(part.function, join_text("loop", loops_.size()));
  if (is_new) source_ += join_text("\n__forceinline__ void ", entry->second, part.function);
  return entry->second;
}

void Launches::add(std::span<const Work* const> parts) {
  // A kernel takes as long to compile as its parts do, and more than this many add nothing to its speed.
  constexpr size_t kMostParts = 32;
  Kernel kernel(program_.exprs, bakes_);
  std::vector<const Work*> alike_together(parts.begin(), parts.end());
  std::ranges::stable_sort(alike_together, {},
                           [](const Work* work) -> const std::string& { return std::get<Part>(work->what).function; });
  for (const Work* work : alike_together) {
    const Part& part = std::get<Part>(work->what);
    if (part.may_fault) fault_sites_.push_back({work->name, work->origin});
    const auto with_part = [&](Kernel longer) {
      longer.add(*work, name_of(part), std::ssize(fault_sites_));
      return longer;
    };
    Kernel longer = with_part(kernel);
    if (longer.words > generated::kMostWords || longer.launch.shares.size() > kMostParts) {
      finish(std::move(kernel));
      longer = with_part(Kernel(program_.exprs, bakes_));
      if (longer.words > generated::kMostWords)
        unsupported(work->name, ": a fused loop reads too many tensors for a GPU");
    }
    kernel = std::move(longer);
  }
  finish(std::move(kernel));
}

void Launches::finish(Kernel kernel) {
  if (kernel.words == 0) return;
  const auto [entry, is_new] = kernels_.try_emplace(kernel.text(), static_cast<int>(kernels_.size()));
  if (is_new)
    source_ +=
        join_text("\nextern \"C\" __global__ void __launch_bounds__(kThreads) kernel", entry->second, entry->first);
  kernel.describe();
  kernel.launch.functions = functions_;
  kernel.launch.number = entry->second;
  kernel.step.run = std::move(kernel.launch);
  program_.steps.push_back(std::move(kernel.step));
}

void Launches::load(Gpu& gpu) {
  if (kernels_.empty()) return;
  std::vector<std::string> names;
  names.reserve(kernels_.size());
  for (size_t i = 0; i < kernels_.size(); ++i) names.push_back(join_text("kernel", i));
  *functions_ =
      gpu.load({headers_.begin(), headers_.end()}, "namespace boxwright::generated {\n" + source_ + "}\n", names);
}

}  // namespace boxwright::cuda
