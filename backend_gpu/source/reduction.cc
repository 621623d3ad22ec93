#include <algorithm>
#include <bit>

#include <absl/strings/str_join.h>

#include "backend_gpu/source/schedule.h"
#include "backend_gpu/source/scope.h"

namespace meshloom::gpu {
namespace {

using absl::StrCat;

// About one block for each multiprocessor of a large GPU.
constexpr int64_t kEnoughBlocks = 128;
// Limits on what one thread holds between phases. Longer rows are read again.
constexpr int64_t kMaxKeptPoints = 32;
constexpr int64_t kMaxKeptRegisters = 64;
constexpr int64_t kUnrolledValues = 64;
// A block that takes this many rows reads an operand that they all share only once.
constexpr int64_t kRowsPerStaging = 8;

int64_t CeilPowerOfTwo(int64_t value) { return std::bit_ceil<uint64_t>(value); }

// Which threads take which points. A row is the points that one result combines.
struct Layout {
  Dims kept;     // In memory order.
  Dims reduced;  // Likewise, unless ordered.
  Packet packet;
  bool across_rows =
      false;             // Packets, and consecutive threads, run across rows: a column reduction.
  int64_t rows = 0;      // In packets, if those run across rows.
  int64_t length = 0;    // In packets, if those run along rows.
  bool ordered = false;  // Each thread of a team takes consecutive points, and at least one.
  int team = 1;          // Threads that share a row.

  int64_t steps() const { return CeilDiv(length, team); }
};

// Of the loads and stores inside the loops along a row, the contiguous one that moves most bytes.
std::pair<const MemoryOp*, int64_t> MainAccess(const Section& section) {
  std::pair<const MemoryOp*, int64_t> main = {nullptr, section.dims().size() - 1};
  double most = 0;
  for (int64_t dim = section.dims().size(); dim-- > 0;) {
    const MemoryOp* heaviest = nullptr;
    double bytes = 0;
    for (const MemoryOp& op : section.memory_ops()) {
      if ((op.dims & section.reduced_dims()) == 0 || !section.IsContiguous(op, dim)) continue;
      bytes += op.bytes;
      if (heaviest == nullptr || op.bytes > heaviest->bytes) heaviest = &op;
    }
    if (bytes > most) main = {heaviest, dim};
    most = std::max(most, bytes);
  }
  return main;
}

// As many threads across rows as keep the GPU busy and the requests at 64 bytes or more.
int ColumnTeam(const Layout& layout, int packet_bytes, int threads) {
  int64_t across = std::min<int64_t>(CeilPowerOfTwo(layout.rows), kWarpThreads);
  while (across * packet_bytes > 64 && layout.rows / across < kEnoughBlocks) across /= 2;
  return std::min(threads / across, CeilPowerOfTwo(CeilDiv(layout.length, 4)));
}

// About eight points a thread, but a whole warp before any thread takes a second packet.
int RowTeam(const Layout& layout, int threads) {
  const int64_t packets = 8 / layout.packet.width;
  const int64_t warp = std::min<int64_t>(CeilPowerOfTwo(layout.length), kWarpThreads);
  return std::clamp<int64_t>(CeilPowerOfTwo(CeilDiv(layout.length, packets)), warp, threads);
}

Layout ChooseLayout(const Section& section, int threads) {
  const int64_t rank = section.dims().size();
  const int64_t kept_rank = rank - section.program().reduced_rank;
  const auto [main, dim] = MainAccess(section);
  Layout layout = {.kept = Sequence(0, kept_rank),
                   .reduced = Sequence(kept_rank, rank),
                   .packet = section.WidestPacket(dim),
                   .across_rows = dim < kept_rank,
                   .ordered = section.program().HasOrderedReduction()};
  if (main != nullptr) {
    layout.kept = section.MemoryOrder(*main, layout.kept);
    if (!layout.ordered) layout.reduced = section.MemoryOrder(*main, layout.reduced);
  }
  if (layout.ordered && !layout.across_rows && dim != rank - 1) layout.packet.width = 1;
  layout.rows = Product(Pick(section.dims(), layout.kept));
  layout.length = section.points() / layout.rows;
  // Across rows, each point of a packet has an accumulator of its own.
  layout.packet.width = std::min(layout.packet.width, layout.across_rows ? 4 : 8);
  (layout.across_rows ? layout.rows : layout.length) /= layout.packet.width;
  layout.team = layout.across_rows
                    ? ColumnTeam(layout, layout.packet.width * main->width(), threads)
                    : RowTeam(layout, threads);
  if (layout.ordered)
    layout.team = std::min<int64_t>(layout.team, std::bit_floor<uint64_t>(layout.length));
  return layout;
}

// The reductions of one phase that have the same combiner. Their accumulators are one array.
struct Bank {
  int number = 0;
  ScalarFunction combiner;
  std::vector<int> reductions;
};

// One loop along the row.
struct Phase {
  std::vector<Bank> banks;
  PacketWork work;
  std::vector<ValueId> kept;  // Computed here, and held in registers for later phases.
};

class ReductionPrinter {
 public:
  ReductionPrinter(const Section& section, int threads, Writer& out)
      : section_(section),
        program_(section.program()),
        layout_(ChooseLayout(section, threads)),
        threads_(threads),
        teams_(threads / layout_.team),
        out_(out),
        scope_(section, out) {}

