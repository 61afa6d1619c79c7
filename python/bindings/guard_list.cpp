// Every call repeats the thousands of reads that its capture made. In Python that would cost a small network a tenth of
// its time.
#include <memory>
#include <unordered_set>
#include <vector>

#include "guard.h"
#include "guard_shortcut.h"

namespace boxwright::python {
namespace {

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
  nb::object evaluate(const nb::list& wanted) {
    const nb::list kept;  // Made first, since making it could start a collection, which runs Python.
    if (const std::shared_ptr<const Shortcut> shortcut = shortcut_; shortcut && shortcut->holds()) {
      if (nb::object found = evaluate_the_rest(*shortcut, wanted, kept); found.is_valid()) return found;
    }
    Values values(guards_.size());
    auto shortcut = std::make_shared<Shortcut>();
    for (size_t i = 0; i < guards_.size(); ++i) {
      const Guard& guard = guards_[i];
      values[i] = keep(fetch(guard, values), kept);
      shortcut->add(guard, values[guard.source], values[i]);
      if (!holds(guard, values[i], values)) return nb::int_(i);
    }
    if (const size_t shared = first_shared(values); shared < values.size()) return nb::int_(shared);
    addresses_ = values;
    shortcut_ = std::move(shortcut);
    return chosen(values, wanted);
  }

 private:
  using Values = std::vector<PyObject*>;

  static PyObject* keep(nb::handle value, const nb::list& kept) {
    if (value && PyList_Append(kept.ptr(), value.ptr()) != 0) throw nb::python_error();
    return value.ptr();
  }

  static nb::list chosen(const Values& values, const nb::list& wanted) {
    nb::list found;
    for (const nb::handle number : wanted) keep(values.at(PyLong_AsSize_t(number.ptr())), found);
    return found;
  }

  /// Null unless those that the shortcut leaves hold too, with the same objects as last time.
  nb::object evaluate_the_rest(const Shortcut& shortcut, const nb::list& wanted, const nb::list& kept) const {
    // Its values are only sure to be alive until Python runs.
    Values values = shortcut.values();
    for (const nb::handle number : wanted) keep(values.at(PyLong_AsSize_t(number.ptr())), kept);
    for (const int i : shortcut.uncovered()) {
      keep(values[guards_[i].source], kept);
      if (guards_[i].check == Check::alias) keep(values[guards_[i].number], kept);
    }
    for (const int i : shortcut.uncovered()) {
      const Guard& guard = guards_[i];
      values[i] = keep(fetch(guard, values), kept);
      if (!holds(guard, values[i], values)) return {};
      if (guard.check == Check::instance && (shortcut_.get() != &shortcut || values[i] != addresses_[i])) return {};
    }
    return chosen(values, wanted);
  }

  nb::object fetch(const Guard& guard, const Values& values) const {
    if (guard.fetch == Fetch::constant) return nb::borrow(guard.operand);
    PyObject* source = values[guard.source];
    switch (guard.fetch) {
      case Fetch::class_attribute:
        return class_attribute(source, guard.operand, absent_);
      case Fetch::instance_dict:
        return instance_dict(source, absent_);
      case Fetch::entry:
        return or_absent(PyDict_GetItem(source, guard.operand), absent_);
      case Fetch::item: {
        PyObject** place = place_of_item(source, guard.operand);
        return or_absent(place ? *place : nullptr, absent_);
      }
      case Fetch::attribute:
        return unless_failed(PyObject_GetAttr(source, guard.operand), absent_);
      case Fetch::call:
        return unless_failed(PyObject_CallOneArg(guard.operand, source), absent_);
      case Fetch::setting:
        return unless_failed(
            PyObject_CallObject(PyTuple_GET_ITEM(guard.operand, 0), PyTuple_GET_ITEM(guard.operand, 1)), absent_);
      default:
        return nb::borrow(source);
    }
  }

  bool holds(const Guard& guard, PyObject* value, const Values& values) const {
    switch (guard.check) {
      case Check::present:
        return value != absent_.ptr();
      case Check::identical:
        return value == guard.expected;
      case Check::equal:
        return are_equal(value, guard.expected);
      case Check::alias:
        return value == values[guard.number];
      case Check::instance:
        return reinterpret_cast<PyObject*>(Py_TYPE(value)) == guard.expected;
      case Check::length:
        return length_of(value) == guard.number;
      case Check::keys:
        return are_equal(unless_failed(PySequence_Tuple(value), absent_).ptr(), guard.expected);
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

  bool are_equal(PyObject* first, PyObject* second) const {
    return first == second || is_true(PyObject_CallFunctionObjArgs(are_equal_.ptr(), first, second, nullptr));
  }

  bool is_true(PyObject* result) const { return unless_failed(result, absent_).ptr() == Py_True; }

  bool has_its_methods(const Guard& guard, PyTypeObject* kind) const {
    const auto expected = nb::borrow<nb::tuple>(guard.expected);
    const auto names = nb::borrow<nb::tuple>(expected[1]), methods = nb::borrow<nb::tuple>(expected[2]);
    if (kind->tp_mro != PyTuple_GET_ITEM(guard.expected, 0)) return false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!class_attribute(reinterpret_cast<PyObject*>(kind), names[i], absent_).is(methods[i])) return false;
    }
    return true;
  }

  /// The code may have told two objects apart by `is`, or by keeping them in a set.
  size_t first_shared(const Values& values) const {
    std::unordered_set<PyObject*> seen;
    for (size_t i = 0; i < guards_.size(); ++i) {
      if (guards_[i].check == Check::instance && !seen.insert(values[i]).second) return i;
    }
    return guards_.size();
  }

  nb::handle absent_, are_equal_;
  std::vector<Guard> guards_;
  // Of the last time that all held.
  std::shared_ptr<const Shortcut> shortcut_;
  Values addresses_;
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
      .value("call", Fetch::call)
      .value("setting", Fetch::setting);
  nb::enum_<Check>(module, "Check")
      .value("nothing", Check::nothing)
      .value("present", Check::present)
      .value("identical", Check::identical)
      .value("equal", Check::equal)
      .value("alias", Check::alias)
      .value("instance", Check::instance)
      .value("length", Check::length)
      .value("keys", Check::keys)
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
