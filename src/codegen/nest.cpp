#include "codegen/nest.h"

#include <algorithm>

namespace boxwright::codegen {
namespace {

using Kind = loops::Instruction::Kind;

class Simplifier {
 public:
  explicit Simplifier(LoopNest& nest) : nest_(nest), loop_(nest.loop) {
    for (loops::Instruction& instruction : loop_.body) {
      if (instruction.kind == Kind::load || instruction.kind == Kind::position)
        addresses_.push_back(&instruction.address);
    }
    addresses_.push_back(&loop_.store);
    const Extents folded = nest.folded();
    for (int d = 0; d < nest.rank(); ++d) {
      is_marked_.push_back(loop_.scatter ? std::ranges::count(loop_.scatter->apart, d) > 0 : folded.contains(d));
    }
  }

  void run() {
    if (loop_.reduction) address_the_output();
    for (int d = nest_.rank() - 1; d >= 0; --d) {
      if (nest_.extent(d) == 1) erase(d);
    }
    for (int d = nest_.rank() - 2; d >= 0; --d) {
      if (!continues(d)) continue;
      loop_.extents[d + 1] = argument(nest_.extent(d) * nest_.extent(d + 1));
      erase(d);
    }
    if (is_marked_.empty() || (loop_.reduction && std::ranges::count(is_marked_, true) == 0)) append_unit();
    store_marks();
  }

 private:
  loops::Argument argument(const Expr& e) {
    std::vector<Expr>& arguments = nest_.arguments;
    const auto at = static_cast<loops::Argument>(std::ranges::find(arguments, e) - arguments.begin());
    if (at == std::ssize(arguments)) arguments.push_back(e);
    return at;
  }

  void address_the_output() {
    loop_.store = {argument(0), std::vector(nest_.rank(), argument(0))};
    Expr stride = 1;
    for (int d = nest_.rank() - 1; d >= 0; --d) {
      if (is_marked_[d]) continue;
      loop_.store.strides[d] = argument(stride);
      stride = stride * nest_.extent(d);
    }
  }

  /// Whether a step along extent `d` is a whole run of the next.
  bool continues(int d) const {
    const auto is_one_run = [&](const loops::Address* address) {
      return nest_.arguments[address->strides[d]] == nest_.arguments[address->strides[d + 1]] * nest_.extent(d + 1);
    };
    return is_marked_[d] == is_marked_[d + 1] && std::ranges::all_of(addresses_, is_one_run);
  }

  void erase(int d) {
    loop_.extents.erase(loop_.extents.begin() + d);
    is_marked_.erase(is_marked_.begin() + d);
    for (loops::Address* address : addresses_) address->strides.erase(address->strides.begin() + d);
  }

  void append_unit() {
    loop_.extents.push_back(argument(1));
    is_marked_.push_back(true);
    for (loops::Address* address : addresses_) address->strides.push_back(argument(0));
  }

  void store_marks() {
    std::vector<int> marked;
    for (int d = 0; d < nest_.rank(); ++d) {
      if (is_marked_[d]) marked.push_back(d);
    }
    if (loop_.scatter) loop_.scatter->apart = marked;
    if (loop_.reduction) loop_.reduction = {loop_.reduction->op, marked.front(), marked.back() + 1};
  }

  LoopNest& nest_;
  loops::Loop& loop_;
  std::vector<loops::Address*> addresses_;
  std::vector<bool> is_marked_;  // By extent: folded by a reduction, or keeping a scatter's writes apart.
};

}  // namespace

LoopNest::LoopNest(const loops::BoundLoop& bound) : loop(bound.loop), arguments(bound.arguments) {
  Simplifier(*this).run();
  for (const loops::Instruction& instruction : loop.body) {
    Extents extents = moving(instruction.address);
    bool counts = instruction.kind == Kind::counter;
    std::vector<loops::Register> sources = instruction.operands;
    if (instruction.address.indirect) sources.push_back(*instruction.address.indirect);
    for (const loops::Register source : sources) {
      extents.insert(varies[source].begin(), varies[source].end());
      counts = counts || is_term[source];
    }
    varies.push_back(extents);
    is_term.push_back(counts && instruction.kind != Kind::sum);
  }
}

Expr LoopNest::count(const Extents& extents) const {
  Expr product = 1;
  for (const int d : extents) product = product * extent(d);
  return product;
}

Extents LoopNest::all() const { return all_but({}); }

Extents LoopNest::all_but(const Extents& extents) const {
  Extents others;
  for (int d = 0; d < rank(); ++d) {
    if (!extents.contains(d)) others.insert(d);
  }
  return others;
}

Extents LoopNest::folded() const {
  Extents extents;
  if (!loop.reduction) return extents;
  for (int d = loop.reduction->first; d < loop.reduction->last; ++d) extents.insert(d);
  return extents;
}

Extents LoopNest::moving(const loops::Address& address) const {
  Extents extents;
  for (int d = 0; d < std::ssize(address.strides); ++d) {
    if (arguments[address.strides[d]] != 0) extents.insert(d);
  }
  return extents;
}

}  // namespace boxwright::codegen
