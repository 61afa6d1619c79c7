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

/// A dense, row-major tensor somewhere in a storage.
struct Location {
  int storage = 0;
  Expr offset;  // In elements.
};

/// A loop, with the expressions that it takes as arguments.
struct BoundLoop {
  Loop loop;
  std::vector<Expr> arguments;
};

struct Task {
  const Node* node = nullptr;
  std::optional<BoundLoop> loop;  // Without one, the node runs as a kernel of its own.
  std::vector<Location> inputs;   // The node's operands, or the loop's inputs.
  std::vector<int> outputs;       // Storages. Several loops may each write a part of one.
  bool overwrites = false;        // Whether it may write where an earlier task has.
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
Schedule schedule(const Graph& graph, Constants constants, int64_t kept = 0);

}  // namespace boxwright::loops
