// Short texts that tell whether two things are the same. They find accidents, not forgery.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace run {

std::string digest_of_text(std::string_view text);

/// Empty for what cannot be read, or can be read only once, such as a pipe.
std::string digest_of_file(const std::filesystem::path& path);

/// Changes whenever the file is written or replaced, and takes no reading.
std::string stamp_of_file(const std::filesystem::path& path);

/// The checksum that a .bxw file states, which loading has checked.
std::string checksum_of_model(const std::filesystem::path& path);

}  // namespace run
