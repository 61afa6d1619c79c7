#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/argument.h"
#include "import/call.h"
#include "import/scopes.h"
#include "import/sizes.h"
#include "import/tensors.h"

namespace boxwright::import {

/// Builds a graph from ATen calls as a program makes them: views, in-place ops, promotion and all.
///
/// The values that it takes and returns are tensors in the sense of `Tensors`, not values of the graph.
class Importer {
 public:
  Importer(Sizes::Probe probe, bool optimistic, DType default_float, bool differentiable = false);

  /// Every size of an input is a symbol, whatever its value in this call. It is `contiguous` if it is so in every call.
  Value add_input(int64_t index, DType dtype, const Ints& shape, bool contiguous);
  Value add_parameter(int64_t index, DType dtype, const Ints& shape, bool contiguous);
  Value add_constant(DType dtype, const Ints& shape, std::string data);

  /// `name` is an ATen op without its namespace or overload, such as "add_".
  static bool supports(const std::string& name);
  /// Each with the title of its group.
  static std::map<std::string, std::string> supported_names();
  Values call(const std::string& name, const Arguments& arguments, const EagerMemory& memory = kContiguousMemory);

  /// The one element of `tensor`, as a symbol.
  Expr item(Value tensor);

  /// Whether gradients pass through the calls that follow. It matters only if the graph is differentiable.
  void set_recording(bool recording) { recording_ = recording; }
  /// Whether the calls that follow draw from a GPU's generator.
  void set_draws_on_gpu(bool on_gpu) { context_.draws_on_gpu = on_gpu; }
  /// Where the calls that follow come from.
  void set_origin(std::string origin) { builder_.origin = std::move(origin); }

  Graph finish(const Values& outputs);

  Sizes& sizes() { return sizes_; }
  Scopes& scopes() { return scopes_; }
  const Tensors& tensors() const { return tensors_; }

 private:
  Argument read(const Argument& argument);
  bool cuts_gradient(Value tensor) const;
  void write(Value tensor, Value contents);
  bool all_contiguous(const Argument& argument) const;
  Values call_functional(const std::string& name, const Arguments& arguments, const EagerMemory& memory);
  Value call_into(const std::string& name, const Arguments& arguments, const EagerMemory& memory, Value target);

  Builder builder_;
  Sizes sizes_;
  Tensors tensors_{builder_};
  Call::Context context_;
  Scopes scopes_{builder_, tensors_, context_};
  bool recording_ = true;
};

}  // namespace boxwright::import
