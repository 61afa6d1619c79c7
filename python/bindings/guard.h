// One read that a capture made, in the form in which each call repeats it.
#pragma once

#include <cstdint>

#include "bindings.h"

namespace boxwright::python {

/// How a guard gets its value from that of an earlier guard, its source. A `setting` has none: its operand is a
/// function and its arguments.
enum class Fetch : uint8_t { constant, source, class_attribute, instance_dict, entry, item, attribute, call, setting };

/// What must hold of the value, given `expected`.
enum class Check : uint8_t {
  nothing,
  present,
  identical,
  equal,     // A constant of the same type and value.
  alias,     // It is the value of the guard that `expected` numbers.
  instance,  // Of exactly this class, and another object than those of the other `instance` guards.
  length,
  keys,      // A plain dict with these constants as its keys, in this order.
  function,  // Its code and its globals are these two.
  methods,   // A class whose bases and special methods are these: (mro, names, values).
  passes,    // The predicate.
};

struct Guard {
  Fetch fetch;
  Check check;
  int source;
  Py_ssize_t number;  // A length or an alias.
  PyObject* operand;
  PyObject* expected;
};

inline bool is_sequence(PyObject* value) { return PyList_Check(value) || PyTuple_Check(value); }

/// Where a list or a tuple keeps the item at this index, if it has one.
inline PyObject** place_of_item(PyObject* sequence, PyObject* index) {
  const Py_ssize_t given = PyLong_AsSsize_t(index), size = is_sequence(sequence) ? Py_SIZE(sequence) : 0;
  const Py_ssize_t at = given < 0 ? given + size : given;
  return at >= 0 && at < size ? PySequence_Fast_ITEMS(sequence) + at : nullptr;
}

}  // namespace boxwright::python
