// Every call repeats the thousands of reads that its capture made. In Python that would cost a small network a tenth of
// its time.
#include <bit>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "bindings.h"

namespace boxwright::python {
namespace {

/// How a guard gets its value from that of an earlier guard, its source. Only `attribute` and `call` can run Python.
enum class Fetch : uint8_t { constant, source, class_attribute, instance_dict, entry, item, attribute, call };

/// What must hold of the value, given `expected`.
enum class Check : uint8_t {
  nothing,
  present,
  identical,
  equal,     // A constant of the same type and value.
  alias,     // It is the value of the guard that `expected` numbers.
  instance,  // Of exactly this class, and another object than those of the other `instance` guards.
  length,
  function,  // Its code and its globals are these two.
  methods,   // A class whose bases and special methods are these: (mro, names, values).
  passes,    // The predicate.
};

struct Guard {
  Fetch fetch;
  Check check;
  int source;
  Py_ssize_t number;  // An index, a length or an alias.
  PyObject* operand;
  PyObject* expected;
  // What made the check hold last time, which spares making it again: an address, or the version of a class.
  mutable uintptr_t known = 0;
};

nb::object or_absent(PyObject* borrowed, nb::handle absent) { return nb::borrow(borrowed ? borrowed : absent.ptr()); }

nb::object class_attribute(nb::handle kind, nb::handle name, nb::handle absent) {
  return or_absent(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(kind.ptr()), name.ptr()), absent);
}

/// An exception means that the state has changed, unless it is an interruption.
void forget_exception() {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  PyErr_Clear();
}

nb::object unless_failed(PyObject* result, nb::handle absent) {
  if (result) return nb::steal(result);
  if (PyErr_Occurred()) forget_exception();
  return nb::borrow(absent);
}

nb::object instance_dict(nb::handle owner, nb::handle absent) {
  return unless_failed(PyObject_GenericGetDict(owner.ptr(), nullptr), absent);
}

bool is_sequence(PyObject* value) { return PyList_Check(value) || PyTuple_Check(value); }

/// The length as it is stored, whatever a subclass would say.
Py_ssize_t length_of(PyObject* container) {
  if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
  if (PyAnySet_Check(container)) return PySet_GET_SIZE(container);
  return is_sequence(container) ? Py_SIZE(container) : -1;
}

/// A list of guards. The caller keeps the list that it gave alive, so that Python's collector sees all that is held.
class Guards {
 public:
  Guards(const nb::list& rows, nb::handle absent, nb::handle are_equal) : absent_(absent), are_equal_(are_equal) {
    for (const nb::handle row : rows) {
      Guard guard{.fetch = nb::cast<Fetch>(row[0]), .check = nb::cast<Check>(row[3]), .source = nb::cast<int>(row[1])};
      guard.operand = PyTuple_GET_ITEM(row.ptr(), 2);
      guard.expected = PyTuple_GET_ITEM(row.ptr(), 4);
      const bool counts = guard.check == Check::alias || guard.check == Check::length;
      guard.number = counts ? nb::cast<Py_ssize_t>(row[4]) : 0;
      guards_.push_back(guard);
    }
  }

  /// The values of the guards that `wanted` numbers, or the number of the first guard that fails.
  nb::object evaluate(const nb::list& wanted) const {
    std::vector<nb::object> values;
    values.reserve(guards_.size());
    bool has_new_instances = false;
    for (const Guard& guard : guards_) {
      const nb::object& value = values.emplace_back(fetch(guard, values));
      if (!holds(guard, value.ptr(), values)) return nb::int_(values.size() - 1);
      has_new_instances |= guard.check == Check::instance && guard.known != std::bit_cast<uintptr_t>(value.ptr());
    }
    if (has_new_instances) {
      if (const size_t shared = first_shared(values); shared < values.size()) return nb::int_(shared);
    }
    nb::list found;
    for (const nb::handle number : wanted) found.append(values.at(PyLong_AsSize_t(number.ptr())));
    return found;
  }

 private:
  nb::object fetch(const Guard& guard, const std::vector<nb::object>& values) const {
    if (guard.fetch == Fetch::constant) return nb::borrow(guard.operand);
    PyObject* source = values[guard.source].ptr();
    switch (guard.fetch) {
      case Fetch::class_attribute:
        return class_attribute(source, guard.operand, absent_);
      case Fetch::instance_dict:
        return instance_dict(source, absent_);
      case Fetch::entry:
        return or_absent(PyDict_GetItem(source, guard.operand), absent_);
      case Fetch::item: {
        const Py_ssize_t given = PyLong_AsSsize_t(guard.operand), size = is_sequence(source) ? Py_SIZE(source) : 0;
        const Py_ssize_t index = given < 0 ? given + size : given;
        return or_absent(index >= 0 && index < size ? PySequence_Fast_GET_ITEM(source, index) : nullptr, absent_);
      }
      case Fetch::attribute:
        return unless_failed(PyObject_GetAttr(source, guard.operand), absent_);
      case Fetch::call:
        return unless_failed(PyObject_CallOneArg(guard.operand, source), absent_);
      default:
        return nb::borrow(source);
    }
  }

