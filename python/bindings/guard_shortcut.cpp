#include "guard_shortcut.h"

#include <bit>
#include <cstring>

namespace boxwright::python {
namespace {

template <typename T>
[[gnu::always_inline]] inline T word_at(const void* address) {
  T content;
  std::memcpy(&content, address, sizeof(T));
  return content;
}

}  // namespace

template <typename T>
void Shortcut::note(T& word) {
  constexpr size_t kSize = sizeof word;  // NOLINT(bugprone-sizeof-expression): it may be a pointer's own size.
  static_assert(kSize == sizeof(uint32_t) || kSize == sizeof(uint64_t));
  void* address = static_cast<void*>(&word);
  words_.push_back({address, kSize == sizeof(uint32_t) ? word_at<uint32_t>(address) : word_at<uint64_t>(address),
                    nullptr, Fetch::constant, kSize});
}

void Shortcut::note_again(const Guard& guard, PyObject* source, PyObject* value) {
  words_.push_back({source, std::bit_cast<uintptr_t>(value), guard.operand, guard.fetch, 0});
}

/// Python sets it to zero whenever the class or one of its bases is changed, and never gives out a version twice.
bool Shortcut::note_version_of_class(PyObject* kind) {
  _PyType_Lookup(reinterpret_cast<PyTypeObject*>(kind), nb::str("__init__").ptr());  // Gives it one.
  auto& version = reinterpret_cast<PyTypeObject*>(kind)->tp_version_tag;
  if (version != 0) note(version);
  return version != 0;
}

/// Likewise unique, and new with each change. From Python 3.13 on, setting an attribute may leave it as it is.
bool Shortcut::note_version_of_dict([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030D0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  note(reinterpret_cast<PyDictObject*>(dict)->ma_version_tag);
#pragma GCC diagnostic pop
  return true;
#else
  return false;
#endif
}

void Shortcut::add(const Guard& guard, PyObject* source, PyObject* value) {
  const bool is_reached = guard.fetch == Fetch::constant || values_[guard.source];
  const bool is_covered = is_reached && note_fetch(guard, source, value) && note_check(guard, value);
  if (!is_covered) uncovered_.push_back(static_cast<int>(values_.size()));
  values_.push_back(is_covered ? value : nullptr);
  is_versioned_.push_back(false);
}

bool Shortcut::note_fetch(const Guard& guard, PyObject* source, PyObject* value) {
  switch (guard.fetch) {
    case Fetch::constant:
    case Fetch::source:
      return true;
    case Fetch::class_attribute:
      if (!is_versioned_[guard.source]) is_versioned_[guard.source] = note_version_of_class(source);
      return is_versioned_[guard.source];
    case Fetch::entry:
      // Another key's methods may have run Python.
      if (!PyDict_Check(source) || !(PyUnicode_CheckExact(guard.operand) || PyLong_CheckExact(guard.operand))) break;
      if (!is_versioned_[guard.source]) is_versioned_[guard.source] = note_version_of_dict(source);
      if (!is_versioned_[guard.source]) note_again(guard, source, PyDict_GetItem(source, guard.operand));
      return true;
    case Fetch::item:
      if (PyObject** place = place_of_item(source, guard.operand)) {
        note(reinterpret_cast<PyVarObject*>(source)->ob_size);
        if (PyList_Check(source)) note(reinterpret_cast<PyListObject*>(source)->ob_item);
        note(*place);
        return true;
      }
      break;
    case Fetch::instance_dict:
    case Fetch::attribute:
      // A class that cannot be changed is written in C. A value that nothing else holds was made for this fetch.
      if (guard.fetch == Fetch::attribute && !PyType_HasFeature(Py_TYPE(source), Py_TPFLAGS_IMMUTABLETYPE)) break;
      if (Py_REFCNT(value) == 1) break;
      note_again(guard, source, value);
      return true;
    case Fetch::call:
    case Fetch::setting:
      break;
  }
  return false;
}

/// Another object may since have taken the value's address, unless a dict's version vouches for it.
bool Shortcut::note_check(const Guard& guard, PyObject* value) {
  switch (guard.check) {
    case Check::identical:
    case Check::present:
      return true;
    case Check::equal:
      return value == guard.expected || (guard.fetch == Fetch::entry && is_versioned_[guard.source]);
    case Check::alias:
      return values_[guard.number] != nullptr;
    case Check::instance:
      note(value->ob_type);
      return true;
    case Check::length:
      if (PyDict_Check(value)) {
        note(reinterpret_cast<PyDictObject*>(value)->ma_used);
      } else if (is_sequence(value)) {
        note(reinterpret_cast<PyVarObject*>(value)->ob_size);
      }
      return PyDict_Check(value) || is_sequence(value);
    case Check::keys:
      return note_version_of_dict(value);
    case Check::function:
      note(reinterpret_cast<PyFunctionObject*>(value)->func_code);
      note(reinterpret_cast<PyFunctionObject*>(value)->func_globals);
      return true;
    case Check::methods:
      return note_version_of_class(value);
    case Check::nothing:
    case Check::passes:
      break;
  }
  return false;
}

bool Shortcut::Word::is_fetched_again() const {
  auto* owner = static_cast<PyObject*>(address);
  if (fetch == Fetch::entry) return std::bit_cast<uintptr_t>(PyDict_GetItem(owner, name)) == content;
  const nb::object found =
      nb::steal(fetch == Fetch::attribute ? PyObject_GetAttr(owner, name) : PyObject_GenericGetDict(owner, nullptr));
  if (!found.is_valid()) PyErr_Clear();
  return std::bit_cast<uintptr_t>(found.ptr()) == content;
}

bool Shortcut::holds() const {
  for (const Word& word : words_) {
    if (word.size == sizeof(uint64_t)) {
      if (word_at<uint64_t>(word.address) != word.content) return false;
    } else if (word.size == sizeof(uint32_t) ? word_at<uint32_t>(word.address) != word.content
                                             : !word.is_fetched_again()) {
      return false;
    }
  }
  return true;
}

}  // namespace boxwright::python
