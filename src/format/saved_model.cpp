#include "format/saved_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "format/container.h"
#include "format/vocabulary.h"
#include "ir/error.h"
#include "ir/ops.h"
#include "ir/preconditions.h"
#include "ir/regions.h"
#include "ir/text.h"

namespace boxwright::format {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr int64_t kMostLines = 1 << 18;

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

const std::string& field(const Metadata& metadata, const std::string& name) {
  if (!metadata.contains(name)) bad_input("it has no '", name, "'");
  return metadata.at(name);
}

template <class T>
T json_field(const Metadata& metadata, const std::string& name) {
  const std::string& text = field(metadata, name);
  try {
    if (is_modest_json(text)) return Json::parse(text).get<T>();
  } catch (const Json::exception&) {  // The library's message would not name the field.
  }
  bad_input("its '", name, "' is malformed");
}

/// Whether the graph takes and gives just what the rest of the model says.
void check_interface(const SavedModel& model) {
  size_t inputs = 0;
  for_each_node(model.graph, [&](const Node& node) {
    if (node.op != Op::input && node.op != Op::parameter) return;
    const auto index = static_cast<size_t>(node.as<ops::Source>().index);
    const Type& type = node.types[0];
    if (node.op == Op::input) {
      ++inputs;
      if (index >= model.inputs.size()) bad_input("input ", index, " has no name");
      if (model.inputs[index].is_size && (type.dtype != DType::boolean || type.shape.size() != 2)) {
        bad_input("input ", index, " cannot carry a size");
      }
    } else if (index >= model.weights.size() || model.weights[index].dtype != type.dtype || !is_static(type.shape) ||
               model.weights[index].shape != static_sizes(type.shape)) {
      bad_input("it has no tensor of ", type, " for parameter ", index);
    }
  });
  if (inputs != model.inputs.size() || model.graph.outputs.size() != model.outputs.size()) {
    bad_input("its names do not match the graph's inputs and outputs");
  }
}

Graph graph_from(const std::string& text) {
  if (std::ranges::count(text, '\n') > kMostLines) bad_input("the graph has more than ", kMostLines, " lines");
  Graph graph = parse_graph(text);
  check_vocabulary(graph);
  with_preconditions(graph);  // The passes, too, need attributes in range.
  return graph;
}

SavedModel model_from(const Container& container) {
  const Metadata& metadata = container.metadata;
  SavedModel model{.graph = graph_from(field(metadata, "graph")),
                   .outputs = json_field<Names>(metadata, "outputs"),
                   .call = field(metadata, "call"),
                   .class_names = json_field<Names>(metadata, "class_names"),
                   .properties = json_field<Metadata>(metadata, "properties"),
                   .checksum = field(metadata, "checksum")};
  for (const auto& [name, kind] : json_field<std::vector<std::pair<std::string, std::string>>>(metadata, "inputs")) {
    if (kind != "tensor" && kind != "size") bad_input("an input is neither a tensor nor a size");
    model.inputs.push_back({name, kind == "size"});
  }
  // Each tensor once, so that a small file cannot ask for much memory.
  auto unused = container.tensors;
  for (const std::string& name : json_field<Names>(metadata, "parameters")) {
    const auto entry = unused.extract(name);
    if (entry.empty()) bad_input("it has no tensor named '", name.substr(0, 100), "', or names it twice");
    model.weights.push_back({name, entry.mapped().dtype, entry.mapped().shape});
  }
  check_interface(model);
  return model;
}

}  // namespace

void write_model(const std::string& path, const SavedModel& model) {
  const std::string graph = to_text(in_file_vocabulary(model.graph));
  try {
    graph_from(graph);
    check_interface(model);
  } catch (const Error& error) {
    unsupported("the model cannot be saved: ", error.what());
  }
  Json inputs = Json::array();
  for (const Input& input : model.inputs) inputs.push_back(Names{input.name, input.is_size ? "size" : "tensor"});
  Names parameters(model.weights.size());
  std::ranges::transform(model.weights, parameters.begin(), &Weight::name);
  write_container(path,
                  {{"graph", graph},
                   {"parameters", text_of(parameters)},
                   {"inputs", text_of(inputs)},
                   {"outputs", text_of(model.outputs)},
                   {"call", model.call},
                   {"class_names", text_of(model.class_names)},
                   {"properties", text_of(model.properties)}},
                  model.weights, version_for(model.graph));
}

SavedModel read_model(const std::string& path, const Allocate& allocate) {
  try {
    const Container container(path);
    SavedModel model = model_from(container);
    for (Weight& weight : model.weights) {
      weight.data = allocate(weight.dtype, weight.shape);
      container.read(container.tensors.at(weight.name), weight.data);
    }
    return model;
  } catch (const Error& error) {
    if (error.kind == ErrorKind::memory) throw;
    const char* verdict = error.kind == ErrorKind::model_file ? "" : "the file holds no valid model: ";
    fail(ErrorKind::model_file, path, ": ", verdict, error.what());
  }
}

}  // namespace boxwright::format
