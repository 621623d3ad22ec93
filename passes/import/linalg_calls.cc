// The calls' layouts only say how the libraries want their matrices stored, so they do not matter.

#include "passes/import/linalg_calls.h"

#include <algorithm>
#include <string>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "ir/ops/linalg/matrices.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

using math::Expr;
using math::Exprs;

class LinalgCall {
 public:
  explicit LinalgCall(const Instruction& call)
      : call_(call), results_(call.shape.Arrays()), b_(call) {
    // {lower = true, uplo = 76 : ui8}
    for (absl::string_view field : absl::StrSplit(call.as<CustomCallAttrs>().backend_config, ',')) {
      const std::vector<absl::string_view> words =
          absl::StrSplit(field, absl::ByAnyChar("{}=: "), absl::SkipEmpty());
      if (words.size() >= 2) config_[words[0]] = words[1];
    }
  }

  using Routine = Exprs (LinalgCall::*)();

  absl::StatusOr<Instruction*> Expand(Routine routine) {
    const Instructions arrays = math::ValuesOf((this->*routine)());
    MESHLOOM_TRY(status_);
    Instruction* value = call_.shape.is_tuple() ? b_.Tuple(arrays) : arrays[0];
    MESHLOOM_TRY(b_.status());
    if (value->shape == call_.shape && (call_.shape.is_tuple() || arrays.size() == 1)) return value;
    return BadInput("it must give ", Shape::Tuple(shape_rules::ShapesOf(arrays)).ToString());
  }

  Exprs Potrf() {
    const Exprs factor = Add(Opcode::kCholesky, {Operand(0)}, TriangleAttrs{IsLower()});
    if (factor.empty()) return {};
    const Expr failed = ReduceOver(Opcode::kOr, IsNan(math::Diagonal(factor[0])), -2);
    return {factor[0], ReshapeLast(failed, 2, {}).As(ElementType::kS32)};
  }

  Exprs Trsm() {
    const Transposition transposition = IsLetter("trans_x", 'C')   ? Transposition::kAdjoint
                                        : IsLetter("trans_x", 'T') ? Transposition::kTranspose
                                                                   : Transposition::kNone;
    return Add(Opcode::kTriangularSolve, {Operand(0), Operand(1)},
               SolveAttrs{IsLetter("side", 'L'), IsLower(), IsLetter("diag", 'U'), transposition});
  }

  Exprs Lu() { return Add(Opcode::kLu, {Operand(0)}); }

  Exprs Getrf() {
    const Exprs lu = Lu();
    return lu.empty() ? lu : Exprs{lu[0], lu[1] + 1, Zeros(2)};
  }

  // Follows each row back through the swaps.
  Exprs Permutation() {
    const Expr swaps = Operand(0), rows = Zeros(0);
    if (swaps.rank() == 0 || rows.rank() == 0 || swaps.type() != ElementType::kS32 ||
        swaps.shape().WithDim(swaps.rank() - 1, rows.dim(-1)) != rows.shape()) {
      return Misfit();
    }
    const auto undo = [](Expr trip, const Exprs& carried, const Exprs& fixed) -> Exprs {
      const Expr j = fixed[0].dim(-1) - 1 - trip, other = At(fixed[0], -1, j);
      return {Where(carried[0] == j, other, Where(carried[0] == other, j, carried[0]))};
    };
    const Expr unmoved = BroadcastTo(math::ColumnNumbers(rows), rows.dims());
    return swaps.dim(-1) == 0 ? Exprs{unmoved}
                              : math::Loop("permutation", swaps.dim(-1), {unmoved}, {swaps}, undo);
  }

  Exprs Geqrf() { return Add(Opcode::kQr, {Operand(0)}); }

  Exprs Orgqr() {
    const Expr a = Operand(0);
    return Add(Opcode::kReflect,
               {a, Operand(1), a.rank() < 2 ? a : math::Identity(a, a.dim(-2), a.dim(-1))},
               ReflectAttrs{});
  }

  // c Q is the adjoint of Q* c*.
  Exprs Ormqr() {
    const bool left = Flag("left");
    const auto side = [&](Expr x) { return left || x.rank() < 2 ? x : math::Adjoint(x); };
    Exprs product = Add(Opcode::kReflect, {Operand(0), Operand(1), side(Operand(2))},
                        ReflectAttrs{Flag("transpose") == left});
    for (Expr& x : product) x = side(x);
    return product;
  }

  // The factor of R* R + w w* is the R of the matrix that has w as one more row.
  Exprs CholeskyUpdate() {
    const Expr r = Operand(0), w = Operand(1);
    if (r.rank() != 2 || w.shape() != r.shape().WithDims({r.dim(0)})) return Misfit();
    const Exprs qr = Add(Opcode::kQr, {math::Join({r, Reshape(w, {1, r.dim(0)})}, 0)});
    if (qr.empty()) return {};
    const Expr packed = math::Rows(qr[0], 0, r.dim(0));
    const Expr positive = packed * CopySign(1, Real(math::Diagonal(packed)));
    return {Where(math::RowNumbers(r) <= math::ColumnNumbers(r), positive, 0), w};
  }

  Exprs Syrk() {
    const Expr a = Operand(0);
    if (a.rank() < 2 || Flag("transpose")) return Misfit();
    return {Operand(2) * math::MatMul(a, math::Transposed(a)) + Operand(3) * Operand(1)};
  }

