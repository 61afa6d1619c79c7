#pragma once

#include <cstdint>
#include <string_view>

namespace boxwright::format {

/// The CRC-32 of zlib and PNG, continued from `so_far`. It is computed here so that the runtime links no library.
uint32_t crc32(std::string_view bytes, uint32_t so_far = 0);

}  // namespace boxwright::format
