// Attention whose sequences are split.

#include "ir/ops/composite/attention.h"

#include <algorithm>
#include <cmath>

#include <absl/container/flat_hash_map.h>

#include "ir/rewrite.h"
#include "spmd/axes.h"
#include "spmd/partition/handlers.h"

namespace meshloom {
namespace {

// Where `present` is false, a logit becomes the least and each weight zero.
void MaskScores(Builder& b, Attention& form, const OnAxes& present) {
  form.sides.push_back(present);
  form.function = b.computation().parent().CloneComputation(*form.function);
  Builder inside(*form.function, b.origin());
  Instruction* is_present = inside.Parameter(Shape::Scalar(ElementType::kPred));
  Instruction* old_root = form.function->root();
  Instructions results = old_root->operands();
  absl::flat_hash_map<Instruction*, Instruction*> masked;  // Equal weights stay equal.
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const bool is_logit = i < form.first_sum();
    Instruction*& made = masked[is_logit ? nullptr : results[i]];
    if (made == nullptr)
      made = inside.Select(is_present, results[i],
                           inside.Fill(results[i]->shape, is_logit ? -INFINITY : 0));
    results[i] = made;
  }
  form.function->set_root(inside.Tuple(results));
  form.function->Remove(old_root);
}

class AttentionPartitioner {
 public:
  explicit AttentionPartitioner(const ShardedOp& sharded)
      : sharded_(sharded), b_(sharded.builder), split_(form_.sizes.size()) {
    const std::vector<Dims>& operand_axes = sharded.op.as<AttentionAttrs>().operand_axes;
    for (size_t i = 0; i < operand_axes.size(); ++i)
      Note(sharded.operands[i].sharding, operand_axes[i]);
    for (size_t i = 0; i < sharded.results.size(); ++i)
      Note(sharded.results[i], form_.ResultAxes(i));
  }

  Instruction* Run() {
    if (mesh_ == nullptr) return sharded_.Clone(sharded_.LocalOperands());
    const int64_t last = form_.last_column_axis();
    const Axes query_axes = form_.row_rank > 0 ? split_[form_.last_row_axis()] : Axes();
    if (!query_axes.empty()) form_.row_groups = sharded_.resharder.Groups(mesh_, query_axes);
    // Then queries stay where they are, and each device gathers the keys.
    const bool gathers = !query_axes.empty() && query_axes == split_[last];
    const Dims whole = form_.sizes;
    for (int64_t axis = 0; axis <= last; ++axis)
      form_.sizes[axis] = CeilDiv(whole[axis], AxesSize(split_[axis]));
    ZeroPadding(whole);
    if (gathers) {
      form_.sizes[last] *= AxesSize(std::exchange(split_[last], {}));
      for (OnAxes& side : form_.sides) {
        if (const std::optional<int64_t> dim = side.DimOf(last)) {
          side.value = b_.PadInDim(side.value, b_.Fill(Shape::Scalar(side.value->type()), 0), *dim,
                                   0, form_.sizes[last] - whole[last]);
        }
      }
    }
    for (int64_t axis = form_.batch_rank; axis <= last; ++axis) {
      if (IsSwept(axis) && form_.sizes[axis] * AxesSize(split_[axis]) > whole[axis]) {
        MaskScores(b_, form_, {IsPresent(axis, whole[axis]), {axis}});
      }
    }

    const OriginPtr origin = b_.origin();
    if (gathers) {
      b_.SetCause("attention needs every key for each query", AxesText(*mesh_, query_axes));
      for (OnAxes* matrix : form_.ColumnMatrices()) Gather(*matrix);
    }
    const OriginPtr with_cause = b_.origin();
    b_.set_origin(origin);
    Axes key_axes;
    for (const int64_t axis : form_.column_axes()) key_axes = JoinAxes(key_axes, split_[axis]);
    Instructions results = ResultsOf(b_, form_.Build(b_));
    if (form_.softmax && !key_axes.empty()) MergeSoftmaxes(results, key_axes);
    b_.set_origin(with_cause);
    for (size_t i = 0; gathers && i < results.size(); ++i) {
      if (!form_.IsDown(i)) continue;
      results[i] = b_.ReduceScatter(results[i], b_.Combiner(Opcode::kAdd, results[i]->type()),
                                    form_.ResultAxes(i).size() - 1, form_.row_groups);
    }
    b_.set_origin(origin);
    return AsResultOf(sharded_.op, results, b_);
  }

