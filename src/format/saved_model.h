// The .bxw file, which docs/reference/format.md describes.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace boxwright::format {

constexpr int kVersion = 3;

/// A dense tensor, whose memory the caller owns.
struct Weight {
  std::string name;
  DType dtype = DType::f32;
  Ints shape;
  void* data = nullptr;
};

struct Input {
  std::string name;
  bool is_size = false;  // The caller gives an integer n, and the graph takes it as bool[0, n].
};

struct SavedModel {
  Graph graph;                  // As the importer made it.
  std::vector<Weight> weights;  // In the order of the graph's parameters.
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::string call;  // JSON: how Python's arguments and results nest.
  std::vector<std::string> class_names;
  std::map<std::string, std::string> properties;
  std::string checksum;  // Only reading gives it.
};

/// A graph that could not be read back is an Error of kind `unsupported`.
void write_model(const std::string& path, const SavedModel& model);

/// Gives the memory for one weight. It is asked only once the whole file has been checked.
using Allocate = std::function<void*(DType, const Ints& shape)>;

/// What is wrong with the file's contents is an Error of kind `model_file`, which says whether the file is truncated,
/// altered, of a newer format or no model at all.
SavedModel read_model(const std::string& path, const Allocate& allocate);

}  // namespace boxwright::format
