// Kernels are well formed: types, operands, and how far each parameter is accessed.

#include <algorithm>
#include <bit>
#include <variant>
#include <vector>

#include <absl/strings/ascii.h>

#include "ir/limits.h"
#include "ir/ops/op_table.h"
#include "runtime/verifier/rules.h"

namespace meshloom::host_rules {
namespace {

using Types = std::vector<ElementType>;

absl::Status Require(bool condition, const char* fault) {
  return condition ? absl::OkStatus() : InternalError(fault);
}

bool IsSize(int64_t size) { return InRange(size, kMaxElements + 1); }
bool IsIndexType(ElementType type) { return type == kS32 || type == kS64; }

bool IsKernelOp(Opcode opcode) {
  constexpr Opcode kSpeltOut[] = {Opcode::kClamp,           Opcode::kCopy,
                                  Opcode::kIsFinite,        Opcode::kLogistic,
                                  Opcode::kReducePrecision, Opcode::kSign};
  return opcode == Opcode::kBitcastConvert ||
         (opcode >= Opcode::kAbs && opcode <= Opcode::kSelect &&
          std::ranges::find(kSpeltOut, opcode) == std::end(kSpeltOut));
}

absl::Status CheckCompute(Opcode opcode, ElementType type, const Types& operands) {
  MESHLOOM_TRY(Require(IsKernelOp(opcode), "the kernel language has no such op"));
  MESHLOOM_TRY(Require(operands.size() == Info(opcode).arity, "wrong number of operands"));
  const ElementType last = operands.back();
  switch (opcode) {
    case Opcode::kConvert:
      return absl::OkStatus();
    case Opcode::kBitcastConvert:
      return Require(ByteWidth(last) == ByteWidth(type), "a bitcast changes the width");
    case Opcode::kSelect:
      return Require(operands == Types{kPred, type, type}, "a select has the wrong types");
    case Opcode::kCompare:
      return Require(type == kPred && operands[0] == last && last != kPred,
                     "a compare has the wrong types");
    default:
      const bool logical = opcode == Opcode::kAnd || opcode == Opcode::kOr ||
                           opcode == Opcode::kXor || opcode == Opcode::kNot;
      return Require(operands == Types(operands.size(), type) && (type != kPred || logical) &&
                         Info(opcode).types.contains(type),
                     "the op does not take or give these types");
  }
}

absl::Status CheckNarrow(const NarrowOp& op, ElementType type, ElementType operand) {
  return Require(IsNarrowFloat(op.narrow) &&
                     operand == (op.mode == NarrowOp::Mode::kDecode ? kU32 : kF32) &&
                     type == (op.mode == NarrowOp::Mode::kEncode ? kU32 : kF32),
                 "a narrow op has the wrong types");
}

absl::StatusOr<Types> TypesOf(absl::Span<const ValueId> ids, absl::Span<const Value> defined) {
  Types types;
  for (const ValueId id : ids) {
    if (!InRange(id, defined.size())) return InternalError("v", id, " is not defined yet");
    types.push_back(defined[id].type);
  }
  return types;
}

// Checks the ops that every function may have, and passes the others to `check_other`.
absl::Status CheckValues(
    absl::Span<const Value> values, absl::Span<const Reduction> reductions,
    absl::FunctionRef<absl::Status(const Value&, const Types& operands)> check_other) {
  const auto check = [&](ValueId id) -> absl::Status {
    const Value& value = values[id];
    MESHLOOM_TRY(Require(IsArrayType(value.type) && value.type == ComputeType(value.type),
                         "values cannot have this type"));
    const auto* reduce = std::get_if<ReduceOp>(&value.op);
    MESHLOOM_TRY(Require(reduce == nullptr || InRange(reduce->reduction, reductions.size()),
                         "there is no such reduction"));
    MESHLOOM_ASSIGN(const Types operands, TypesOf(OperandsOf(value, reductions), values.first(id)));
    if (const auto* compute = std::get_if<ComputeOp>(&value.op)) {
      return CheckCompute(compute->opcode, value.type, operands);
    }
    if (const auto* narrow = std::get_if<NarrowOp>(&value.op)) {
      return CheckNarrow(*narrow, value.type, operands[0]);
    }
    if (const auto* constant = std::get_if<ConstantOp>(&value.op)) {
      const int bits = value.type == kPred ? 1 : 8 * ByteWidth(value.type);
      return Require(std::bit_width(constant->bits) <= bits, "a constant is wider than its type");
    }
    return check_other(value, operands);
  };
  for (ValueId id = 0; id < values.size(); ++id) {
    if (const absl::Status status = check(id); !status.ok()) {
      return InternalError("v", id, ": ", status.message());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFunction(const ScalarFunction& function, const Types& arguments,
                           const Types& results) {
  MESHLOOM_TRY(CheckValues(function.values, {}, [&](const Value& value, const Types& /*operands*/) {
    const auto* argument = std::get_if<ArgumentOp>(&value.op);
    return Require(argument != nullptr && InRange(argument->index, arguments.size()) &&
                       arguments[argument->index] == value.type,
                   "a scalar function has no such op or argument");
  }));
  MESHLOOM_ASSIGN(const Types given, TypesOf(function.results, function.values));
  return Require(given == results, "a scalar function gives the wrong types");
}

absl::Status CheckCombiner(const ScalarFunction& combiner, const Types& types) {
  Types arguments = types;
  arguments.insert(arguments.end(), types.begin(), types.end());
  return CheckFunction(combiner, arguments, types);
}

class KernelChecker {
 public:
  explicit KernelChecker(const Kernel& kernel)
      : kernel_(kernel), parameters_(kernel.parameters), needs_{Dims(parameters_.size())} {}

  KernelNeeds TakeNeeds() { return std::move(needs_); }

  absl::Status operator()(const TileKernel& kernel) {
    MESHLOOM_TRY(Require(!kernel.sections.empty(), "it has no section"));
    for (const TileProgram& section : kernel.sections) MESHLOOM_TRY(CheckSection(section));
    return absl::OkStatus();
  }

  absl::Status operator()(const SortKernel& sort) {
    MESHLOOM_ASSIGN(const Types types, CheckLines(sort.lines, sort.keep));
    Types arguments;
    for (const ElementType type : types) arguments.insert(arguments.end(), 2, type);
    return CheckFunction(sort.less, arguments, {kPred});
  }

  absl::Status operator()(const ScanKernel& scan) {
    MESHLOOM_ASSIGN(const Types types, CheckLines(scan.lines, scan.lines.length));
    return CheckCombiner(scan.combiner, types);
  }

  absl::Status operator()(const ScatterKernel& scatter) {
    const size_t n = parameters_.size() / 2;
    MESHLOOM_TRY(Require(n > 0 && parameters_.size() == 2 * n + 1 && parameters_[n].type == kS64,
                         "a scatter takes n targets, s64 offsets and n updates"));
    MESHLOOM_TRY(Require(scatter.window.size() == scatter.strides.size() &&
                             std::ranges::all_of(scatter.strides, IsSize),
                         "a scatter needs a stride for each window dimension"));
    MESHLOOM_TRY(UseDense(n, Access::kRead, {scatter.rows}));
    Types types;
    for (size_t i = 0; i < n; ++i) {
      MESHLOOM_TRY(UseDense(i, Access::kReadWrite, {scatter.target_elements}));
      MESHLOOM_TRY(UseDense(n + 1 + i, Access::kRead, Concat({scatter.rows}, scatter.window)));
      MESHLOOM_TRY(Require(parameters_[i].type == parameters_[n + 1 + i].type,
                           "an update's type is not its target's"));
      types.push_back(ComputeType(parameters_[i].type));
    }
    return CheckCombiner(scatter.combiner, types);
  }

  absl::Status operator()(const ContractionKernel& kernel) {
    const ElementType sum = ComputeType(kernel.operand_type);
    MESHLOOM_TRY(CheckOperand(kernel.lhs, sum));
    MESHLOOM_TRY(CheckOperand(kernel.rhs, sum));
    MESHLOOM_TRY(Require(!needs_.takes_accumulator, "an operand takes an argument"));
    MESHLOOM_TRY(CheckMatrix(kernel.epilogue));
    needs_.takes_accumulator = false;
    const bool cuts_rows = kernel.Cuts(RowGroups::Cut::kRows);
    const int64_t batch = kernel.groups ? kernel.groups->count : kernel.result_batches();
    const auto serves = [&](const MatrixProgram& operand) {
      return Contains({1, batch}, operand.Size(Axis::kBatch));
    };
    MESHLOOM_TRY(Require(kernel.rhs.Size(Axis::kColumns) == kernel.k() &&
                             kernel.epilogue.Size(Axis::kRows) == kernel.m() &&
                             kernel.epilogue.Size(Axis::kColumns) == kernel.n() &&
                             kernel.result_batches() == (cuts_rows ? 1 : batch) && batch > 0 &&
                             serves(kernel.lhs) && serves(kernel.rhs),
                         "a contraction's programs differ in size"));
    const auto is_side = [](int64_t side) {
      return side == 0 || std::has_single_bit<uint64_t>(side);
    };
    MESHLOOM_TRY(Require(is_side(kernel.tile_rows) && is_side(kernel.tile_columns) &&
                             kernel.slices > 0 && kernel.slices <= kernel.k(),
                         "a contraction's tiles are impossible"));
    if (!kernel.groups) return absl::OkStatus();
    return UseArray(kernel.groups->sizes, Access::kRead, {kS32}, {batch});
  }

  absl::Status operator()(const AttentionKernel& kernel) {
    arguments_ = kernel.products.size() + kernel.softmax.has_value();
    MESHLOOM_TRY(CheckScores(kernel.scores, kernel));
    if (kernel.map) MESHLOOM_TRY(CheckScores(kernel.map->unmasked, kernel));
    needs_.takes_accumulator = false;
    arguments_ = 0;
    MESHLOOM_TRY(Require(!kernel.products.empty() && kernel.block_rows > 0 &&
                             kernel.block_columns > 0 && kernel.slices > 0 &&
                             IsSize(kernel.block_rows | kernel.block_columns | kernel.slices),
                         "attention has no product, or impossible blocks"));
    const int64_t batch = kernel.batch(), rows = kernel.rows(), columns = kernel.columns();
    for (const AttentionKernel::Product& product : kernel.products) {
      MESHLOOM_TRY(CheckLoaded(product.rows, rows, kernel));
      MESHLOOM_TRY(CheckLoaded(product.columns, columns, kernel));
      MESHLOOM_TRY(
          Require(product.rows.Size(Axis::kColumns) == product.columns.Size(Axis::kColumns),
                  "a product's sides differ in depth"));
    }
    for (const AttentionKernel::Sum& sum : kernel.sums) {
      if (sum.values) MESHLOOM_TRY(CheckLoaded(*sum.values, sum.down ? rows : columns, kernel));
      MESHLOOM_TRY(UseArray(sum.result, Access::kWrite, {kF32, kF16, kBF16},
                            {batch, sum.down ? columns : rows, sum.width()}));
    }
    if (const auto& softmax = kernel.softmax) {
      MESHLOOM_TRY(UseArray(softmax->maxima, Access::kWrite, {kF32}, {batch, rows}));
      if (softmax->least)
        MESHLOOM_TRY(UseArray(*softmax->least, Access::kRead, {kF32}, {batch, rows}));
    }
    if (!kernel.map) return absl::OkStatus();
    const int64_t row_blocks = CeilDiv(rows, kernel.block_rows);
    MESHLOOM_TRY(UseArray(kernel.map->states, Access::kRead, {kU8},
                          {batch, row_blocks, CeilDiv(columns, kernel.block_columns)}));
    if (!kernel.softmax) return absl::OkStatus();
    return UseArray(kernel.map->thresholds.value_or(-1), Access::kRead, {kF32},
                    {batch, row_blocks});
  }

 private:
  absl::Status CheckScores(const ScoreProgram& scores, const AttentionKernel& kernel) {
    const MatrixProgram& matrix = scores.matrix;
    MESHLOOM_TRY(CheckMatrix(matrix));
    std::vector<ValueId> given = scores.weights;
    if (kernel.softmax) given.push_back(matrix.element);
    MESHLOOM_ASSIGN(const Types types, TypesOf(given, matrix.program.values));
    const auto fits = [&](Axis axis) {
      return matrix.Size(axis) == kernel.scores.matrix.Size(axis);
    };
    return Require(scores.weights.size() == kernel.sums.size() &&
                       types == Types(types.size(), kF32) && matrix.program.stores.empty() &&
                       std::ranges::all_of(kAxes, fits),
                   "a score program stores, or has the wrong size or results");
  }

  absl::Status CheckLoaded(const MatrixProgram& matrix, int64_t rows,
                           const AttentionKernel& kernel) {
    MESHLOOM_TRY(CheckOperand(matrix, kF32));
    const auto* load = std::get_if<LoadOp>(&matrix.program.values[matrix.element].op);
    return Require(
        load != nullptr && parameters_[load->from.parameter].type == kernel.operand_type &&
            matrix.Size(Axis::kBatch) == kernel.batch() && matrix.Size(Axis::kRows) == rows,
        "a matrix of attention is not a load of the right type and size");
  }

  absl::Status UseArray(int parameter, Access access, const Types& types, DimSpan dims) {
    MESHLOOM_TRY(Require(InRange(parameter, parameters_.size()) &&
                             std::ranges::count(types, parameters_[parameter].type) > 0,
                         "there is no such parameter of the right type"));
    return Use(parameter, access, CappedProduct(dims));
  }

  absl::Status Use(int parameter, Access access, int64_t reach) {
    const Access allowed = parameters_[parameter].access;
    if (allowed != access && allowed != Access::kReadWrite) {
      return InternalError("p", parameter, " is not declared for how it is accessed");
    }
    needs_.reach[parameter] = std::max(needs_.reach[parameter], reach);
    return absl::OkStatus();
  }

  absl::Status UseDense(int parameter, Access access, DimSpan dims) {
    needs_.dense = true;
    MESHLOOM_TRY(Require(std::ranges::all_of(dims, IsSize), "a size is impossible"));
    return Use(parameter, access, CappedProduct(dims));
  }

  // For n inputs and then n outputs whose lines have `kept` elements. Returns their compute types.
  absl::StatusOr<Types> CheckLines(const Lines& lines, int64_t kept) {
    const size_t n = parameters_.size() / 2;
    MESHLOOM_TRY(Require(n > 0 && parameters_.size() == 2 * n && kept <= lines.length,
                         "it takes n inputs and n outputs that are no longer"));
    Types types;
    for (size_t i = 0; i < n; ++i) {
      MESHLOOM_TRY(UseDense(i, Access::kRead, {lines.outer, lines.length, lines.inner}));
      MESHLOOM_TRY(UseDense(n + i, Access::kWrite, {lines.outer, kept, lines.inner}));
      MESHLOOM_TRY(Require(parameters_[i].type == parameters_[n + i].type,
                           "an output's type is not its input's"));
      types.push_back(ComputeType(parameters_[i].type));
    }
    return types;
  }

  static bool Fits(const Box& box, DimSpan dims) {
    return box.low.size() == dims.size() && box.high.size() == dims.size();
  }

  absl::Status CheckAccess(const IndexMap& map, ElementType type, Access access,
                           const TileProgram& section) {
    const Dims& dims = section.dims;
    MESHLOOM_TRY(Require(InRange(map.parameter, parameters_.size()), "there is no such parameter"));
    MESHLOOM_TRY(Require(type == ComputeType(parameters_[map.parameter].type),
                         "the value's type is not its parameter's compute type"));
    MESHLOOM_TRY(
        Require(map.affine.strides.size() == dims.size() && (!map.mask || Fits(*map.mask, dims)),
                "an index map has the wrong rank"));
    if (map.dynamic != kNoValue) {
      MESHLOOM_ASSIGN(const Types dynamic, TypesOf({map.dynamic}, section.values));
      MESHLOOM_TRY(Require(IsIndexType(dynamic[0]), "a dynamic offset is not s32 or s64"));
      return Use(map.parameter, access, 0);
    }
    __extension__ using Wide = __int128;
    Wide lowest = map.affine.offset;
    Wide highest = lowest;
    for (size_t d = 0; d < dims.size(); ++d) {
      const Wide first = map.mask ? std::max<int64_t>(map.mask->low[d], 0) : 0;
      const Wide last = Wide{map.mask ? std::min(map.mask->high[d], dims[d]) : dims[d]} - 1;
      if (first > last) return Use(map.parameter, access, 0);
      const Wide stride = map.affine.strides[d];
      lowest += stride * (stride < 0 ? last : first);
      highest += stride * (stride < 0 ? first : last);
    }
    if (lowest < 0 || highest >= kMaxElements) {
      return InternalError("it accesses p", map.parameter, " outside any view");
    }
    return Use(map.parameter, access, static_cast<int64_t>(highest) + 1);
  }

  absl::Status CheckTileValue(const Value& value, const Types& operands,
                              const TileProgram& section) {
    if (const auto* load = std::get_if<LoadOp>(&value.op)) {
      return CheckAccess(load->from, value.type, Access::kRead, section);
    }
    if (const auto* index = std::get_if<IndexOp>(&value.op)) {
      return Require(IsIndexType(value.type) && index->affine.strides.size() == section.dims.size(),
                     "an index has the wrong type or rank");
    }
    if (const auto* inside = std::get_if<InsideOp>(&value.op)) {
      return Require(value.type == kPred && Fits(inside->box, section.dims),
                     "a box test has the wrong type or rank");
    }
    if (const auto* scalar = std::get_if<ScalarOp>(&value.op)) {
      return Require(value.type == kS64 && InRange(scalar->index, kernel_.scalar_count),
                     "there is no such s64 scalar");
    }
    if (const auto* reduce = std::get_if<ReduceOp>(&value.op)) {
      return Require(InRange(reduce->result, section.reductions[reduce->reduction].inputs.size()) &&
                         operands[reduce->result] == value.type,
                     "the reduction has no such result");
    }
    needs_.takes_accumulator = true;
    return Require(InRange(std::get<ArgumentOp>(value.op).index, arguments_),
                   "there is no such argument");
  }

  static absl::Status CheckReductions(const TileProgram& section) {
    if (section.reductions.empty()) return absl::OkStatus();
    const std::vector<uint64_t> varying = VaryingDims(section);
    for (const Reduction& reduction : section.reductions) {
      MESHLOOM_ASSIGN(const Types types, TypesOf(reduction.inputs, section.values));
      MESHLOOM_ASSIGN(const Types identities, TypesOf(reduction.identities, section.values));
      const auto is_fixed = [&](ValueId id) { return varying[id] == 0; };
      MESHLOOM_TRY(Require(!types.empty() && (reduction.ordered() || types == identities) &&
                               std::ranges::all_of(reduction.identities, is_fixed),
                           "a reduction's identities must be unvarying, and of its inputs' types"));
      MESHLOOM_TRY(CheckCombiner(reduction.combiner, types));
    }
    return absl::OkStatus();
  }

  absl::Status CheckSection(const TileProgram& section) {
    const Dims& dims = section.dims;
    MESHLOOM_TRY(Require(dims.size() < 64 && InRange(section.reduced_rank, dims.size() + 1) &&
                             std::ranges::all_of(dims, IsSize) && !Contains(dims, 0) &&
                             IsSize(CappedProduct(dims)),
                         "its iteration space is empty or impossible"));
    MESHLOOM_TRY(CheckValues(section.values, section.reductions,
                             [&](const Value& value, const Types& operands) {
                               return CheckTileValue(value, operands, section);
                             }));
    MESHLOOM_TRY(CheckReductions(section));
    for (const Store& store : section.stores) {
      MESHLOOM_ASSIGN(const Types stored, TypesOf({store.value}, section.values));
      MESHLOOM_TRY(CheckAccess(store.to, stored[0], Access::kWrite, section));
    }
    return absl::OkStatus();
  }

  absl::Status CheckMatrix(const MatrixProgram& matrix) {
    const TileProgram& program = matrix.program;
    MESHLOOM_TRY(
        Require(matrix.batch_rank > 0 && matrix.column_rank > 0 &&
                    int64_t{matrix.batch_rank} + matrix.column_rank < std::ssize(program.dims) &&
                    program.reductions.empty(),
                "a matrix needs a batch, rows and columns, and no reductions"));
    return CheckSection(program);
  }

  absl::Status CheckOperand(const MatrixProgram& operand, ElementType type) {
    MESHLOOM_TRY(CheckMatrix(operand));
    MESHLOOM_ASSIGN(const Types given, TypesOf({operand.element}, operand.program.values));
    return Require(given[0] == type && operand.program.stores.empty(),
                   "an operand stores, or gives the wrong type");
  }

  const Kernel& kernel_;
  absl::Span<const KernelParameter> parameters_;
  KernelNeeds needs_;
  int64_t arguments_ = 1;  // That a tile program may take.
};

}  // namespace

absl::StatusOr<KernelNeeds> CheckKernel(const Kernel& kernel) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  MESHLOOM_TRY(Require(!kernel.name.empty() && !absl::ascii_isdigit(kernel.name[0]) &&
                           std::ranges::all_of(kernel.name, is_word),
                       "its name is not a C identifier"));
  MESHLOOM_TRY(Require(InRange(kernel.scalar_count, 1 << 16), "it takes too many scalars"));
  for (const KernelParameter& parameter : kernel.parameters) {
    MESHLOOM_TRY(Require(BitWidth(parameter.type) >= 8 && parameter.alignment <= kBufferAlignment &&
                             parameter.alignment > 0 && kBufferAlignment % parameter.alignment == 0,
                         "a parameter's type or alignment is impossible"));
  }
  KernelChecker checker(kernel);
  MESHLOOM_TRY(std::visit(checker, kernel.body));
  return checker.TakeNeeds();
}

}  // namespace meshloom::host_rules
