#include <bit>
#include <string>
#include <variant>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "ir/ops/op_table.h"
#include "runtime/host/printer.h"

namespace meshloom {
namespace {

std::string ListText(DimSpan values) { return absl::StrCat("[", absl::StrJoin(values, ","), "]"); }

std::string ValuesText(absl::Span<const ValueId> values) {
  return absl::StrJoin(values, ", ",
                       [](std::string* out, ValueId id) { absl::StrAppend(out, "v", id); });
}

std::string AffineText(const Affine& affine) {
  std::vector<std::string> terms;
  for (size_t d = 0; d < affine.strides.size(); ++d) {
    const int64_t stride = affine.strides[d];
    if (stride != 0)
      terms.push_back(absl::StrCat(stride == 1 ? "" : absl::StrCat(stride, "*"), "d", d));
  }
  if (affine.offset != 0 || terms.empty()) terms.push_back(absl::StrCat(affine.offset));
  return absl::StrJoin(terms, " + ");
}

std::string BoxText(const Box& box) {
  return absl::StrCat("inside ", ListText(box.low), "..", ListText(box.high));
}

std::string ElementText(const IndexMap& map) {
  return absl::StrCat("p", map.parameter, "[", AffineText(map.affine),
                      map.dynamic == kNoValue ? "" : absl::StrCat(" + v", map.dynamic), "]",
                      map.mask ? " if " + BoxText(*map.mask) : "");
}

// Spells the op of a value of type `type`.
struct OpText {
  std::string operator()(const ConstantOp& op) const {
    const auto low = static_cast<uint32_t>(op.bits);
    if (type == ElementType::kF32) return absl::StrFormat("%.9g", std::bit_cast<float>(low));
    if (type == ElementType::kF64) return absl::StrFormat("%.17g", std::bit_cast<double>(op.bits));
    if (type == ElementType::kS32) return absl::StrCat(static_cast<int32_t>(low));
    if (type == ElementType::kS64) return absl::StrCat(static_cast<int64_t>(op.bits));
    return absl::StrCat(op.bits);
  }
  std::string operator()(const IndexOp& op) const { return "index " + AffineText(op.affine); }
  std::string operator()(const InsideOp& op) const { return BoxText(op.box); }
  std::string operator()(const ScalarOp& op) const { return absl::StrCat("scalar ", op.index); }
  std::string operator()(const ArgumentOp& op) const { return absl::StrCat("argument ", op.index); }
  std::string operator()(const LoadOp& op) const { return ElementText(op.from); }
  std::string operator()(const ComputeOp& op) const {
    constexpr const char* kDirections[] = {"eq", "ne", "lt", "le", "gt", "ge"};
    const char* name = op.opcode == Opcode::kCompare ? kDirections[static_cast<int>(op.direction)]
                                                     : Info(op.opcode).name;
    return absl::StrCat(name, "(", ValuesText(op.operands), ")");
  }
  std::string operator()(const NarrowOp& op) const {
    constexpr const char* kModes[] = {"round-", "encode-", "decode-"};
    return absl::StrCat(kModes[static_cast<int>(op.mode)], Name(op.narrow), "(v", op.operand, ")");
  }
  std::string operator()(const ReduceOp& op) const {
    return absl::StrCat("r", op.reduction, ".", op.result);
  }

  ElementType type;
};

class KernelPrinter {
 public:
  explicit KernelPrinter(std::string& out) : out_(out) {}

  void operator()(const TileKernel& kernel) {
    for (const TileProgram& section : kernel.sections) PrintSection(section);
  }

  void operator()(const SortKernel& sort) {
    PrintFunction(1, absl::StrCat("sort ", LinesText(sort.lines), " keep=", sort.keep), sort.less);
  }

  void operator()(const ScanKernel& scan) {
    PrintFunction(1, absl::StrCat("scan ", LinesText(scan.lines), scan.reverse ? " reverse" : ""),
                  scan.combiner);
  }

  void operator()(const ScatterKernel& scatter) {
    PrintFunction(
        1,
        absl::StrCat("scatter target_elements=", scatter.target_elements, " rows=", scatter.rows,
                     " window=", ListText(scatter.window), " strides=", ListText(scatter.strides),
                     scatter.unique ? " unique" : ""),
        scatter.combiner);
  }

  void operator()(const ContractionKernel& kernel) {
    std::string heading =
        absl::StrCat("contract ", Name(kernel.operand_type), kernel.allow_tf32 ? " as tf32" : "",
                     " m=", kernel.m(), " k=", kernel.k(), " n=", kernel.n());
    if (kernel.groups) {
      absl::StrAppend(&heading, ", p", kernel.groups->sizes, " cutting ",
                      kernel.Cuts(RowGroups::Cut::kRows) ? "m" : "k", " into ",
                      kernel.groups->count);
    }
    if (kernel.tile_rows > 0) {
      absl::StrAppend(&heading, kernel.streams_rhs ? ", streamed" : ",",
                      " tiles=", ListText({kernel.tile_rows, kernel.tile_columns}),
                      " slices=", kernel.slices);
    }
    Line(1, heading);
    PrintMatrix("lhs", kernel.lhs);
    PrintMatrix("rhs", kernel.rhs);
    PrintMatrix("epilogue", kernel.epilogue);
  }