  Footprint Print() {
    AssignPhases();
    StageSharedOperands();
    ChooseKeptValues();
    partials_offset_ = footprint_.shared_bytes;
    footprint_.blocks = CeilDiv(layout_.rows, teams_ * turns_);

    const int depth = out_.depth();
    for (const Phase& phase : phases_) {
      for (const Bank& bank : phase.banks) DeclareCombiner(bank);
    }
    OpenRow();
    for (Phase& phase : phases_) PrintPhase(phase);
    if (!row_stores_.empty()) {
      out_.Open("if (", AllOf({"member == 0", active_}), ")");
      scope_.Print({.stores = row_stores_}, layout_.across_rows ? layout_.packet : Packet{});
    }
    out_.CloseTo(depth);
    return footprint_;
  }

 private:
  void AssignPhases() {
    const std::vector<int> phases = Phases(program_);
    phases_.resize(*std::ranges::max_element(phases) + 1);
    int bank_count = 0;
    for (size_t r = 0; r < program_.reductions.size(); ++r) {
      const auto& [inputs, identities, combiner] = program_.reductions[r];
      int first = 0;
      for (ValueId input : inputs) first = std::max(first, phases[input]);
      std::vector<Bank>& banks = phases_[first].banks;
      auto bank = std::ranges::find(banks, combiner, &Bank::combiner);
      if (bank == banks.end()) bank = banks.insert(bank, {bank_count++, combiner});
      bank->reductions.push_back(r);
      std::ranges::copy(inputs, std::back_inserter(phases_[first].work.values));
    }
    for (const MemoryOp* store : section_.Stores()) {
      const ValueId dynamic = store->map.dynamic;
      const int ready = std::max(phases[store->value], dynamic == kNoValue ? 0 : phases[dynamic]);
      if ((store->dims & section_.reduced_dims()) == 0 && !AlongRow(store->value)) {
        row_stores_.push_back(store);
      } else {
        // A later phase may load the old contents again.
        const bool in_place = store->parameter.access == Access::kReadWrite;
        (in_place ? phases_.back() : phases_[ready]).work.stores.push_back(store);
      }
    }
    std::erase_if(phases_, [](const Phase& phase) {
      return phase.banks.empty() && phase.work.stores.empty();
    });
  }

  // Copies to shared memory the operands that every row reads, such as a layer norm's weights.
  void StageSharedOperands() {
    const int64_t turns = CeilDiv(kRowsPerStaging, teams_);
    if (layout_.across_rows || layout_.team < kWarpThreads ||
        layout_.rows < teams_ * turns * kEnoughBlocks / 4) {
      return;
    }
    for (const MemoryOp& op : section_.memory_ops()) {
      const std::optional<Run> run = section_.AlignedRun(op, layout_.reduced);
      if (op.parameter.access != Access::kRead || op.dims != section_.reduced_dims() || !run ||
          footprint_.shared_bytes + run->count * op.width() > kSharedBudget) {
        continue;
      }
      const std::string tile = StrCat("tile", op.value);
      footprint_.Reserve(op.parameter.type, tile, run->count, out_);
      out_.Line("begin_staging<", threads_, ">(", tile, ", ",
                section_.PointerName(op.map.parameter), " + ", run->first, ", ", run->count, ");");
      scope_.Redirect(op, run->first == 0 ? tile : StrCat("(", tile, " - ", run->first, ")"));
      staged_.push_back(op.value);
      turns_ = turns;
    }
  }