  bool holds(const Guard& guard, PyObject* value, const std::vector<nb::object>& values) const {
    switch (guard.check) {
      case Check::present:
        return value != absent_.ptr();
      case Check::identical:
        return value == guard.expected;
      case Check::equal:
        return value == guard.expected ||
               is_true(PyObject_CallFunctionObjArgs(are_equal_.ptr(), value, guard.expected, nullptr));
      case Check::alias:
        return value == values[guard.number].ptr();
      case Check::instance:
        return reinterpret_cast<PyObject*>(Py_TYPE(value)) == guard.expected;
      case Check::length:
        return length_of(value) == guard.number;
      case Check::function:
        return PyFunction_GET_CODE(value) == PyTuple_GET_ITEM(guard.expected, 0) &&
               PyFunction_GET_GLOBALS(value) == PyTuple_GET_ITEM(guard.expected, 1);
      case Check::methods:
        return has_its_methods(guard, reinterpret_cast<PyTypeObject*>(value));
      case Check::passes:
        return is_true(PyObject_CallOneArg(guard.expected, value));
      default:
        return true;
    }
  }

  bool is_true(PyObject* result) const { return unless_failed(result, absent_).ptr() == Py_True; }

  /// Python gives a class a new version, or none, whenever it or one of its bases is changed.
  bool has_its_methods(const Guard& guard, PyTypeObject* kind) const {
    if (guard.known != 0 && kind->tp_version_tag == guard.known && is_versioned(kind)) return true;
    const auto expected = nb::borrow<nb::tuple>(guard.expected);
    const auto names = nb::borrow<nb::tuple>(expected[1]), methods = nb::borrow<nb::tuple>(expected[2]);
    if (kind->tp_mro != PyTuple_GET_ITEM(guard.expected, 0)) return false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!class_attribute(reinterpret_cast<PyObject*>(kind), names[i], absent_).is(methods[i])) return false;
    }
    guard.known = is_versioned(kind) ? kind->tp_version_tag : 0;
    return true;
  }

  static bool is_versioned(PyTypeObject* kind) {
    return PY_VERSION_HEX >= 0x030D0000 || PyType_HasFeature(kind, Py_TPFLAGS_VALID_VERSION_TAG);
  }

  /// The code may have told two objects apart by `is`, or by keeping them in a set.
  size_t first_shared(const std::vector<nb::object>& values) const {
    std::unordered_set<PyObject*> seen;
    for (size_t i = 0; i < guards_.size(); ++i) {
      if (guards_[i].check == Check::instance && !seen.insert(values[i].ptr()).second) return i;
    }
    for (size_t i = 0; i < guards_.size(); ++i) {
      if (guards_[i].check == Check::instance) guards_[i].known = std::bit_cast<uintptr_t>(values[i].ptr());
    }
    return guards_.size();
  }

  nb::handle absent_, are_equal_;
  std::vector<Guard> guards_;
};

}  // namespace

void bind_guards(nb::module_& module) {
  nb::enum_<Fetch>(module, "Fetch")
      .value("constant", Fetch::constant)
      .value("source", Fetch::source)
      .value("class_attribute", Fetch::class_attribute)
      .value("instance_dict", Fetch::instance_dict)
      .value("entry", Fetch::entry)
      .value("item", Fetch::item)
      .value("attribute", Fetch::attribute)
      .value("call", Fetch::call);
  nb::enum_<Check>(module, "Check")
      .value("nothing", Check::nothing)
      .value("present", Check::present)
      .value("identical", Check::identical)
      .value("equal", Check::equal)
      .value("alias", Check::alias)
      .value("instance", Check::instance)
      .value("length", Check::length)
      .value("function", Check::function)
      .value("methods", Check::methods)
      .value("passes", Check::passes);
  nb::class_<Guards>(module, "Guards")
      .def(nb::init<const nb::list&, nb::handle, nb::handle>())
      .def("evaluate", &Guards::evaluate);

  module.def(
      "class_attribute",
      [](const nb::type_object& kind, const nb::str& name, nb::handle absent) {
        return class_attribute(kind, name, absent);
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def("instance_dict", instance_dict, nb::arg().none(), nb::arg().none());
  module.def("has_plain_attributes", [](const nb::type_object& kind) {
    return reinterpret_cast<PyTypeObject*>(kind.ptr())->tp_getattro == PyObject_GenericGetAttr;
  });
}

}  // namespace boxwright::python
