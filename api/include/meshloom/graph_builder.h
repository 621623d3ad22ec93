#pragma once

// Building a module in code. For ops that are not here, write HLO text.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <meshloom/meshloom.h>

namespace meshloom {

// The mesh axes that split each dimension: "" for none, "data", or "data,model" for several, major
// first. An empty list leaves a parameter's sharding to the compiler.
using PartitionSpec = std::vector<std::string>;

// The first error sticks: later calls give placeholders, and Build returns it. For one thread.
class GraphBuilder {
 public:
  // Belongs to the builder that made it.
  class Node {
   private:
    friend class GraphBuilder;
    uint64_t builder_ = 0;
    size_t index_ = 0;
  };
  using Nodes = std::vector<Node>;
  using Ints = std::vector<int64_t>;

  // Names and sizes of the mesh's axes, such as {{"data", 2}, {"model", 4}}.
  explicit GraphBuilder(const std::vector<std::pair<std::string, int64_t>>& mesh = {});
  ~GraphBuilder();

  Node Parameter(std::string name, DType type, Ints dims, const PartitionSpec& sharding = {});
  Node Constant(const Array& value);
  Node Scalar(DType type, double value);
  // The same value, with this sharding.
  Node Constrain(Node x, const PartitionSpec& sharding);
  // The same value in pinned host memory, or back from there. A result stays where it is.
  Node ToHost(Node x);
  Node ToDevice(Node x);

  // By its name in HLO, such as "tanh", "add" or "select". A scalar beside an array is broadcast.
  Node Elementwise(const std::string& op, const Nodes& operands);
  Node Compare(const std::string& direction, Node a, Node b);  // "EQ", "NE", "LT", "LE", "GT", "GE"
  Node Convert(Node x, DType type);

  // Dimension i of x becomes dimension `positions[i]` of the result.
  Node Broadcast(Node x, Ints dims, Ints positions = {});
  Node Reshape(Node x, Ints dims);
  Node Transpose(Node x, Ints permutation);
  Node Slice(Node x, int64_t dim, int64_t start, int64_t limit);
  Node Concatenate(const Nodes& parts, int64_t dim);

  // HLO's dot. The result has the batch dimensions, then the rest of a's, then the rest of b's.
  Node Dot(Node a, Node b, Ints a_contracting, Ints b_contracting, Ints a_batch = {},
           Ints b_batch = {});
  // With "add", "multiply", "maximum", "minimum", "and" or "or".
  Node Reduce(const std::string& op, Node x, Ints dims);
  // See <meshloom/custom_call.h>.
  Node CustomCall(std::string target, const Nodes& operands, DType type, Ints dims,
                  std::string config = "");

  // Says that the argument for `parameter` is in pinned host memory.
  void KeepOnHost(Node parameter);
  // Lets result number `result` take the memory of `parameter`.
  void Donate(Node parameter, int64_t result);
  absl::StatusOr<HloModule> Build(const Nodes& results);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace meshloom
