// What the fuzzer does with each input. A refusal is fine; whatever these throw is a fault.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace boxwright::fuzz {

/// Parses graph text. What is accepted must print as text that reads back. Gives the refusal, if any.
std::string try_text(std::string_view text);

/// Loads a model and runs it on small inputs. Gives the first refusal, if any.
///
/// An input that begins with a brace is a header, a zero byte and the tensors, and is given the length and the checksum
/// that let it in. Any other is the file as it is.
std::string try_file(std::string_view input);

/// The input for `try_file` of a model with this graph, and zeros for weights. The graph must parse.
std::string file_input(const std::string& graph);

/// Small graphs, of every op that a file can hold and every rule of the passes.
std::vector<std::string> seed_graphs();

}  // namespace boxwright::fuzz
