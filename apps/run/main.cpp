#include <csignal>
#include <future>
#include <set>
#include <utility>

#include "detections.h"
#include "feeder.h"
#include "images/files.h"
#include "options.h"
#include "photos.h"
#include "progress.h"
#include "results/output.h"
#include "results/overlay.h"

namespace run {
namespace {

std::string reason_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "out of memory";
  constexpr std::string_view kPrefix = "boxwright: ";
  const std::string_view text = error.what();
  return std::string(text.substr(text.starts_with(kPrefix) ? kPrefix.size() : 0));
}

class Job {
 public:
  Job(const Options& options, Progress& progress)
      : options_(options),
        progress_(progress),
        model_(options.model, options.threads),
        feeder_(model_),
        roles_(model_) {
    const bool needs_boxes = options.format == Format::coco || !options.overlays.empty();
    if ((needs_boxes && !roles_.is_detector()) || (options.score_threshold && !roles_.scores)) {
      throw std::runtime_error("these options need a model whose outputs include boxes, scores and labels");
    }
  }

  int run() {
    std::vector<Photo> photos = find_photos();
    if (options_.format == Format::coco) ids_.emplace(photos, options_.annotations, model_);
    Output output(options_);
    leave_out_earlier(photos, output.earlier());

    // Each photo is decoded while the one before it is computed.
    const auto start_reading = [&](size_t index) {
      return std::async(std::launch::async, [this, &photo = photos[index]] { return read(photo); });
    };
    std::future<Decoded> next;
    if (!photos.empty()) next = start_reading(0);
    size_t failures = 0;
    for (size_t index = 0; index < photos.size(); ++index) {
      progress_.show(index, photos.size());
      std::future<Decoded> current = std::exchange(next, {});
      current.wait();
      if (index + 1 < photos.size()) next = start_reading(index + 1);
      failures += !process(photos[index], current, output);
    }
    output.finish();
    if (failures > 0)
      progress_.say(std::to_string(failures) + " of " + std::to_string(photos.size()) + " photos failed");
    return failures > 0 || missed_a_folder_ ? kSomePhotosFailed : 0;
  }

 private:
  struct Decoded {
    Feed feed;
    Image image;  // Only kept for an overlay.
  };

  std::vector<Photo> find_photos() {
    Listing listing = list_photos(options_.paths, options_.overlays);
    for (const std::string& problem : listing.unreadable_folders) progress_.say(problem);
    missed_a_folder_ = !listing.unreadable_folders.empty();
    if (listing.photos.empty()) throw std::runtime_error("found no JPEG or PNG files");
    if (listing.other_files > 0) {
      progress_.say("files left out as neither JPEG nor PNG: " + std::to_string(listing.other_files));
    }
    return std::move(listing.photos);
  }

  void leave_out_earlier(std::vector<Photo>& photos, const std::vector<Subject>& earlier) const {
    std::set<std::string> done;
    std::set<int64_t> taken;
    for (const Subject& subject : earlier) {
      done.insert(identity_of(subject.photo));
      if (subject.image_id) taken.insert(*subject.image_id);
    }
    std::erase_if(photos, [&](const Photo& photo) { return done.contains(identity_of(photo.path)); });
    for (const Photo& photo : photos) {
      if (const auto id = ids_ ? ids_->image(photo.path) : std::nullopt; id && taken.contains(*id)) {
        throw std::runtime_error("cannot resume: the image_id of " + photo.path.native() +
                                 " is another photo's in the results; give the same photos, or --annotations");
      }
    }
  }

  Decoded read(const Photo& photo) const {
    if (ids_ && !ids_->image(photo.path)) throw std::runtime_error("the annotations list no image of this name");
    Image image = read_image(photo.path, options_.most_pixels);
    return {feeder_(image), options_.overlays.empty() ? Image() : std::move(image)};
  }

  /// Whether it went well. A result that cannot be written ends the run, since the next could not be either.
  bool process(const Photo& photo, std::future<Decoded>& reading, Output& output) {
    Decoded decoded;
    std::string record;
    try {
      decoded = reading.get();
      const Detections detections(model_, roles_, model_.run(decoded.feed.inputs), options_.score_threshold);
      record = ids_ ? coco_record(photo.path, detections, *ids_) : json_lines_record(photo.path, detections);
      if (!options_.overlays.empty()) draw_detections(decoded.image, detections);
    } catch (const std::exception& error) {
      progress_.say(photo.path.native() + ": " + reason_of(error));
      return false;
    }
    // The record goes last, as it is what tells a resumed run that the photo is done.
    if (!options_.overlays.empty()) {
      write_image(options_.overlays / (photo.short_name.native() + ".overlay.png"), decoded.image);
    }
    progress_.hide();
    output.add(record);
    return true;
  }

  const Options& options_;
  Progress& progress_;
  boxwright::Model model_;
  Feeder feeder_;
  Roles roles_;
  std::optional<CocoIds> ids_;
  bool missed_a_folder_ = false;
};

}  // namespace
}  // namespace run

int main(int count, char** arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error like a full disk.
  run::Progress progress;
  try {
    const auto parsed = run::parse_options(count, arguments);
    const auto* options = std::get_if<run::Options>(&parsed);
    return options ? run::Job(*options, progress).run() : std::get<int>(parsed);
  } catch (const std::exception& error) {
    progress.say(run::reason_of(error));
    return run::kRunFailed;
  }
}
