// How the pictures and videos that boxwright-run has drawn are told from those that it should run.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace boxwright::photos {

constexpr std::string_view kOverlayEnding = ".overlay.png";
constexpr std::string_view kVideoOverlayEnding = ".overlay.mp4";

/// For an overlay to carry. The digest is that of what it was drawn from.
std::string overlay_comment(const std::string& digest);

/// The one that a PNG or an MP4 carries. Empty for any other file.
std::string overlay_comment_in(const std::filesystem::path& path);

/// By its name or by its comment.
bool is_overlay(const std::filesystem::path& path);

}  // namespace boxwright::photos