 private:
  // The op's description, with the operands that a device has.
  Attention WithLocalOperands() const {
    Instruction* local = sharded_.Clone(sharded_.LocalOperands());
    Attention form = Attention::Of(*local);
    local->parent().Remove(local);
    return form;
  }

  void Note(const Sharding& sharding, const Dims& axes) {
    for (size_t dim = 0; dim < axes.size(); ++dim) {
      if (sharding.TileCount(dim) == 1) continue;
      split_[axes[dim]] = sharding.dims[dim].axes;
      mesh_ = sharding.mesh;
    }
  }

  bool IsSwept(int64_t axis) const {
    return axis > form_.last_row_axis() ||
           (axis >= form_.batch_rank && std::ranges::any_of(form_.sums, &Attention::Sum::down));
  }

  // Whether each of the device's places along `axis` is one of the `size` that exist.
  Instruction* IsPresent(int64_t axis, int64_t size) {
    Instruction* places =
        b_.Binary(Opcode::kAdd, b_.Iota({ElementType::kS32, {form_.sizes[axis]}}, 0),
                  AxisIndex(b_, *mesh_, split_[axis], form_.sizes[axis]));
    return b_.Compare(Comparison::kLt, places, b_.Index(size));
  }

  // A weight of zero is not enough, since padding may hold NaN.
  void ZeroPadding(const Dims& whole) {
    for (const std::vector<OnAxes*>& matrices : {form_.RowMatrices(), form_.ColumnMatrices()}) {
      for (OnAxes* matrix : matrices) {
        for (const int64_t axis : matrix->axes) {
          if (!IsSwept(axis) || whole[axis] % AxesSize(split_[axis]) == 0) continue;
          Instruction* present = b_.Broadcast(IsPresent(axis, whole[axis]), matrix->value->dims(),
                                              {*matrix->DimOf(axis)});
          matrix->value = b_.Select(present, matrix->value, b_.Fill(matrix->value->shape, 0));
        }
      }
    }
  }

  void Gather(OnAxes& matrix) {
    const std::optional<int64_t> dim = matrix.DimOf(form_.last_column_axis());
    if (!dim) return;
    Instruction*& whole = gathered_[matrix.value];
    if (whole == nullptr) whole = b_.AllGather(matrix.value, *dim, form_.row_groups);
    matrix.value = whole;
  }

  // Each device has swept its own keys, under its own maxima.
  void MergeSoftmaxes(Instructions& results, const Axes& axes) {
    const auto combine = [&](Opcode opcode, Instruction* x) {
      return sharded_.CombineAlong(x, axes, b_.Combiner(opcode, ElementType::kF32));
    };
    Instruction* own = std::exchange(results[0], combine(Opcode::kMaximum, results[0]));
    for (Instruction*& sum : absl::MakeSpan(results).subspan(1)) {
      sum = b_.Convert(
          combine(Opcode::kAdd, RescaleSum(b_, sum, own, results[0], form_.softmax->slope)),
          sum->type());
    }
  }

  const ShardedOp& sharded_;
  Builder& b_;
  Attention form_ = WithLocalOperands();
  std::vector<Axes> split_;  // By axis.
  MeshPtr mesh_;
  absl::flat_hash_map<const Instruction*, Instruction*> gathered_;
};

}  // namespace

Instruction* PartitionAttention(const ShardedOp& sharded) {
  return AttentionPartitioner(sharded).Run();
}

}  // namespace meshloom
