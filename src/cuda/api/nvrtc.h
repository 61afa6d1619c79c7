#pragma once

#include <string>

namespace boxwright::cuda {

/// An image for the driver to load, made by the NVRTC at `library`. `architecture` is 80 for sm_80. It needs no GPU.
std::string compile(const std::string& library, const std::string& source, int architecture);

}  // namespace boxwright::cuda
