// Fusion: turns a graph into an ordered list of kernel calls and loops over explicit storage. It knows no target.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "loops/loop.h"

namespace boxwright::loops {

/// Memory that holds `value`, dense and row-major.
struct Storage {
  enum class Kind { input, constant, temporary, output };

  Kind kind = Kind::temporary;
  Value value;
};

/// A row-major tensor somewhere in a storage.
struct Location {
  int storage = 0;
  Expr offset;  // In elements.
  /// The elements from one row of the last axis to the next, where that is a slice of a longer one. 0 if it is dense.
  int64_t pitch = 0;

  Shape strides(Shape shape) const;
};

/// Whether a node's kernel can be given a pitch for one of its operands, or for its `kResult`.
using TakesPitch = bool (*)(const Node& node, int operand);
constexpr int kResult = -1;

/// A loop, with the expressions that it takes as arguments.
struct BoundLoop {
  Loop loop;
  std::vector<Expr> arguments;
};

struct Task {
  const Node* node = nullptr;
  std::optional<BoundLoop> loop;  // Without one, the node runs as a kernel of its own.
  std::vector<Location> inputs;   // The node's operands, or the loop's inputs.
  std::vector<int> outputs;       // Storages. Several tasks may each write a part of one.
  bool overwrites = false;        // Whether it may write where an earlier task has.
  std::optional<Location> piece;  // Where a kernel's one result lies, if that is a piece of a concat.
};

struct Schedule {
  std::vector<Storage> storages;
  std::vector<Task> tasks;
  std::vector<int> outputs;    // A storage of its own for each output of the graph that is not kept.
  std::vector<Location> kept;  // Each in a temporary, which may hold several.
};

enum class Constants {
  fold,     // What depends only on parameters is a constant storage, for the caller to fill beforehand.
  compute,  // Only parameters and literals are. This is how those storages get filled.
};

/// The last `kept` outputs of `graph` stay wherever they are computed. The result points into `graph`.
/// Without `takes_pitch`, every tensor is dense.
Schedule schedule(const Graph& graph, Constants constants, int64_t kept = 0, TakesPitch takes_pitch = nullptr);

}  // namespace boxwright::loops
