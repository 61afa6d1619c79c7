// For memory that comes from the host program's heap, and that should serve as a `Block` does.
#pragma once

#include "runtime/memory.h"

namespace boxwright {

/// Before allocating: a size that does not fit in the memory left is an Error.
void check_room_for(int64_t bytes);

/// After allocating: gives it the contents and the kind of pages that a new `Block` for this use has.
void prepare_for(Block::Use use, std::byte* data, int64_t bytes);

}  // namespace boxwright
