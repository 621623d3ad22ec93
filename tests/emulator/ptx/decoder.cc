#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "tests/emulator/core/violation.h"
#include "tests/emulator/ptx/form.h"
#include "tests/emulator/ptx/kernel.h"

namespace meshloom::emulator::ptx {
namespace {

constexpr std::pair<absl::string_view, FixedRegister> kSpecialRegisters[] = {
    {"_", kSink},
    {"%tid.x", kThreadX},
    {"%tid.y", kThreadY},
    {"%tid.z", kThreadZ},
    {"%ctaid.x", kBlockX},
    {"%ctaid.y", kBlockY},
    {"%ctaid.z", kBlockZ},
    {"%ntid.x", kBlockSizeX},
    {"%ntid.y", kBlockSizeY},
    {"%ntid.z", kBlockSizeZ},
    {"%nctaid.x", kGridSizeX},
    {"%nctaid.y", kGridSizeY},
    {"%nctaid.z", kGridSizeZ},
    {"%laneid", kLaneId},
    {"%warpid", kWarpId},
    {"%lanemask_lt", kLanesBelow},
};

constexpr int kMaxCallDepth = 32;
constexpr uint64_t kSharedGap = 1024;

uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

struct Symbol {
  int32_t number = 0;  // A register, a label, or the constant that holds a variable's address.
  int registers = 0;
  bool in_frame = false;               // A call's parameters live in local memory.
  const Variable* unplaced = nullptr;  // Shared memory, which only takes room once it is used.
  bool is_predicate = false;
};

// Registers and local memory are handed out like a stack, and come back when a scope ends.
struct Scope {
  std::map<absl::string_view, Symbol> symbols;
  int32_t next_register = kFirstFreeRegister;
  uint64_t local_bytes = 0;
};

class Decoder {
 public:
  explicit Decoder(const ModuleSyntax& module) : module_(module), scopes_(1) {}

  Kernel Decode(const Function& entry) {
    kernel_.name = std::string(entry.name);
    kernel_.max_threads = entry.max_threads;
    DeclareGlobals(entry);
    const int end = NewLabel();
    EmitBody(entry, end);
    Place(end);
    kernel_.code.push_back({.control = Control::kExit});

    for (Instruction& instruction : kernel_.code) {
      if (instruction.control == Control::kBranch) instruction.target = labels_[instruction.target];
    }
    OrderBlocks(kernel_.code);
    kernel_.dynamic_shared_offset = NextSharedOffset(dynamic_alignment_);
    kernel_.constants[-1 - dynamic_shared_].value = kernel_.dynamic_shared_offset;
    return std::move(kernel_);
  }

 private:
  template <typename... Pieces>
  [[noreturn]] void Invalid(const Pieces&... pieces) const {
    Fail(CUDA_ERROR_INVALID_PTX, "kernel ", kernel_.name, ", PTX line ", line_, ": ", pieces...);
  }

  int32_t NewConstant(Kernel::Constant constant) {
    kernel_.constants.push_back(constant);
    return -static_cast<int32_t>(kernel_.constants.size());
  }

  int32_t Constant(uint64_t value) {
    auto [entry, added] = constants_.try_emplace(value);
    if (added) entry->second = NewConstant({value});
    return entry->second;
  }

  int32_t NewRegisters(int count) {
    const int32_t first = scopes_.back().next_register;
    kernel_.registers = std::max(kernel_.registers, scopes_.back().next_register += count);
    return first;
  }

  int NewLabel() {
    labels_.push_back(0);
    return static_cast<int>(labels_.size()) - 1;
  }

  void Place(int label) { labels_[label] = static_cast<int32_t>(kernel_.code.size()); }

  void OpenScope() {
    scopes_.push_back({{}, scopes_.back().next_register, scopes_.back().local_bytes});
  }

  void DeclareGlobals(const Function& entry) {
    auto& symbols = scopes_.back().symbols;
    for (const auto& [name, number] : kSpecialRegisters) symbols[name] = {number};
    symbols["WARP_SZ"] = {Constant(kWarpSize)};
    dynamic_shared_ = NewConstant({0});
    for (int i = 0; i < module_.variables.size(); ++i) {
      const Variable& variable = module_.variables[i];
      symbols[variable.name] = variable.space == Space::kShared ? Symbol{.unplaced = &variable}
                                                                : Symbol{NewConstant({0, i})};
    }
    for (const Variable& parameter : entry.parameters) {
      const uint64_t offset = RoundUp(kernel_.parameter_bytes, parameter.alignment);
      kernel_.parameters.push_back({offset, parameter.bytes});
      kernel_.parameter_bytes = offset + parameter.bytes;
      symbols[parameter.name] = {Constant(offset)};
    }
  }

