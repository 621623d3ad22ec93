// Matmuls and collectives are in the forms that cuBLASLt and NCCL take as they are.

#include <algorithm>
#include <variant>
#include <vector>

#include "ir/limits.h"
#include "ir/mesh/ragged_exchange.h"
#include "runtime/host/overlap.h"
#include "runtime/host/printer.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

// A dimension of size one has no stride to get wrong.
bool HasRowsOf(const View& view, size_t major, size_t minor) {
  return (view.dims[minor] == 1 || view.strides[minor] == 1) &&
         (view.dims[major] == 1 || view.strides[major] >= view.dims[minor]);
}

bool IsRowMajor(const View& view) {
  return HasRowsOf(view, view.dims.size() - 2, view.dims.size() - 1);
}

bool IsMatrix(const View& view) {
  return IsRowMajor(view) || HasRowsOf(view, view.dims.size() - 1, view.dims.size() - 2);
}

bool Multiplies(ElementType lhs, ElementType rhs) {
  return (IsFloat8(lhs) && IsFloat8(rhs)) || (lhs == rhs && (IsFloat(lhs) || lhs == kS8));
}

bool Yields(ElementType operand, ElementType out) {
  if (operand == kS8) return out == kS32;
  if (IsFloat8(operand)) return out == kF16 || out == kBF16 || out == kF32;
  return out == operand || (IsNarrowFloat(operand) && out == kF32);
}

// Where offsets need counters the scheduler has kept the views apart by other means.
bool SurelyOverlap(const View& a, const View& b) {
  return !a.offset.DependsOnCounters() && !b.offset.DependsOnCounters() && MayOverlap(a, b);
}

absl::Status CheckEpilogue(const MatrixProduct& product, const Kernel& kernel, DimSpan out_dims) {
  const auto* tiles = std::get_if<TileKernel>(&kernel.body);
  if (tiles == nullptr || tiles->sections.size() != 1 || !tiles->sections[0].reductions.empty()) {
    return InternalError("its epilogue is not one tile program without reductions");
  }
  const DimSpan dims = tiles->sections[0].dims;
  if (!InRange(product.epilogue_column_rank, dims.size() + 1) ||
      Product(dims) != CappedProduct(out_dims) ||
      Product(dims.last(product.epilogue_column_rank)) != out_dims.back()) {
    return InternalError("its epilogue's dimensions are not a split of the result's");
  }
  return absl::OkStatus();
}

absl::Status CheckResult(const MatrixProduct& product, const Dims& out_dims) {
  for (const auto* view : {&product.out, &product.addend}) {
    if (*view && ((*view)->dims != out_dims || !IsRowMajor(**view))) {
      return InternalError(ViewText(**view), " is not row-major [batch..., m, n]");
    }
  }
  if (product.bias && (product.bias->dims != Dims{out_dims.back()} || !product.bias->is_dense())) {
    return InternalError("the bias is not a dense [n]");
  }
  if (!product.out) {
    return product.epilogue ? absl::OkStatus() : InternalError("nothing stores the result");
  }
  const View& out = *product.out;
  if (!Yields(product.lhs.type, out.type) || (product.addend && product.addend->type != out.type) ||
      (product.bias && product.bias->type != out.type)) {
    return InternalError("the result, addend or bias has the wrong type");
  }
  if (SurelyOverlap(out, product.lhs) || SurelyOverlap(out, product.rhs) ||
      (product.addend && product.addend != out && SurelyOverlap(out, *product.addend))) {
    return InternalError("the result overlaps an operand");
  }
  return absl::OkStatus();
}

absl::Status CheckGroups(const DeviceGroups& groups, int64_t device_count) {
  bool sound = groups.groups().size() * groups.group_size() == device_count;
  for (int64_t device = 0; sound && device < device_count; ++device) {
    sound = groups.PlaceOf(device).group >= 0;
  }
  return sound ? absl::OkStatus()
               : InternalError("its groups are unequal, or do not hold each device once");
}

absl::Status CheckPairs(const DevicePairs& pairs, int64_t device_count) {
  std::vector<char> sends(device_count);
  std::vector<char> receives(device_count);
  for (const auto& [source, target] : pairs) {
    if (!InRange(source, device_count) || !InRange(target, device_count) || sends[source]++ > 0 ||
        receives[target]++ > 0) {
      return InternalError("the pair ", source, ">", target, " repeats a device or has none");
    }
  }
  return absl::OkStatus();
}

// How far the received run starts after the sent one when a call is in place, if it can be.
std::optional<int64_t> InPlaceDistance(const Collective& collective, const Transfer& transfer,
                                       int64_t device) {
  const int64_t rank = collective.groups.PlaceOf(device).rank;
  switch (collective.kind) {
    case Collective::Kind::kAllGather:
      return -rank * transfer.send.byte_size();
    case Collective::Kind::kReduceScatter:
      return rank * transfer.receive.byte_size();
    case Collective::Kind::kAllReduce:
      return 0;
    default:
      return std::nullopt;
  }
}

