#pragma once

// The host program: every step that a device takes, each on a stream. All devices run the same one.

#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/mesh/device_groups.h"
#include "ir/origin.h"
#include "ir/signature.h"
#include "ir/values/literal.h"
#include "runtime/host/view.h"
#include "runtime/kernel/kernel.h"

namespace meshloom {

// Steps on one stream run in order; only events order steps on different streams.
enum class Stream : uint8_t { kCompute, kCommunication, kCopy };
inline constexpr Stream kStreams[] = {Stream::kCompute, Stream::kCommunication, Stream::kCopy};
inline constexpr int kStreamCount = std::size(kStreams);
// Those whose steps are transfers, which run beside the compute stream's.
inline constexpr Stream kLinkStreams[] = {Stream::kCommunication, Stream::kCopy};

inline constexpr int64_t kBufferAlignment = 256;

struct Buffer {
  enum class Kind : uint8_t {
    kArgument,  // Written only if donated.
    kResult,
    kConstant,
    kTemporary,  // Lives in its space's arena between its allocate and its free.
  };

  Kind kind = Kind::kTemporary;
  std::string name;
  int64_t bytes = 0;
  int64_t arena_offset = 0;         // Of a temporary.
  std::optional<Literal> contents;  // Of a constant; absent if the text elided it.
  bool may_be_unwritten = false;    // The graph called it uninitialized, and may read it as such.
  MemorySpace space = MemorySpace::kDevice;
};

inline int64_t DeviceBytes(const Buffer& buffer) {
  return buffer.space == MemorySpace::kDevice ? buffer.bytes : 0;
}

// Uploads open the program and downloads close it. Each moves a whole buffer: one dense shard.
struct Upload {
  int64_t argument = 0;
  BufferId buffer = -1;
};

struct Download {
  int64_t result = 0;
  BufferId buffer = -1;
};

// The arena is planned, so these two do no work: they bound a temporary's life, for the verifier.
struct Allocate {
  BufferId buffer = -1;
};

struct Free {
  BufferId buffer = -1;
};

// The kernel gets the address of each view, which covers all that it accesses there.
struct Launch {
  int kernel = -1;
  std::vector<View> arguments;
  std::vector<HostExpr> scalars;
  double flops = 0;  // Of the contractions that it works out.
};

enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };

// out = activation(scale * lhs . rhs + addend + bias), accumulated in f32, f64 or s32.
//
// The views are lhs[batch..., m, k], rhs[batch..., k, n] and out[batch..., m, n]. No dimension is
// zero. In each, one of the last two strides is 1 and the other is at least that dimension's size;
// in out it is the last. A batch stride of zero reuses an operand. CUDA programs have at most one
// batch dimension.
//
// lhs and rhs have one type, unless both are 8-bit floats. out has that type too, or f32 for
// narrow floats; s8 gives s32, and 8-bit floats give f16, bf16 or f32.
struct MatrixProduct {
  View lhs;
  View rhs;
  std::optional<View> out;  // Absent only with an epilogue.
  double scale = 1;
  std::optional<View> lhs_scale;  // f32 scalars on the device that multiply 8-bit float operands.
  std::optional<View> rhs_scale;
  std::optional<View> addend;  // Like out; it may be out.
  std::optional<View> bias;    // [n], dense, of out's type.
  Activation activation = Activation::kNone;

  // CPU only: a one-section tile kernel without reductions that takes the result as its argument
  // while a tile is in cache, and does the storing. Its dimensions are a split of
  // [batch..., m, n], and the last `epilogue_column_rank` of them make up n.
  std::optional<Launch> epilogue;
  int epilogue_column_rank = 1;
};

// Independent products in one call. Siblings have the same lhs or the same rhs.
struct Matmul {
  std::vector<MatrixProduct> products;
  bool allow_tf32 = false;
};

// Both views are dense. With n devices in a group, the larger one is n blocks, in rank order. They
// are disjoint, or in place as NCCL defines it.
struct Transfer {
  View send;
  View receive;
  DevicePairs pairs;  // Of a permute. A device that is no pair's target receives zeros.
};

// Transfers in one grouped call. Reductions are on types that NCCL has, other than 8-bit floats.
struct Collective {
  using Kind = CollectiveKind;
  enum class Combiner : uint8_t { kSum, kProduct, kMinimum, kMaximum };

  Kind kind = Kind::kAllGather;
  DeviceGroups groups;  // Equal in size and covering every device; unused by a permute.
  Combiner combiner = Combiner::kSum;
  std::vector<Transfer> transfers;
  // Of a ragged all-to-all: RaggedExchange::lists, as dense s64. Its one transfer has views of
  // [rows, columns], and leaves alone the rows that nothing arrives in.
  std::optional<View> ragged_lists;
};

// The only step that touches host memory. The views have one type and size and are disjoint, and
// at least one of them is there.
struct HostCopy {
  View from;
  View to;
};

// An opaque call, on dense views.
struct CustomCall {
  std::string target;
  std::string config;
  std::vector<View> inputs;
  std::vector<View> outputs;
};

struct Record {
  int event = 0;
};

// Waits for the latest record of the event that comes before it in the program.
struct Wait {
  int event = 0;
};

struct Step;
using Block = std::vector<Step>;

// Runs `body` `trips` times. If that is unknown, it runs `condition`, reads `predicate` back on
// its stream, and goes on while that is true.
struct Loop {
  int counter = 0;
  std::optional<int64_t> trips;
  Block condition;
  std::optional<View> predicate;
  Block body;
};

// Reads the s32 `selector` back on its stream and runs that branch, or the last if there is none.
struct Branch {
  View selector;
  std::vector<Block> branches;
};

struct Step {
  int id = 0;  // Unique in the program, and below its step_count.
  Stream stream = Stream::kCompute;
  OriginPtr origin;
  std::variant<Upload, Download, Allocate, Free, Launch, Matmul, Collective, CustomCall, Record,
               Wait, Loop, Branch, HostCopy>
      action;
};

// It starts and ends with every stream idle.
struct HostProgram {
  std::string name;
  int64_t device_count = 1;
  Signature signature;
  std::vector<Donation> donations;  // Each names its result.
  std::vector<Kernel> kernels;
  std::vector<Buffer> buffers;
  Block steps;

  int64_t arena_bytes = 0;
  int step_count = 0;
  int event_count = 0;
  int counter_count = 0;
  int windowed_loops = 0;
  int64_t host_arena_bytes = 0;
  int64_t workspace_bytes = 0;  // What the target's backend takes on a device, beside the buffers.

  bool OnHost(BufferId buffer) const { return buffers[buffer].space == MemorySpace::kHost; }
};

// Visits the views of a step itself, not those in its blocks. A backend is given their addresses
// in this order: that of the fields above, absent ones skipped.
void ForEachView(const Step& step, absl::Span<const Kernel> kernels,
                 absl::FunctionRef<void(const View&, Access)> visit);

// Visits every step in program order, a loop or branch before the steps inside it.
void ForEachStep(const Block& block, absl::FunctionRef<void(const Step&)> visit);
// The same for one step and those inside it.
void ForEachNestedStep(const Step& step, absl::FunctionRef<void(const Step&)> visit);

}  // namespace meshloom
