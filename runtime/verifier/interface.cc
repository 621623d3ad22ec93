// The signature, the buffers, and the uploads and downloads that join them.

#include <algorithm>
#include <variant>
#include <vector>

#include "ir/limits.h"
#include "ir/mesh/sharding.h"
#include "ir/mesh/shards.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

constexpr int64_t kMaxBufferBytes = 8 * kMaxElements;

bool IsSoundMesh(const Mesh& mesh, int64_t device_count) {
  int64_t positions = 1;
  for (const MeshAxis& axis : mesh.axes) {
    if (axis.size < 1) return false;
    positions = CappedProduct(positions, axis.size);
  }
  return positions == std::max<int64_t>(mesh.devices.size(), 1) &&
         std::ranges::all_of(mesh.devices, [&](int64_t id) { return InRange(id, device_count); });
}

bool IsSound(const Sharding& sharding, int64_t rank, int64_t device_count) {
  if (sharding.mesh == nullptr || sharding.dims.size() != rank) return false;
  const Mesh& mesh = *sharding.mesh;
  Axes used = sharding.unreduced;
  used.insert(used.end(), sharding.manual.begin(), sharding.manual.end());
  for (const DimSharding& dim : sharding.dims) {
    used.insert(used.end(), dim.axes.begin(), dim.axes.end());
  }
  int64_t parts = 1;
  for (const AxisRef& ref : used) {
    if (!InRange(ref.axis, mesh.axes.size()) || ref.pre_size < 1 || ref.size < 1 ||
        mesh.axes[ref.axis].size % CappedProduct(ref.pre_size, ref.size) != 0) {
      return false;
    }
    parts = CappedProduct(parts, ref.size);
  }
  return parts <= device_count && IsSoundMesh(mesh, device_count);
}