  // Keeps what a later phase would otherwise get from global memory again, if all of it fits.
  void ChooseKeptValues() {
    std::vector<bool> costly;
    for (ValueId id = 0; id < program_.values.size(); ++id) {
      const Value& value = program_.values[id];
      bool loads = std::holds_alternative<LoadOp>(value.op) && !IsStaged(id);
      for (ValueId operand : OperandsOf(value, program_.reductions)) loads |= costly[operand];
      costly.push_back(loads && AlongRow(id));
    }

    std::vector<Phase*> computed_in(program_.values.size());
    int64_t registers = 0;
    for (Phase& phase : phases_) {
      std::vector<bool> needed(program_.values.size());
      for (ValueId id : phase.work.Roots()) needed[id] = true;
      for (ValueId id = program_.values.size(); id-- > 0;) {
        if (!needed[id] || !costly[id]) continue;
        if (computed_in[id] == nullptr) {
          computed_in[id] = &phase;
          for (ValueId operand : OperandsOf(program_.values[id])) needed[operand] = true;
        } else if (std::ranges::count(computed_in[id]->kept, id) == 0) {
          computed_in[id]->kept.push_back(id);
          registers += ByteWidth(SlotType(program_.values[id].type)) / 4;
        }
      }
    }
    const int64_t points = layout_.steps() * layout_.packet.width;
    // A launch of several sections has half as many registers for each thread.
    const int64_t budget = section_.alone() ? kMaxKeptRegisters : kMaxKeptRegisters / 2;
    resident_ = registers > 0 && points <= kMaxKeptPoints && points * registers <= budget;
    for (Phase& phase : phases_) {
      if (!resident_) phase.kept.clear();
      std::ranges::copy(phase.kept, std::back_inserter(phase.work.values));
    }
  }

  void DeclareCombiner(const Bank& bank) {
    const int64_t bytes = PrintCombiner(bank.combiner, StrCat("Partial", bank.number),
                                        StrCat("combine", bank.number), out_);
    if (layout_.team == 1 || layout_.team * stride() <= kWarpThreads) return;
    const int in_warp = std::max(kWarpThreads / stride(), 1);
    footprint_.shared_bytes =
        std::max(footprint_.shared_bytes, partials_offset_ + threads_ / in_warp * bytes);
  }

  // Teams past the last row stay for the barriers, and repeat its coordinates.
  void OpenRow() {
    const char* count = section_.count_type();
    const bool across = layout_.across_rows;
    out_.Line("const u32 member = threadIdx.x ", across ? "/ " : "% ",
              across ? teams_ : layout_.team, ";");
    std::string first = StrCat(count, "(block) * ", teams_ * turns_);
    if (turns_ > 1) {
      out_.OpenLoop("turn", turns_, /*unroll=*/1);
      absl::StrAppend(&first, " + turn * ", teams_);
    }
    out_.Line(count, " row = ", first, " + threadIdx.x ", across ? "% " : "/ ",
              across ? teams_ : layout_.team, ";");
    if (layout_.rows % (teams_ * turns_) != 0) {
      active_ = "active";
      out_.Line("const bool active = row < ", layout_.rows, ";");
      out_.Line("if (!active) row = ", layout_.rows - 1, ";");
    }
    PrintDigits(section_.index_type(), "row", PacketDigits(section_, layout_.kept, layout_.packet),
                out_);
  }

  void PrintPhase(Phase& phase) {
    const std::vector<ValueId> missing = scope_.Missing(phase.work);
    if (std::ranges::any_of(missing, [&](ValueId id) { return IsStaged(id); })) {
      out_.Line("finish_staging();");
      staged_.clear();
    }
    scope_.Hoist(phase.work, section_.reduced_dims() | DimBit(layout_.packet.dim));
    for (const Bank& bank : phase.banks) DeclareAccumulators(bank);
    for (ValueId id : phase.kept) {
      out_.Line(RegisterType(program_.values[id].type), " kept", id, "[", layout_.steps(), "][",
                layout_.packet.width, "];");
    }
    phase.work.use = [&](const Scalars& scalars, absl::string_view element) {
      for (ValueId id : phase.kept) {
        out_.Line("kept", id, "[k][", element, "] = ", scalars.names[id], ";");
      }
      for (const Bank& bank : phase.banks) {
        for (int r : bank.reductions) {
          const std::string partial = Accumulator(bank, r, element);
          const std::string term = Record(scalars, program_.reductions[r].inputs);
          if (program_.reductions[r].ordered()) {
            out_.Line("if (k == 0", layout_.across_rows ? "" : StrCat(" && ", element, " == 0"),
                      ") ", partial, " = ", term, ";");
          }
          out_.Line(program_.reductions[r].ordered() ? "else " : "", partial, " = combine",
                    bank.number, "(", partial, ", ", term, ");");
        }
      }
    };
    PrintLoop(phase.work);
    for (ValueId id : phase.kept) scope_.Bind(id, StrCat("kept", id, "[k][", Element(id), "]"));
    for (const Bank& bank : phase.banks) FinishReductions(bank);
  }

