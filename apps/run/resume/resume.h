#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coco/image_ids.h"
#include "detector.h"
#include "libraries.h"
#include "options.h"
#include "photos/listing.h"
#include "progress.h"
#include "resume/journal.h"

namespace run {

/// How far the records of a video go.
struct RecordedVideo {
  int64_t next_frame = 0;
  bool is_finished = false;
  std::string last_record;  // Its digest.
};

/// What a run goes on from. By default, nothing.
struct Earlier {
  std::optional<int64_t> end_of_records = 0;  // As `read_records` gives it.
  std::map<std::string, std::string> done;    // The identity of each photo that has a record, and its digest if known.
  std::map<std::string, RecordedVideo> videos;  // Those of them that are videos.
  Sources sources;
};

/// The run that would add to the results.
struct Successor {
  const Options& options;
  const Settings& settings;
  const std::vector<Photo>& photos;
  Detector& detector;
  std::optional<ImageIds>& image_ids;  // Made to fit the ids that the results have.
  Progress& progress;
};

/// Reads `results`, and throws, naming what differs, unless `run` would have written the same. It writes nothing.
Earlier resume(const std::filesystem::path& results, const Successor& run);

}  // namespace run