  void operator()(const AttentionKernel& kernel) {
    Line(1, absl::StrCat("attend ", Name(kernel.operand_type), kernel.allow_tf32 ? " as tf32" : "",
                         " blocks=", ListText({kernel.block_rows, kernel.block_columns}),
                         " slices=", kernel.slices));
    for (const AttentionKernel::Product& product : kernel.products) {
      PrintMatrix("product of rows", product.rows);
      PrintMatrix("and columns", product.columns);
    }
    PrintScores("scores", kernel.scores);
    if (const auto& map = kernel.map) {
      Line(1, absl::StrCat("block states in p", map->states,
                           InParameter(", thresholds", map->thresholds)));
      PrintScores("unmasked", map->unmasked);
    }
    if (const auto& softmax = kernel.softmax) {
      Line(1, absl::StrCat("softmax slope=", softmax->slope, ", maxima to p", softmax->maxima,
                           InParameter(", at least those", softmax->least)));
    }
    for (const AttentionKernel::Sum& sum : kernel.sums) {
      Line(1, absl::StrCat("sum over ", sum.down ? "rows" : "columns", " to p", sum.result));
      if (sum.values) PrintMatrix("with values", *sum.values);
    }
  }

 private:
  static std::string InParameter(absl::string_view what, std::optional<int> parameter) {
    return parameter ? absl::StrCat(what, " in p", *parameter) : "";
  }

  void PrintScores(absl::string_view name, const ScoreProgram& scores) {
    PrintMatrix(name, scores.matrix);
    if (!scores.weights.empty()) Line(2, "weigh by " + ValuesText(scores.weights));
  }

  static std::string LinesText(const Lines& lines) {
    return ListText({lines.outer, lines.length, lines.inner});
  }

  void Line(int depth, absl::string_view text) {
    absl::StrAppend(&out_, std::string(2 * depth, ' '), text, "\n");
  }

  void PrintValue(int depth, ValueId id, const Value& value) {
    Line(depth, absl::StrCat("v", id, ": ", Name(value.type), " = ",
                             std::visit(OpText{value.type}, value.op)));
  }

  void PrintFunction(int depth, absl::string_view heading, const ScalarFunction& function) {
    if (const std::optional<Opcode> opcode = CombinerOpcode(function);
        opcode && opcode != Opcode::kCompare) {
      return Line(depth, absl::StrCat(heading, " by ", Info(*opcode).name));
    }
    Line(depth, absl::StrCat(heading, " by"));
    for (ValueId id = 0; id < function.values.size(); ++id) {
      PrintValue(depth + 1, id, function.values[id]);
    }
    Line(depth + 1, "return " + ValuesText(function.results));
  }

  void PrintMatrix(absl::string_view name, const MatrixProgram& matrix) {
    std::string heading = absl::StrCat(name, " for d in ");
    for (const Axis axis : kAxes) heading += ListText(matrix.SizesOf(axis));
    Line(1, heading);
    PrintStatements(matrix.program);
    if (matrix.element != kNoValue) Line(2, absl::StrCat("return v", matrix.element));
  }

  void PrintSection(const TileProgram& program) {
    Line(1, absl::StrCat("for d in ", ListText(program.dims),
                         program.reduced_rank == 0
                             ? ""
                             : absl::StrCat(", reducing the last ", program.reduced_rank)));
    PrintStatements(program);
  }

  void PrintStatements(const TileProgram& program) {
    std::vector<bool> printed(program.reductions.size());
    for (ValueId id = 0; id < program.values.size(); ++id) {
      const auto* result = std::get_if<ReduceOp>(&program.values[id].op);
      if (result != nullptr && !printed[result->reduction]) {
        printed[result->reduction] = true;
        const Reduction& reduction = program.reductions[result->reduction];
        PrintFunction(
            2,
            absl::StrCat("r", result->reduction, " = reduce(", ValuesText(reduction.inputs), ") ",
                         reduction.ordered()
                             ? "in order"
                             : absl::StrCat("from (", ValuesText(reduction.identities), ")")),
            reduction.combiner);
      }
      PrintValue(2, id, program.values[id]);
    }
    for (const Store& store : program.stores) {
      Line(2, absl::StrCat(ElementText(store.to), " = v", store.value));
    }
  }

  std::string& out_;
};

}  // namespace

std::string Print(const Kernel& kernel) {
  constexpr const char* kAccesses[] = {"in ", "out ", "inout "};
  std::vector<std::string> parameters;
  for (const KernelParameter& parameter : kernel.parameters) {
    parameters.push_back(absl::StrCat(kAccesses[static_cast<int>(parameter.access)],
                                      Name(parameter.type), " p", parameters.size()));
  }
  for (int i = 0; i < kernel.scalar_count; ++i) parameters.push_back(absl::StrCat("scalar ", i));
  std::string out =
      absl::StrCat("kernel ", kernel.name, "(", absl::StrJoin(parameters, ", "), ")\n");
  std::visit(KernelPrinter(out), kernel.body);
  return out;
}

}  // namespace meshloom
