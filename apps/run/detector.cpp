#include "detector.h"

#include "results/records.h"

namespace run {

Detector::Detector(const Options& options, const std::optional<Annotations>& annotations, Progress& progress)
    : options_(options),
      model_(options.model, options.threads),
      feeder_(model_),
      roles_(model_),
      categories_(annotations, model_, progress) {
  const bool needs_boxes = is_coco(options.format) || !options.overlays.empty();
  if ((needs_boxes && !roles_.is_detector()) || (options.score_threshold && !roles_.scores)) {
    throw std::runtime_error("these options need a model whose outputs include boxes, scores and labels");
  }
  if (options.format == Format::coco_segm && !roles_.masks) {
    throw std::runtime_error("--format coco-segm needs a model whose outputs include masks");
  }
  if (!is_coco(options.format) &&
      fields().size() <= model_.outputs().size() + (roles_.labels && model_.class_name(0))) {
    throw std::runtime_error(R"(an output of the model is called "file" or "names", which a record has already)");
  }
}

Detections Detector::detect(const Feed& feed) const {
  return {model_, roles_, model_.run(feed.inputs), options_.score_threshold};
}

std::string Detector::record(const std::filesystem::path& photo, const std::string& image_id,
                             const Detections& detections) {
  return is_coco(options_.format) ? coco_record(options_.format, photo, image_id, detections, categories_)
                                  : json_lines_record(photo, detections);
}

std::set<std::string> Detector::fields() const { return record_fields(options_.format, model_, roles_); }

}  // namespace run
