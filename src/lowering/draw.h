#pragma once

#include "ir/ops.h"
#include "runtime/program.h"

namespace boxwright {

/// Fills `result` from the caller's generator, on the device where eager would draw the numbers.
StepFunction drawing_into(const BufferView& result, const ops::Draw& draw, ExprTable& exprs);

}  // namespace boxwright
