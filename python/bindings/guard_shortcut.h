// After a model's kernels, none of its Python objects is in the cache, and following routes through them waits for one
// miss after another. A shortcut lists the words of memory that made the guards hold last time, whose loads can
// overlap.
#pragma once

#include <cstdint>
#include <vector>

#include "guard.h"

namespace boxwright::python {

/// It owns nothing. An object's words come after those that show it to be still in its place, and so alive.
class Shortcut {
 public:
  /// Notes why the next guard holds, with no Python run since `value` was fetched from `source`.
  void add(const Guard& guard, PyObject* source, PyObject* value);

  /// Whether each guard that it covers would get the same object again, and hold. This runs no Python.
  bool holds() const;

  /// By guard: the value of one that it covers, or else null.
  const std::vector<PyObject*>& values() const { return values_; }

  /// The numbers of the guards that must be evaluated all the same.
  const std::vector<int>& uncovered() const { return uncovered_; }

 private:
  /// A word that must be unchanged. With a `fetch` other than `constant`, it is what that gets from `address`.
  struct Word {
    void* address;
    uint64_t content;
    PyObject* name;
    Fetch fetch;
    uint8_t size;

    bool is_fetched_again() const;
  };

  template <typename T>
  void note(T& word);
  void note_again(const Guard& guard, PyObject* source, PyObject* value);
  bool note_version_of_class(PyObject* kind);
  bool note_version_of_dict(PyObject* dict);
  bool note_fetch(const Guard& guard, PyObject* source, PyObject* value);
  bool note_check(const Guard& guard, PyObject* value);

  std::vector<Word> words_;
  std::vector<PyObject*> values_;
  std::vector<int> uncovered_;
  std::vector<bool> is_versioned_;  // By guard: its value's version is among the words.
};

}  // namespace boxwright::python
