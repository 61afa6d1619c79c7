// What this program shares with the Python package, it calls by its short names.
#pragma once

namespace boxwright::photos {}
namespace boxwright::records {}

namespace run {

using namespace boxwright::photos;
using namespace boxwright::records;

}  // namespace run
