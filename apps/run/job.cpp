#include "job.h"

#include <algorithm>
#include <cerrno>
#include <future>
#include <utility>

#include "digests.h"
#include "libraries.h"
#include "overlays/drawing.h"
#include "overlays/folder.h"
#include "photos/files.h"
#include "results/output.h"
#include "resume/resume.h"

namespace run {
namespace {

namespace fs = std::filesystem;

/// Whether the next file could not be written either.
bool is_fault_of_the_disk(const std::system_error& error) {
  const int code = error.code().value();
  return code == ENOSPC || code == EDQUOT || code == EFBIG || code == EROFS || code == EIO;
}

std::optional<Annotations> annotations_for(const Options& options, Progress& progress) {
  if (options.annotations.empty()) return std::nullopt;
  Annotations annotations = read_annotations(options.annotations);
  if (annotations.has_quoted_numbers) {
    progress.say(options.annotations.native() + R"(: ids such as "42" are written as numbers, such as 42)");
  }
  return annotations;
}

class Job {
 public:
  /// Every check comes before the first write to the results, so a run that is refused leaves them as they were.
  Job(const Options& options, Progress& progress)
      : options_(options),
        progress_(progress),
        annotations_(annotations_for(options, progress)),
        detector_(options, annotations_, progress),
        photos_(find_photos()),
        output_(options) {
    if (is_coco(options.format)) image_ids_.emplace(annotations_, photos_);
    if (!output_.file().empty()) {
      check_that_output_is_no_input();
      settings_ = {options.model,         checksum_of_model(options.model), options.score_threshold,
                   options.iou_threshold, annotations_.has_value(),         detector_.category_ids()};
    }
    if (!output_.file().empty() && options.if_present == IfPresent::resume) {
      earlier_ = resume(output_.file(), {options, settings_, photos_, detector_, image_ids_, progress});
    }
    if (!options.overlays.empty()) overlays_.emplace(options.overlays);
    std::erase_if(photos_, [&](const Photo& photo) {
      return has_record(photo) && (!overlays_ || overlays_->has(photo.short_name, earlier_.done.at(photo.identity)));
    });
  }

  int run() {
    output_.start(earlier_.end_of_records);
    if (output_.is_in_a_folder()) start_journal();

    // Each photo is decoded while the one before it is computed.
    const auto start_reading = [&](size_t index) {
      return std::async(std::launch::async, [this, &photo = photos_[index]] { return read(photo); });
    };
    std::future<Decoded> next;
    if (!photos_.empty()) next = start_reading(0);
    size_t failures = 0;
    for (size_t index = 0; index < photos_.size(); ++index) {
      progress_.show(index, photos_.size());
      std::future<Decoded> current = std::exchange(next, {});
      current.wait();
      if (index + 1 < photos_.size()) next = start_reading(index + 1);
      failures += !process(photos_[index], current);
    }
    output_.finish();
    if (failures > 0)
      progress_.say(std::to_string(failures) + " of " + std::to_string(photos_.size()) + " photos failed");
    return failures > 0 || missed_a_folder_ ? kSomePhotosFailed : 0;
  }

 private:
  struct Decoded {
    Source source;
    Feed feed;
    Image image;  // Only kept for an overlay.
  };

  std::vector<Photo> find_photos() {
    Listing listing = list_photos(options_.paths);
    for (const std::string& problem : listing.unreadable_folders) progress_.say(problem);
    for (const std::string& message : listing.left_out) progress_.say(message);
    missed_a_folder_ = !listing.unreadable_folders.empty();
    if (listing.photos.empty()) throw std::runtime_error("found no photos");
    return std::move(listing.photos);
  }

  void check_that_output_is_no_input() const {
    const auto is_output = [&](const fs::path& input) {
      std::error_code ignored;
      return fs::equivalent(input, output_.file(), ignored);
    };
    if (is_output(options_.model) || is_output(options_.annotations) ||
        std::ranges::any_of(photos_, is_output, &Photo::path)) {
      throw std::runtime_error(options_.output.native() + " is an input of this run, and cannot take its results");
    }
  }

  void start_journal() {
    try {
      journal_.emplace(output_.file(), Journal::Contents{settings_, std::move(earlier_.sources)});
    } catch (const std::system_error& error) {
      // A file can be writable in a folder that is not.
      if (error.code().value() != EROFS && is_fault_of_the_disk(error)) throw;
      progress_.say(reason_of(error) + "; --resume will have to check these results by running some photos again");
    }
  }

  bool has_record(const Photo& photo) const { return earlier_.done.contains(photo.identity); }

  Decoded read(const Photo& photo) const {
    Source source{photo.identity};
    if (journal_ || overlays_) {
      source.stamp = stamp_of_file(photo.path);
      source.digest = digest_of_file(photo.path);
    }
    Image image = read_image(photo.path, {options_.most_pixels});
    return {std::move(source), detector_.feed(image), overlays_ ? std::move(image) : Image()};
  }

  /// Whether it went well. A result that cannot be written ends the run, since the next could not be either.
  bool process(const Photo& photo, std::future<Decoded>& reading) {
    const auto fail = [&](const std::exception& error) {
      progress_.say(photo.path.native() + ": " + reason_of(error));
      return false;
    };
    Decoded decoded;
    std::string record;
    try {
      decoded = reading.get();
      const std::string image_id = image_ids_ && !has_record(photo) ? image_ids_->of(photo) : "";
      const Detections detections = detector_.detect(decoded.feed);
      if (!has_record(photo)) record = detector_.record(photo.path, image_id, detections);
      if (overlays_) draw_detections(decoded.image, detections);
    } catch (const std::exception& error) {
      return fail(error);
    }
    try {
      if (overlays_) overlays_->add(photo.short_name, decoded.source.digest, decoded.image);
    } catch (const std::system_error& error) {
      if (is_fault_of_the_disk(error)) throw;
      return fail(error);
    } catch (const std::exception& error) {
      return fail(error);
    }
    // The record goes last, as it is what tells a resumed run that the photo is done.
    if (journal_ && !record.empty()) journal_->add(digest_of_record(record, options_.format), decoded.source);
    progress_.hide();
    output_.add(record);
    return true;
  }

  const Options& options_;
  Progress& progress_;
  std::optional<Annotations> annotations_;
  Detector detector_;
  bool missed_a_folder_ = false;
  std::vector<Photo> photos_;
  Output output_;
  std::optional<ImageIds> image_ids_;
  Settings settings_;
  Earlier earlier_;
  std::optional<OverlayFolder> overlays_;
  std::optional<Journal> journal_;
};

}  // namespace

int run_job(const Options& options, Progress& progress) { return Job(options, progress).run(); }

std::string reason_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "out of memory";
  if (dynamic_cast<const TooLarge*>(&error)) return error.what() + std::string("; --max-pixels raises it");
  constexpr std::string_view kPrefix = "boxwright: ";
  const std::string_view text = error.what();
  return std::string(text.substr(text.starts_with(kPrefix) ? kPrefix.size() : 0));
}

}  // namespace run
