#include "backend_gpu/source/score_code.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include <absl/strings/str_join.h>

#include "backend_gpu/source/matrix_code.h"
#include "backend_gpu/source/scope.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

class ScorePrinter {
 public:
  ScorePrinter(const ScoreProgram& scores, const AttentionKernel& body, const Kernel& kernel,
               Writer& out)
      : matrix_(scores.matrix),
        body_(body),
        section_(matrix_.program, kernel.parameters, /*alone=*/true),
        out_(out),
        weights_{.values = scores.weights} {
    for (size_t i = 0; i < body.sums.size(); ++i) {
      if (body.sums[i].values) {
        weights_.values[i] = BeforeRounding(matrix_.program, scores.weights[i], body.operand_type);
      }
    }
    if (body.softmax) logit_.values = {matrix_.element};
    all_ = weights_;
    all_.values.insert(all_.values.end(), logit_.values.begin(), logit_.values.end());
    FindShared();
  }

  void Print(absl::string_view name) {
    PrintColumn(StrCat(name, "_column"));
    out_.Open("const auto ", name, " = score_program(", name, "_column, [=](u32 batch, u32 row)");
    PrintAxis(Axis::kBatch);
    PrintAxis(Axis::kRows);
    Scope scope(section_, out_);
    scope.Hoist(all_, BitsOf(Axis::kColumns));

    const int products = body_.products.size();
    out_.Open("return [=](u32 column, decltype(", name, "_column(0, 0)) known, Pack<f32, ",
              products, "> products)");
    PrintAxis(Axis::kColumns);
    for (const ValueId id : shared_) {
      scope.Bind(id, StrCat(RegisterType(values()[id].type), "(known.v", id, ")"));
    }
    for (ValueId id = 0; id < std::ssize(values()); ++id) {
      const auto* argument = std::get_if<ArgumentOp>(&values()[id].op);
      if (argument == nullptr) continue;
      scope.Bind(id, argument->index < products ? StrCat("products.at[", argument->index, "]")
                                                : "exponential");
    }
    scope.Hoist(logit_, /*dims=*/0);
    out_.Open("return score(", body_.softmax ? scope.name(matrix_.element) : "0",
              ", [=](f32 exponential)");
    scope.Hoist(weights_, /*dims=*/0);
    std::vector<std::string> names;
    for (const ValueId id : weights_.values) names.push_back(scope.name(id));
    out_.Line("return Pack<f32, ", std::max<size_t>(names.size(), 1), ">{{",
              absl::StrJoin(names, ", "), "}};");
    out_.Close(");");
    out_.Close(";");
    out_.Close(");");
  }

 private:
  const std::vector<Value>& values() const { return section_.program().values; }

  uint64_t BitsOf(Axis axis) const {
    uint64_t bits = 0;
    for (const int64_t d : matrix_.DimsOf(axis)) bits |= DimBit(d);
    return bits;
  }

  void PrintAxis(Axis axis) { PrintCoordinates(matrix_, section_, axis, out_); }

  // A plain index is cheaper to work out again than to pass between lanes.
  void FindShared() {
    const auto consider = [&](ValueId id) {
      if (section_.Varies(id, BitsOf(Axis::kColumns)) &&
          !section_.Varies(id, BitsOf(Axis::kRows)) &&
          !std::holds_alternative<IndexOp>(values()[id].op)) {
        shared_.insert(id);
      }
    };
    std::ranges::for_each(all_.values, consider);
    for (const ValueId id : Scope(section_, out_).Missing(all_)) {
      if (section_.Varies(id, BitsOf(Axis::kRows))) {
        std::ranges::for_each(OperandsOf(values()[id]), consider);
      }
    }
  }

  void PrintColumn(absl::string_view name) {
    out_.Open("const auto ", name, " = [=](u32 batch, u32 column)");
    PrintAxis(Axis::kBatch);
    PrintAxis(Axis::kColumns);
    Scope scope(section_, out_);
    scope.Hoist({.values = {shared_.begin(), shared_.end()}}, /*dims=*/0);
    std::string fields;
    std::vector<std::string> names;
    for (const ValueId id : shared_) {
      absl::StrAppend(&fields, Name(SlotType(values()[id].type)), " v", id, "; ");
      names.push_back(scope.name(id));
    }
    out_.Line("struct Known { ", fields, "};");
    out_.Line("return Known{", absl::StrJoin(names, ", "), "};");
    out_.Close(";");
  }

  const MatrixProgram& matrix_;
  const AttentionKernel& body_;
  const Section section_;
  Writer& out_;
  PacketWork logit_;
  PacketWork weights_;
  PacketWork all_;
  std::set<ValueId> shared_;  // The values that vary only by column, and that the points read.
};

}  // namespace

void PrintScoreProgram(const ScoreProgram& scores, const AttentionKernel& body,
                       const Kernel& kernel, absl::string_view name, Writer& out) {
  ScorePrinter(scores, body, kernel, out).Print(name);
}

}  // namespace meshloom::gpu
