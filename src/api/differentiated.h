// The pipeline for a graph whose gradients are wanted.
#pragma once

#include <vector>

#include "api/executable.h"
#include "autodiff/backward.h"

namespace boxwright {

/// The forward graph is optimised first and differentiated afterwards. Backward thereby inherits its layout, and
/// forward keeps only what its fused kernels write anyway.
class Differentiated {
 public:
  /// Sources are numbered as `autodiff::Sources` says.
  struct Request {
    int64_t inputs = 0;  // How many there are.
    Ints wanted;         // The sources that want a gradient.
    Ints varying;        // Sources that are parameters, but change from call to call.
    Ints outputs;        // Those that may be given a gradient.
    SharedBackend backend = cpu::backend();
  };

  /// One direction. Varying parameters are its inputs, so that nothing is prepared again when they change.
  struct Half {
    Executable executable;
    Ints sources;  // Its inputs. Backward takes the gradients of the outputs ahead of them.
    Ints reached;  // For backward: the source whose gradient each result is.
  };

  /// A half that is not compiled yet. Forward lacks only the finishing passes, and backward lacks them all.
  struct Derived {
    Graph graph;
    Ints sources;
    Ints reached;
  };

  Differentiated(const Graph& graph, Request request);
  Differentiated(const Differentiated&) = delete;
  Differentiated& operator=(const Differentiated&) = delete;

  Half forward() const;
  /// For gradients of just these outputs. Zeros for the others would give NaN where their derivative is not finite.
  Half backward(const Ints& outputs) const;

  Derived derive_forward() const;
  Derived derive_backward(const Ints& outputs) const;

  /// The sources that backward reads, which must not change until it has run.
  const Ints& saved_sources() const { return saved_.sources; }

 private:
  /// No region of `graph` has a parameter.
  Differentiated(Request request, const Graph& graph);

  Graph with_varying_inputs(const Graph& graph, const Values& outputs, Ints& sources) const;

  Request request_;
  Graph graph_;
  autodiff::Problem problem_;
  autodiff::Saved saved_;
};

}  // namespace boxwright