// Offsets that need counters are tried on the first trip.
absl::Status CheckAliasing(const Collective& collective, const Transfer& transfer,
                           const HostProgram& program) {
  const auto& [send, receive, pairs] = transfer;
  if (send.buffer != receive.buffer || send.element_count() == 0) return absl::OkStatus();
  const bool counted = send.offset.DependsOnCounters() || receive.offset.DependsOnCounters();
  const Dims counters(counted ? program.counter_count : 0);
  for (int64_t device = 0; device < program.device_count; ++device) {
    const int64_t distance =
        receive.offset.Evaluate(device, counters) - send.offset.Evaluate(device, counters);
    if (distance < send.byte_size() && -distance < receive.byte_size() &&
        distance != InPlaceDistance(collective, transfer, device)) {
      return InternalError("on device ", device, " its views overlap without being in place");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRaggedViews(const Collective& collective) {
  const auto& [send, receive, pairs] = collective.transfers[0];
  if (collective.transfers.size() != 1 || send.type != receive.type || send.dims.size() != 2 ||
      receive.dims.size() != 2 || send.dims[1] != receive.dims[1]) {
    return InternalError("it must have one transfer, between rows of one size and type");
  }
  const View& lists = *collective.ragged_lists;
  const int64_t n = collective.groups.group_size();
  if (lists.type != kS64 || !lists.is_dense() || lists.element_count() == 0 ||
      lists.element_count() % (n * RaggedExchange::kListCount * n) != 0) {
    return InternalError("its lists are not dense s64, with entries for each pair of devices");
  }
  return absl::OkStatus();
}

absl::Status CheckTransfer(const Collective& collective, const Transfer& transfer) {
  using enum Collective::Kind;
  const auto& [send, receive, pairs] = transfer;
  if (!send.is_dense() || !receive.is_dense()) return InternalError("a transfer is not contiguous");
  if (collective.kind != kPermute && !pairs.empty()) return InternalError("it takes no pairs");
  if (collective.ragged_lists.has_value() != (collective.kind == kRaggedAllToAll)) {
    return InternalError("a ragged all-to-all has lists, and no other collective does");
  }
  if (collective.ragged_lists) return CheckRaggedViews(collective);
  const int64_t n = collective.kind == kPermute ? 1 : collective.groups.group_size();
  if (send.type != receive.type ||
      CappedProduct(send.element_count(), collective.kind == kAllGather ? n : 1) !=
          CappedProduct(receive.element_count(), collective.kind == kReduceScatter ? n : 1) ||
      (collective.kind == kAllToAll && send.element_count() % n != 0)) {
    return InternalError(
        "what it receives is not the size and type that follow from what it sends");
  }
  const bool reduces = collective.kind == kAllReduce || collective.kind == kReduceScatter;
  if (reduces && (send.type == kS16 || send.type == kU16 || IsFloat8(send.type))) {
    return InternalError("NCCL cannot reduce ", Name(send.type));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckProduct(const MatrixProduct& product, absl::Span<const Kernel> kernels) {
  const View& lhs = product.lhs;
  const View& rhs = product.rhs;
  const size_t rank = lhs.dims.size();
  if (rank < 2 || rhs.dims.size() != rank || lhs.dims[rank - 1] != rhs.dims[rank - 2] ||
      !std::equal(lhs.dims.begin(), lhs.dims.end() - 2, rhs.dims.begin()) ||
      Contains(lhs.dims, 0) || Contains(rhs.dims, 0)) {
    return InternalError("its operands are not non-empty [batch..., m, k] and [batch..., k, n]");
  }
  if (!IsMatrix(lhs) || !IsMatrix(rhs)) {
    return InternalError("an operand is neither row-major nor column-major");
  }
  if (!Multiplies(lhs.type, rhs.type)) return InternalError("its operands have the wrong types");
  for (const auto* scale : {&product.lhs_scale, &product.rhs_scale}) {
    if (*scale &&
        (!IsFloat8(lhs.type) || (*scale)->type != kF32 || (*scale)->element_count() != 1)) {
      return InternalError("a scale must be one f32, for 8-bit float operands");
    }
  }
  Dims out_dims = lhs.dims;
  out_dims.back() = rhs.dims.back();
  MESHLOOM_TRY(CheckResult(product, out_dims));
  if (!product.epilogue) return absl::OkStatus();
  return CheckEpilogue(product, kernels[product.epilogue->kernel], out_dims);
}

absl::Status CheckCollective(const Collective& collective, const HostProgram& program) {
  if (collective.transfers.empty()) return InternalError("it has no transfer");
  const bool permute = collective.kind == Collective::Kind::kPermute;
  if (!permute) MESHLOOM_TRY(CheckGroups(collective.groups, program.device_count));
  for (const Transfer& transfer : collective.transfers) {
    MESHLOOM_TRY(CheckTransfer(collective, transfer));
    if (permute) MESHLOOM_TRY(CheckPairs(transfer.pairs, program.device_count));
    MESHLOOM_TRY(CheckAliasing(collective, transfer, program));
  }
  return absl::OkStatus();
}

}  // namespace meshloom::host_rules