absl::Status CheckSpecs(absl::Span<const ArraySpec> specs, int64_t device_count) {
  for (const ArraySpec& spec : specs) {
    if (!spec.shape.is_array()) return InternalError("'", spec.name, "' is not an array");
    if (spec.sharding != nullptr && !IsSound(*spec.sharding, spec.shape.rank(), device_count)) {
      return InternalError("the sharding of '", spec.name, "' does not fit it or the devices");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckBuffers(const HostProgram& program) {
  for (const int64_t bytes :
       {program.arena_bytes, program.host_arena_bytes, program.workspace_bytes}) {
    if (!InRange(bytes, 64 * kMaxBufferBytes))
      return InternalError("the arena's size is impossible");
  }
  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (!InRange(buffer.bytes, kMaxBufferBytes + 1)) {
      return InternalError("the size of b", id, " is impossible");
    }
    if (buffer.contents && buffer.contents->byte_size() != buffer.bytes) {
      return InternalError("b", id, " is not the size of its contents");
    }
    if (buffer.kind == Buffer::Kind::kConstant && program.OnHost(id)) {
      return InternalError("b", id, " is a constant in host memory");
    }
    const int64_t arena_bytes = program.OnHost(id) ? program.host_arena_bytes : program.arena_bytes;
    if (buffer.kind == Buffer::Kind::kTemporary &&
        (!InRange(buffer.arena_offset, arena_bytes - buffer.bytes + 1) ||
         buffer.arena_offset % kBufferAlignment != 0)) {
      return InternalError("b", id, " is misaligned, or outside the arena");
    }
  }
  return absl::OkStatus();
}

// Ids index tables that are sized by the program's counts.
absl::Status CheckCounts(const HostProgram& program) {
  if (!InRange(program.device_count - uint64_t{1}, kMaxDevices)) {
    return InternalError("it is for ", program.device_count, " devices");
  }
  int64_t steps = 0;
  ForEachStep(program.steps, [&steps](const Step& /*step*/) { ++steps; });
  constexpr int64_t kSpareIds = 1 << 16;
  for (const int count : {program.step_count, program.event_count, program.counter_count}) {
    if (!InRange(count, 16 * steps + kSpareIds)) {
      return InternalError("a count of steps, events or counters is impossible");
    }
  }
  return absl::OkStatus();
}

// The buffer that stands for each argument or result, and the reverse.
class Bindings {
 public:
  Bindings(absl::Span<const ArraySpec> specs, const HostProgram& program)
      : specs_(specs),
        buffers_(program.buffers),
        buffer_of_(specs.size(), -1),
        index_of_(buffers_.size(), -1) {}

  absl::Status Add(int64_t index, BufferId buffer) {
    if (!InRange(index, specs_.size()) || !InRange(buffer, buffers_.size())) {
      return InternalError("there is no such array or buffer");
    }
    if (buffer_of_[index] >= 0 || index_of_[buffer] >= 0) {
      return InternalError("the array or its buffer is moved twice");
    }
    if (const Shape shard = ShardShape(specs_[index]);
        shard.byte_size() != buffers_[buffer].bytes) {
      return InternalError("the buffer is not the size of a shard, ", shard.ToString());
    }
    if (specs_[index].space != buffers_[buffer].space) {
      return InternalError("the array and its buffer are in different memories");
    }
    buffer_of_[index] = buffer;
    index_of_[buffer] = index;
    return absl::OkStatus();
  }

  int64_t BufferOf(int64_t index) const { return buffer_of_[index]; }
  int64_t IndexOf(BufferId buffer) const { return index_of_[buffer]; }

 private:
  absl::Span<const ArraySpec> specs_;
  absl::Span<const Buffer> buffers_;
  Dims buffer_of_;
  Dims index_of_;
};

absl::Status CheckBindings(const HostProgram& program, const Bindings& uploads,
                           const Bindings& downloads) {
  Dims donor_of(program.signature.results.size(), -1);
  for (const Donation& donation : program.donations) {
    if (!InRange(donation.argument, program.signature.arguments.size()) ||
        !InRange(donation.result, donor_of.size())) {
      return InternalError("a donation names no argument or no result");
    }
    donor_of[donation.result] = donation.argument;
  }
  for (int64_t result = 0; result < donor_of.size(); ++result) {
    const int64_t buffer = downloads.BufferOf(result);
    if (buffer < 0) return InternalError("out", result, " is never downloaded");
    if (program.buffers[buffer].kind != Buffer::Kind::kResult &&
        (donor_of[result] < 0 || uploads.IndexOf(buffer) != donor_of[result])) {
      return InternalError("out", result, " is downloaded from b", buffer,
                           ", which is neither a result nor an argument donated to it");
    }
  }
  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer::Kind kind = program.buffers[id].kind;
    if ((kind == Buffer::Kind::kArgument) != (uploads.IndexOf(id) >= 0)) {
      return InternalError("b", id, " must be uploaded if, and only if, it is an argument");
    }
    if (kind == Buffer::Kind::kResult && downloads.IndexOf(id) < 0) {
      return InternalError("the result buffer b", id, " is never downloaded");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckInterface(const HostProgram& program) {
  MESHLOOM_TRY(CheckCounts(program));
  MESHLOOM_TRY(CheckSpecs(program.signature.arguments, program.device_count));
  MESHLOOM_TRY(CheckSpecs(program.signature.results, program.device_count));
  MESHLOOM_TRY(CheckBuffers(program));
  Bindings uploads(program.signature.arguments, program);
  Bindings downloads(program.signature.results, program);
  for (const Step& step : program.steps) {
    if (const auto* upload = std::get_if<Upload>(&step.action)) {
      MESHLOOM_TRY(AtStep(step, program, uploads.Add(upload->argument, upload->buffer)));
    } else if (const auto* download = std::get_if<Download>(&step.action)) {
      MESHLOOM_TRY(AtStep(step, program, downloads.Add(download->result, download->buffer)));
    }
  }
  return CheckBindings(program, uploads, downloads);
}

}  // namespace meshloom::host_rules