  Exprs Syevd() {
    Exprs results = Add(Opcode::kEigh, {Operand(0)}, TriangleAttrs{IsLower()});
    results.push_back(Zeros(2));
    return results;
  }

  // XLA's own call has a configuration such as "1,1,15,1e-06", which starts with `lower`.
  Exprs Eigh() {
    return Add(Opcode::kEigh, {Operand(0)},
               TriangleAttrs{absl::StartsWith(call_.as<CustomCallAttrs>().backend_config, "1")});
  }

  Exprs Gesvd() {
    Exprs results = Svd();
    if (!results.empty() && config_.contains("transposed") && Flag("transposed"))
      std::swap(results[2], results[3]);
    return WithUnwanted(results);
  }

  // These give V itself.
  Exprs Gesvdj() {
    Exprs results = Svd();
    if (!results.empty()) results[3] = math::Adjoint(results[3]);
    return WithUnwanted(results);
  }

 private:
  Exprs Misfit() {
    status_.Update(BadInput("its operands and results are not as JAX writes them"));
    return {};
  }

  Expr Operand(size_t i) {
    if (i < call_.operands().size() && call_.operand(i)->shape.is_array())
      return {b_, call_.operand(i)};
    status_.Update(BadInput("its operand ", i, " must be an array"));
    return {b_, b_.Index(0)};
  }

  Expr Zeros(size_t result) {
    if (result < results_.size()) return {b_, b_.Fill(results_[result], 0)};
    status_.Update(BadInput("it has too few results"));
    return {b_, b_.Index(0)};
  }

  absl::string_view Field(absl::string_view key) {
    const auto found = config_.find(key);
    if (found != config_.end()) return found->second;
    status_.Update(BadInput("its backend_config lacks '", key, "'"));
    return "";
  }
  bool Flag(absl::string_view key) { return Field(key) == "true"; }
  bool IsLetter(absl::string_view key, char letter) {
    return Field(key) == absl::StrCat(int{letter});
  }
  bool IsLower() { return config_.contains("lower") ? Flag("lower") : IsLetter("uplo", 'L'); }

  // Empty after an error.
  Exprs Add(Opcode opcode, const Exprs& operands, const Attrs& attrs = {}) {
    const Instructions values = math::ValuesOf(operands);
    status_.Update(InferShape({opcode, values, attrs}).status());
    return status_.ok() ? math::ExprsOf(b_, ResultsOf(b_, b_.Add(opcode, values, attrs))) : Exprs();
  }

  Exprs Svd() {
    const bool full = config_.contains("mode") ? IsLetter("mode", 'A') : Flag("full_matrices");
    const Exprs svd = Add(Opcode::kSvd, {Operand(0)}, SvdAttrs{full});
    return svd.empty() ? svd : Exprs{Operand(0), svd[0], svd[1], svd[2], Zeros(4)};
  }

  // Vectors that were not asked for have any shape.
  Exprs WithUnwanted(Exprs svd) {
    const bool wanted = config_.contains("mode") ? !IsLetter("mode", 'N') : Flag("compute_uv");
    for (size_t i = 2; i < svd.size() && !wanted; ++i) svd[i] = Zeros(i);
    return svd;
  }

  const Instruction& call_;
  std::vector<Shape> results_;
  Builder b_;
  absl::flat_hash_map<absl::string_view, absl::string_view> config_;
  absl::Status status_;
};

constexpr std::pair<absl::string_view, LinalgCall::Routine> kRoutines[] = {
    {"potrf_ffi", &LinalgCall::Potrf},
    {"trsm_ffi", &LinalgCall::Trsm},
    {"getrf_ffi", &LinalgCall::Getrf},
    {"LuDecomposition", &LinalgCall::Lu},
    {"lu_pivots_to_permutation", &LinalgCall::Permutation},
    {"geqrf_ffi", &LinalgCall::Geqrf},
    {"Qr", &LinalgCall::Geqrf},
    {"orgqr_ffi", &LinalgCall::Orgqr},
    {"ungqr_ffi", &LinalgCall::Orgqr},
    {"ProductOfElementaryHouseholderReflectors", &LinalgCall::Orgqr},
    {"ormqr_ffi", &LinalgCall::Ormqr},
    {"unmqr_ffi", &LinalgCall::Ormqr},
    {"cholesky_update_ffi", &LinalgCall::CholeskyUpdate},
    {"syrk_ffi", &LinalgCall::Syrk},
    {"syevd_ffi", &LinalgCall::Syevd},
    {"heevd_ffi", &LinalgCall::Syevd},
    {"Eigh", &LinalgCall::Eigh},
    {"gesdd_ffi", &LinalgCall::Gesvd},
    {"gesvd_ffi", &LinalgCall::Gesvd},
    {"gesvdj_ffi", &LinalgCall::Gesvdj},
    {"gesvdp_ffi", &LinalgCall::Gesvdj},
};

}  // namespace

absl::StatusOr<Instruction*> ExpandLinalgCall(const Instruction& call) {
  const std::string& target = call.as<CustomCallAttrs>().target;
  for (const auto& [name, routine] : kRoutines) {
    if (!absl::EndsWith(target, name)) continue;  // After the library, and perhaps a type's letter.
    const absl::StatusOr<Instruction*> value = LinalgCall(call).Expand(routine);
    return value.ok() ? value : BadInput(target, ": ", value.status().message());
  }
  return NotSupported(target,
                      " is not supported; the factorizations are Cholesky, LU, QR without "
                      "pivoting, eigh and SVD, as lower() exports them");
}

}  // namespace meshloom
