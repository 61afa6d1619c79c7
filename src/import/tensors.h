#pragma once

#include <map>
#include <vector>

#include "ir/builder.h"

namespace boxwright::import {

/// Functionalisation: PyTorch's mutable, aliasing tensors on top of the graph's immutable values.
///
/// A tensor is a value of a second graph, `views`, whose sources stand for storages and whose other nodes are views.
/// Reading replays a tensor's views on its storage's current value; writing runs them backwards.
class Tensors {
 public:
  struct Storage {
    Value contents;
    bool contiguous = false;
    Ints families;           // Storages that share one may be one in eager.
    bool allocated = false;  // By an op of the graph.
    int version = 0;
    bool uncertain = false;
    bool read_only = false;  // Its parts may be one another in eager.
    bool expired = false;    // It was made in a region that has ended.
  };

  /// What the storages hold on one path through the code.
  struct Memory {
    std::vector<Storage> storages;
    std::map<Value, std::pair<int, Value>> reads;  // With the storage's version at the time.
  };

  explicit Tensors(Builder& builder) : builder_(builder) {}

  /// A tensor with a storage of its own. It is `contiguous` if eager's is sure to be, in every call.
  Value create(Value contents, bool contiguous);
  /// The same, for one that an op allocates.
  Value create_result(Value contents, bool contiguous);

  /// A copy of `source` that eager may or may not have made, depending on strides that the graph does not know.
  /// The two cannot be told apart until one is written; reading the other after that is unsupported.
  Value create_maybe_alias(Value contents, Value source, bool contiguous);

  Value read(Value tensor);
  void write(Value tensor, Value contents);

  bool is_contiguous(Value tensor) const;
  /// Whether eager's tensor is sure to have a storage offset of zero.
  bool starts_its_memory(Value tensor) const;
  /// Identifies the storage.
  int64_t storage_of(Value tensor) const;
  /// Whether it was, or may have been.
  bool was_written(Value tensor) const;

  /// Whether the two may share memory in eager.
  static bool are_related(const Storage& a, const Storage& b);

  Storage& storage(int64_t index) { return memory_.storages[index]; }
  const Memory& memory() const { return memory_; }
  /// Storages that were made since keep their numbers, and weights stay usable.
  void go_back_to(const Memory& memory);

  Builder views;

 private:
  Builder& builder_;
  Memory memory_;
};

}  // namespace boxwright::import
