// Every call checks some thousands of module attributes. In Python that would cost a small network a tenth of its time.
#include <utility>
#include <vector>

#include "bindings.h"

namespace boxwright::python {
namespace {

/// Tells whether dicts still hold the very keys and values that they did. The caller keeps all of those alive.
class DictWatch {
 public:
  explicit DictWatch(const nb::list& dicts) {
    for (const nb::handle dict : dicts) {
      dicts_.emplace_back(dict.ptr(), PyDict_Size(dict.ptr()));
      Entry entry;
      for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &entry.first, &entry.second);) entries_.push_back(entry);
    }
  }

  bool unchanged() const {
    auto expected = entries_.begin();
    for (const auto& [dict, size] : dicts_) {
      if (PyDict_GET_SIZE(dict) != size) return false;
      Entry entry;
      for (Py_ssize_t at = 0; size > 0 && PyDict_Next(dict, &at, &entry.first, &entry.second);) {
        if (entry != *expected++) return false;
      }
    }
    return true;
  }

 private:
  using Entry = std::pair<PyObject*, PyObject*>;

  std::vector<std::pair<PyObject*, Py_ssize_t>> dicts_;
  std::vector<Entry> entries_;
};

}  // namespace

void bind_dict_watch(nb::module_& module) {
  nb::class_<DictWatch>(module, "DictWatch").def(nb::init<const nb::list&>()).def("unchanged", &DictWatch::unchanged);
}

}  // namespace boxwright::python