  void Declare(const Variable& variable) {
    Scope& scope = scopes_.back();
    Symbol& symbol = scope.symbols[variable.name];
    if (variable.space == Space::kRegister) {
      symbol = {NewRegisters(std::max(1, variable.registers)), variable.registers};
      symbol.is_predicate = variable.bytes == 0;
    } else if (variable.space == Space::kShared) {
      symbol = {.unplaced = &variable};
    } else if (variable.space == Space::kLocal || variable.space == Space::kParameter) {
      const uint64_t offset =
          RoundUp(scope.local_bytes, std::max<uint64_t>(variable.alignment, 16));
      scope.local_bytes = offset + variable.bytes;
      kernel_.local_bytes = std::max(kernel_.local_bytes, scope.local_bytes);
      symbol = {.number = Constant(offset), .in_frame = true};
    } else {
      Invalid(variable.name, " cannot be declared inside a function");
    }
  }

  // Aligned as declared and no better, so that a missing __align__ shows.
  uint64_t NextSharedOffset(uint64_t alignment) const {
    const std::vector<Extent>& placed = kernel_.shared_variables;
    const uint64_t end = placed.empty() ? 0 : placed.back().offset + placed.back().bytes;
    return RoundUp(end + kSharedGap, std::max(kSharedGap, 2 * alignment)) + alignment;
  }

  int32_t SharedAddress(const Variable& variable) {
    if (variable.bytes == 0) {
      dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
      return dynamic_shared_;
    }
    auto [entry, added] = shared_addresses_.try_emplace(&variable);
    if (added) {
      const uint64_t offset = NextSharedOffset(variable.alignment);
      kernel_.shared_variables.push_back({offset, variable.bytes});
      kernel_.static_shared_bytes =
          RoundUp(kernel_.static_shared_bytes, variable.alignment) + variable.bytes;
      entry->second = Constant(offset);
    }
    return entry->second;
  }

  Symbol Lookup(absl::string_view name) {
    // `%r12` may be a name of its own, or number 12 of `%r<...>`.
    const absl::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    int index = 0;
    const bool numbered = absl::SimpleAtoi(name.substr(stem.size()), &index);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) {
        const Symbol& symbol = found->second;
        return symbol.unplaced == nullptr ? symbol : Symbol{SharedAddress(*symbol.unplaced)};
      }
      const auto range = numbered ? scope->symbols.find(stem) : scope->symbols.end();
      if (range != scope->symbols.end() && index < range->second.registers) {
        return {.number = range->second.number + index, .is_predicate = range->second.is_predicate};
      }
    }
    Invalid("unknown name '", name, "'");
  }

  // Emits `opcode` with a fresh destination, for operands such as `!p` and `table+4`.
  int32_t Compute(absl::string_view opcode, int32_t a, int32_t b = kSink) {
    Form form(opcode);
    Instruction instruction = {.type = form.types[0], .operands = {NewRegisters(1), a, b}};
    SelectInteger(form, instruction);
    kernel_.code.push_back(instruction);
    return instruction.operands[0];
  }

  int32_t ValueOf(const Operand& operand, const Type& type) {
    if (operand.kind == Operand::kNumber) return Constant(operand.offset);
    if (operand.kind == Operand::kDecimal) {
      return Constant(Encode(type.format, std::bit_cast<double>(operand.offset)));
    }
    const int32_t number = Lookup(operand.name).number;
    if (operand.negated) return Compute("not.pred", number);
    if (operand.offset == 0 || operand.bracketed) return number;
    return Compute("add.u64", number, Constant(operand.offset));
  }

  void EmitBranch(int label, const Operand& guard, bool invert = false) {
    kernel_.code.push_back({.control = Control::kBranch,
                            .guard_negated = guard.negated != invert,
                            .guard = guard.name.empty() ? kSink : Lookup(guard.name).number,
                            .target = label,
                            .line = line_});
  }

  void EmitBody(const Function& function, int return_label) {
    for (const Statement& statement : function.body) {
      switch (statement.kind) {
        case Statement::kOpenScope:
          OpenScope();
          for (const Operand& label : statement.operands) {
            scopes_.back().symbols[label.name] = {NewLabel()};
          }
          break;
        case Statement::kCloseScope:
          scopes_.pop_back();
          break;
        case Statement::kLabel:
          Place(Lookup(statement.name).number);
          break;
        case Statement::kVariable:
          Declare(statement.variable);
          break;
        case Statement::kInstruction:
          line_ = statement.line;
          EmitStatement(statement, return_label);
          break;
      }
    }
  }