  void PrintLoop(const PacketWork& work) {
    const int depth = out_.depth();
    const char* count = section_.count_type();
    // A short body is repeated, so that several loads are in flight.
    const int64_t length = (scope_.Missing(work).size() + 2) * layout_.packet.width;
    out_.OpenLoop(
        "k", layout_.steps(),
        resident_ ? layout_.steps() : std::clamp<int64_t>(kUnrolledValues / length, 1, 4));
    std::string end = StrCat(layout_.length);
    if (layout_.ordered) {
      // The first members take one more than the others.
      const auto start_of = [&](absl::string_view member) {
        return StrCat(count, "(", member, ") * ", layout_.length / layout_.team, " + min(", member,
                      ", ", layout_.length % layout_.team, "u)");
      };
      out_.Line("const ", count, " item = ", start_of("member"), " + k;");
      end = start_of("member + 1");
    } else {
      out_.Line("const ", count, " item = ", count, "(k) * ", layout_.team, " + member;");
    }
    out_.OpenIf(AllOf({active_, layout_.length % layout_.team == 0 ? "" : StrCat("item < ", end)}));
    PrintDigits(section_.index_type(), "item",
                PacketDigits(section_, layout_.reduced, layout_.packet), out_);
    Scope(scope_).Print(work, layout_.packet);
    out_.CloseTo(depth);
  }

  void DeclareAccumulators(const Bank& bank) {
    std::vector<std::string> records;
    for (int r : bank.reductions) {
      const std::vector<ValueId>& identities = program_.reductions[r].identities;
      scope_.Hoist({.values = identities}, /*dims=*/0);
      records.insert(records.end(), accumulators(), Record(scope_.scalars(), identities));
    }
    out_.Line("Partial", bank.number, " partials", bank.number, "[] = {",
              absl::StrJoin(records, ", "), "};");
  }

  void FinishReductions(const Bank& bank) {
    if (layout_.team > 1) {
      const bool spans_warps = layout_.team * stride() > kWarpThreads;
      out_.Line("reduce_all<", layout_.team, ", ", stride(), ", ", threads_, ">(partials",
                bank.number, ", combine", bank.number,
                spans_warps ? StrCat(", shared + ", partials_offset_) : "", ");");
    }
    for (ValueId id = 0; id < program_.values.size(); ++id) {
      const auto* result = std::get_if<ReduceOp>(&program_.values[id].op);
      if (result == nullptr || std::ranges::count(bank.reductions, result->reduction) == 0)
        continue;
      const std::string field =
          StrCat(Accumulator(bank, result->reduction, Element(id)), ".x", result->result);
      const bool is_pred = program_.values[id].type == ElementType::kPred;
      scope_.Bind(id, is_pred ? StrCat("bool(", field, ")") : field);
    }
  }

  static std::string Record(const Scalars& scalars, absl::Span<const ValueId> ids) {
    const auto append_name = [&](std::string* text, ValueId id) { *text += scalars.names[id]; };
    return StrCat("{", absl::StrJoin(ids, ", ", append_name), "}");
  }

  std::string Accumulator(const Bank& bank, int r, absl::string_view element) const {
    const int64_t position = std::ranges::find(bank.reductions, r) - bank.reductions.begin();
    return StrCat("partials", bank.number, "[", position * accumulators(),
                  accumulators() > 1 ? StrCat(" + ", element) : "", "]");
  }

  // Values that are the same throughout a packet are used outside the loop over its points.
  const char* Element(ValueId id) const {
    return layout_.packet.width > 1 && section_.Varies(id, DimBit(layout_.packet.dim)) ? "e" : "0";
  }

  bool AlongRow(ValueId id) const { return section_.Varies(id, section_.reduced_dims()); }
  bool IsStaged(ValueId id) const { return std::ranges::count(staged_, id) > 0; }
  int accumulators() const { return layout_.across_rows ? layout_.packet.width : 1; }
  int stride() const { return layout_.across_rows ? teams_ : 1; }  // Between a team's threads.

  const Section& section_;
  const TileProgram& program_;
  const Layout layout_;
  const int threads_;
  const int teams_;  // In a block.
  Writer& out_;
  Scope scope_;

  std::vector<Phase> phases_;
  std::vector<const MemoryOp*> row_stores_;
  std::vector<ValueId> staged_;  // Loads on their way to shared memory.
  int64_t turns_ = 1;            // Rows that each team takes, one after another.
  bool resident_ = false;
  std::string active_;  // The condition that a team has a row, unless all have.
  Footprint footprint_;
  int64_t partials_offset_ = 0;
};

}  // namespace

int ThreadsForReduction(const Section& section) {
  const Layout layout = ChooseLayout(section, kMaxThreads);
  const int64_t usual = layout.across_rows && layout.team >= 16 ? kMaxThreads : kUsualThreads;
  return std::clamp<int64_t>(CeilPowerOfTwo(layout.rows) * layout.team, kWarpThreads,
                             std::max<int64_t>(layout.team, usual));
}

Footprint PrintReduction(const Section& section, int threads, Writer& out) {
  return ReductionPrinter(section, threads, out).Print();
}

}  // namespace meshloom::gpu
