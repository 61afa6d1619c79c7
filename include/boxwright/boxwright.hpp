// The C API for C++17 and later, with owning classes and exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "boxwright/boxwright.h"

namespace boxwright {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(boxwright_error_kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  boxwright_error_kind kind() const { return kind_; }

 private:
  boxwright_error_kind kind_;
};

template <class T>
constexpr boxwright_dtype dtype_of() {
  constexpr boxwright_dtype kDType = std::is_same_v<T, bool>      ? BOXWRIGHT_BOOL
                                     : std::is_same_v<T, uint8_t> ? BOXWRIGHT_UINT8
                                     : std::is_same_v<T, int8_t>  ? BOXWRIGHT_INT8
                                     : std::is_same_v<T, int16_t> ? BOXWRIGHT_INT16
                                     : std::is_same_v<T, int32_t> ? BOXWRIGHT_INT32
                                     : std::is_same_v<T, int64_t> ? BOXWRIGHT_INT64
                                     : std::is_same_v<T, float>   ? BOXWRIGHT_FLOAT32
                                     : std::is_same_v<T, double>  ? BOXWRIGHT_FLOAT64
                                                                  : -1;
  static_assert(kDType >= 0, "Boxwright has no dtype for this type");
  return kDType;
}

/// Describes one input or output. A size that varies is negative, and two with the same number are always equal.
struct Port {
  std::string name;
  boxwright_dtype dtype;
  std::vector<int64_t> shape;
};

/// A view of an array. It owns nothing.
class Tensor {
 public:
  /// Without `strides`, which count elements, it is dense and row-major.
  Tensor(const void* data, boxwright_dtype dtype, std::vector<int64_t> shape, std::vector<int64_t> strides = {})
      : data_(data), dtype_(dtype), shape_(std::move(shape)), strides_(std::move(strides)) {
    if (!strides_.empty() && strides_.size() != shape_.size()) {
      throw Error(BOXWRIGHT_ERROR_INPUT, "boxwright: expected a stride for each size, or none");
    }
  }

  template <class T>
  Tensor(const T* data, std::vector<int64_t> shape, std::vector<int64_t> strides = {})
      : Tensor(data, dtype_of<T>(), std::move(shape), std::move(strides)) {}

  boxwright_dtype dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  const void* bytes() const { return data_; }

  /// Throws unless T is the element type.
  template <class T>
  const T* data() const {
    if (dtype_ != dtype_of<T>()) throw Error(BOXWRIGHT_ERROR_INPUT, "boxwright: the tensor has another dtype");
    return static_cast<const T*>(data_);
  }

 private:
  friend class Model;

  const void* data_;
  boxwright_dtype dtype_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
};

/// The outputs of one run. It owns the memory that its tensors view, and may outlive the model.
class Results {
 public:
  size_t size() const { return names_.size(); }

  Tensor operator[](size_t index) const {
    const boxwright_tensor* found = boxwright_result(results_.get(), index);
    if (!found) throw Error(BOXWRIGHT_ERROR_INPUT, "boxwright: there is no output " + std::to_string(index));
    return {found->data, found->dtype, {found->shape, found->shape + found->rank}};
  }

  Tensor operator[](std::string_view name) const {
    for (size_t index = 0; index < names_.size(); ++index) {
      if (names_[index] == name) return (*this)[index];
    }
    throw Error(BOXWRIGHT_ERROR_INPUT, "boxwright: there is no output named '" + std::string(name) + "'");
  }

 private:
  friend class Model;
  Results() = default;

  std::unique_ptr<boxwright_results, void (*)(boxwright_results*)> results_{nullptr, boxwright_results_free};
  std::vector<std::string> names_;
};

/// A loaded .bxw file. Any number of threads may run it at once.
class Model {
 public:
  /// Zero threads asks for the CPUs that the process may use.
  explicit Model(const std::string& path, int threads = 0) {
    boxwright_model* loaded = nullptr;
    check(boxwright_load(path.c_str(), threads, &loaded));
    model_.reset(loaded);
    inputs_ = ports(boxwright_input);
    outputs_ = ports(boxwright_output);
  }

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  int threads() const { return boxwright_threads(model_.get()); }
  void set_threads(int threads) { check(boxwright_set_threads(model_.get(), threads)); }

  std::optional<std::string> class_name(int64_t label) const { return text(boxwright_class_name(model_.get(), label)); }
  std::optional<std::string> property(const std::string& name) const {
    return text(boxwright_property(model_.get(), name.c_str()));
  }

  Results run(const std::vector<Tensor>& inputs) const {
    std::vector<boxwright_tensor> plain;
    plain.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      plain.push_back({input.data_, input.dtype_, input.shape_.size(), input.shape_.data(),
                       input.strides_.empty() ? nullptr : input.strides_.data()});
    }
    boxwright_results* made = nullptr;
    check(boxwright_run(model_.get(), plain.data(), plain.size(), &made));
    Results results;
    results.results_.reset(made);
    for (const Port& output : outputs_) results.names_.push_back(output.name);
    return results;
  }

 private:
  static void check(boxwright_error* error) {
    const std::unique_ptr<boxwright_error, void (*)(boxwright_error*)> owned(error, boxwright_error_free);
    if (error) throw Error(boxwright_error_get_kind(error), boxwright_error_message(error));
  }

  static std::optional<std::string> text(const char* found) {
    return found ? std::optional<std::string>(found) : std::nullopt;
  }

  std::vector<Port> ports(const boxwright_port* (*port_at)(const boxwright_model*, size_t)) const {
    std::vector<Port> all;
    while (const boxwright_port* port = port_at(model_.get(), all.size())) {
      all.push_back({port->name, port->dtype, {port->shape, port->shape + port->rank}});
    }
    return all;
  }

  std::unique_ptr<boxwright_model, void (*)(boxwright_model*)> model_{nullptr, boxwright_model_free};
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace v1
}  // namespace boxwright
