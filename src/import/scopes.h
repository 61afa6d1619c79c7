#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "import/argument.h"
#include "import/call.h"
#include "import/tensors.h"

namespace boxwright::import {

/// Gathers the calls on one side of a branch, or in the body of a loop, and makes an `if` or a `map` of them.
///
/// All nodes go to the one builder. A scope notes which are its own, and what it did to storages and to facts, so that
/// the capture can go back to where it began. Arguments here are tensors, in the sense of `Tensors`, or numbers.
class Scopes {
 public:
  struct Scope {
    Expr condition;  // Under which it runs.
    std::vector<const Node*> nodes;
    Tensors::Memory memory;
    Sizes::Knowledge knowledge;
    std::map<Value, Value> positions;
  };

  /// The body of a loop, once it has begun.
  struct Body {
    Expr count;
    Expr index;
    Argument::List initial;
    Argument::List before;  // What stands for each of those in an iteration.
    Values placeholders;    // For those, and then for the storages.
    Ints storages;          // Those that iterations write to.
  };

  Scopes(Builder& builder, Tensors& tensors, Call::Context& context)
      : builder_(builder), tensors_(tensors), context_(context), sizes_(context.sizes) {}

  void open(const Expr& condition);
  /// All is then as it was before the scope was opened.
  Scope close();

  /// Closes the side that `then` is the opposite of. Gives for each pair its first after `then`, and else its second.
  /// None counts as an empty tensor. The storages get what either side wrote to them.
  Argument::List join(const Scope& then, const std::vector<std::pair<Argument, Argument>>& pairs);

  /// Opens the body of a loop that runs `count` times, and carries `initial` and whatever `earlier` tries wrote to.
  Body open_body(const Expr& count, const Argument::List& initial, const std::optional<Scope>& earlier);
  /// Whether the open body writes to no storage but those that it carries.
  bool is_settled(const Body& body) const;
  /// Closes it. Gives the carried values after the last iteration, and then each of `collected` joined along axis 0.
  Argument::List close_body(const Body& body, const Argument::List& after, const Values& collected);

  /// `tensor` as a read-only one that, in eager, is or holds `sources`.
  Value borrowed(Value tensor, const Values& sources);

  /// What `outputs` and the effects need, of the nodes outside all scopes.
  Graph graph_of(const Values& outputs);

 private:
  void gather_nodes();
  Scope leave();
  void enter(Scope scope);
  Value value_of(const Argument& argument);
  Expr number_in(Value scalar);
  const Tensors::Storage& storage_in(const Tensors::Memory& memory, const Argument& tensor) const;
  Value tensor_for(Value contents, const std::vector<std::pair<const Tensors::Memory*, Argument>>& sources);

  Builder& builder_;
  Tensors& tensors_;
  Call::Context& context_;
  Sizes& sizes_;
  std::vector<Scope> outer_;
  Expr condition_;
  std::vector<const Node*> nodes_;
  std::vector<const Node*> constants_;  // They belong to no scope: a weight may first be used in one.
  size_t gathered_ = 0;
};

}  // namespace boxwright::import
