#pragma once

#include "runtime/program.h"

namespace boxwright::cpu {

const Backend& backend();

}  // namespace boxwright::cpu