  // Only branches keep a guard; anything else is branched around.
  void EmitStatement(const Statement& statement, int return_label) {
    Form form(statement.name);
    if (form.name == "bra" && statement.operands.size() == 1) {
      return EmitBranch(Lookup(statement.operands[0].name).number, statement.guard);
    }
    if (form.name == "ret") return EmitBranch(return_label, statement.guard);
    const int after = NewLabel();
    if (!statement.guard.name.empty()) EmitBranch(after, statement.guard, /*invert=*/true);
    if (form.name == "call") {
      EmitCall(statement.operands);
    } else if (form.name == "exit") {
      kernel_.code.push_back({.control = Control::kExit});
    } else {
      EmitInstruction(statement, form);
    }
    Place(after);
  }

  // The operands are `(results), callee, (arguments)`, and either list may be missing.
  void EmitCall(const std::vector<Operand>& operands) {
    const auto name = std::find_if(operands.begin(), operands.end(),
                                   [](const Operand& o) { return o.kind == Operand::kName; });
    if (name == operands.end()) Invalid("a call names no function");
    const auto callee = std::find_if(module_.functions.begin(), module_.functions.end(),
                                     [&](const Function& f) { return f.name == name->name; });
    if (callee == module_.functions.end()) Invalid("call of undefined function ", name->name);
    if (++call_depth_ > kMaxCallDepth) Invalid("recursion is not supported");

    std::map<absl::string_view, Symbol> bound;
    const auto bind = [&](const std::vector<Variable>& formals, const Operand& actuals) {
      if (formals.size() != actuals.items.size()) Invalid("wrong arguments for ", callee->name);
      for (size_t i = 0; i < formals.size(); ++i) {
        bound[formals[i].name] = Lookup(actuals.items[i].name);
      }
    };
    bind(callee->results, operands.front());
    bind(callee->parameters, operands.back());
    OpenScope();
    scopes_.back().symbols = std::move(bound);
    const int end = NewLabel();
    EmitBody(*callee, end);
    Place(end);
    scopes_.pop_back();
    --call_depth_;
  }

  void AddOperand(const Operand& operand, Instruction& instruction) {
    if (instruction.operand_count == instruction.operands.size()) Invalid("too many operands");
    instruction.operands[instruction.operand_count++] = ValueOf(operand, instruction.source_type);
  }

  void EmitInstruction(const Statement& statement, Form& form) {
    Instruction instruction = {.line = line_};
    if (!form.types.empty()) {
      instruction.type = form.types.front();
      instruction.source_type = form.types.back();
    }
    size_t addresses = 0;
    bool in_frame = false;
    for (const Operand& operand : statement.operands) {
      const bool group = operand.kind == Operand::kGroup;
      form.group_sizes.push_back(group ? static_cast<int>(operand.items.size()) : 1);
      for (const Operand& item : operand.items) AddOperand(item, instruction);
      if (!group) AddOperand(operand, instruction);
      form.ends_in_predicate = operand.kind == Operand::kName && Lookup(operand.name).is_predicate;
      if (operand.bracketed && operand.kind == Operand::kName) {
        if (addresses == instruction.offsets.size()) Invalid("too many addresses");
        instruction.offsets[addresses++] = operand.offset;
        in_frame = Lookup(operand.name).in_frame;
      }
    }

    int needed = 0;
    for (const auto select : {SelectMemory, SelectMatrix, SelectWarpWide, SelectComparison,
                              SelectConversion, SelectFloat, SelectInteger}) {
      if (instruction.run == nullptr) needed = select(form, instruction);
    }
    if (instruction.run == nullptr || !form.all_taken() || needed != instruction.operand_count) {
      Invalid("unknown instruction '", statement.name, "' with ", instruction.operand_count,
              " operands");
    }
    if (form.target > module_.target) {
      Invalid("'", statement.name, "' needs sm_", form.target, ", and the target is sm_",
              module_.target);
    }
    if (in_frame && instruction.space == Space::kParameter) instruction.space = Space::kLocal;
    kernel_.has_barrier |= instruction.control == Control::kBarrier;
    kernel_.has_fence |= form.orders_memory;
    kernel_.code.push_back(instruction);
  }

  const ModuleSyntax& module_;
  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::vector<int32_t> labels_;
  std::map<uint64_t, int32_t> constants_;
  std::map<const Variable*, int32_t> shared_addresses_;
  int32_t dynamic_shared_ = 0;
  uint64_t dynamic_alignment_ = 16;
  int call_depth_ = 0;
  int line_ = 0;
};

}  // namespace

Kernel DecodeKernel(const ModuleSyntax& module, const Function& entry) {
  return Decoder(module).Decode(entry);
}

}  // namespace meshloom::emulator::ptx
