#include "codegen/schedule/merge_steps.h"

#include <algorithm>

#include "codegen/kernels/draft.h"
#include "codegen/lowering/program_builder.h"
#include "codegen/schedule/dependences.h"

namespace meshloom {
namespace {

// How many steps back to look for a partner.
constexpr int kWindow = 32;
// A kernel that touches more than this does not notice its launch. Merging it would only make
// equal kernels differ, and so slow down compiling.
constexpr int64_t kSmallBytes = 4 << 20;
// Moving a matmul down keeps its operands alive, so it goes only this far.
constexpr int kMatmulSinkWindow = 4;
constexpr size_t kMaxArguments = 96;
constexpr size_t kMaxSections = 16;
constexpr size_t kMaxProducts = 48;

bool SameGeometry(const View& a, const View& b) {
  return a.type == b.type && a.dims == b.dims && a.strides == b.strides;
}

bool OneCallServesBoth(const MatrixProduct& a, const MatrixProduct& b) {
  return SameGeometry(a.lhs, b.lhs) && SameGeometry(a.rhs, b.rhs) && SameGeometry(*a.out, *b.out) &&
         a.scale == b.scale && a.activation == b.activation &&
         a.addend.has_value() == b.addend.has_value() && !a.bias && !b.bias && !a.lhs_scale &&
         !b.lhs_scale;
}

// The steps of a ring share an operand too, but read one array and must stay apart.
bool AreSiblings(const MatrixProduct& a, const MatrixProduct& b) {
  return (a.lhs == b.lhs && a.rhs.buffer != b.rhs.buffer) ||
         (a.rhs == b.rhs && a.lhs.buffer != b.lhs.buffer);
}

View LastTwoSwapped(View view) {
  std::iter_swap(view.dims.end() - 2, view.dims.end() - 1);
  std::iter_swap(view.strides.end() - 2, view.strides.end() - 1);
  return view;
}

// Whether `product` has the left operand of `other` on its right, to write a transposed result.
bool IsTransposedSibling(const MatrixProduct& product, const MatrixProduct& other) {
  const bool plain = !product.epilogue && !product.addend && !product.bias && !product.lhs_scale &&
                     product.scale == 1 && product.activation == Activation::kNone;
  return plain && product.lhs.buffer != other.rhs.buffer &&
         LastTwoSwapped(product.rhs) == other.lhs;
}

// Trades the operands back, and has an epilogue transpose each tile of the result.
void TransposeInEpilogue(MatrixProduct& product, HostProgram& program) {
  const View out = LastTwoSwapped(*product.out);
  product = {.lhs = LastTwoSwapped(product.rhs), .rhs = LastTwoSwapped(product.lhs)};
  const TileProgram store{.dims = out.dims,
                          .values = {{ComputeType(out.type), ArgumentOp{0}}},
                          .stores = {{{0, {0, out.strides}}, 0}}};
  product.epilogue = ProgramBuilder(program).TileLaunch({store, {out}}, "transpose");
}

class StepMerger {
 public:
  StepMerger(Block& block, HostProgram& program, const Target& target)
      : block_(block),
        program_(program),
        target_(target),
        predecessors_(Predecessors(block, program)),
        slots_(block.size()) {}

  void Run() {
    for (int i = 0; i < block_.size(); ++i) {
      slots_[i] = {.merged_into = i, .small = IsSmall(block_[i])};
      int latest = -1;
      for (int predecessor : predecessors_[i]) latest = std::max(latest, Find(predecessor));
      MergeWithEarlier(i, latest);
      for (int predecessor : predecessors_[i]) slots_[Find(predecessor)].awaited = true;
    }
    Block remaining;
    for (int i = 0; i < block_.size(); ++i) {
      if (Find(i) == i) remaining.push_back(std::move(block_[i]));
    }
    block_ = std::move(remaining);
  }

 private:
  struct Slot {
    int merged_into = 0;
    bool small = false;
    bool awaited = false;  // A step seen so far depends on it, so it cannot move down.
  };

  int Find(int i) {
    while (slots_[i].merged_into != i) i = slots_[i].merged_into;
    return i;
  }

  bool IsSmall(const Step& step) const {
    int64_t bytes = 0;
    ForEachView(step, program_.kernels,
                [&](const View& view, Access) { bytes += view.byte_size(); });
    return bytes <= kSmallBytes;
  }

  bool DependsOn(int i, int earlier) {
    return std::ranges::any_of(predecessors_[i], [&](int step) { return Find(step) == earlier; });
  }

  // `latest` is the position of the last step that step i depends on.
  void MergeWithEarlier(int i, int latest) {
    const bool matmul = std::holds_alternative<Matmul>(block_[i].action);
    int passed = 0;
    for (int other = i - 1; other >= 0 && passed < kWindow; --other) {
      if (Find(other) != other) continue;
      // Work on either side of a ring's transfer is there to hide a different one.
      const auto* collective = std::get_if<Collective>(&block_[other].action);
      if (collective != nullptr && collective->kind == Collective::Kind::kPermute) return;
      ++passed;
      if (!matmul && !(slots_[i].small && slots_[other].small)) continue;
      if (!CanMerge(block_[other], block_[i])) continue;
      const bool up = other > latest;
      const bool down = !slots_[other].awaited && !DependsOn(i, other) &&
                        (!matmul || passed <= kMatmulSinkWindow);
      if (!up && !down) continue;
      Merge(block_[other], block_[i]);
      if (!up) std::swap(block_[other], block_[i]);
      slots_[i].merged_into = slots_[other].merged_into = up ? other : i;
      return;
    }
  }

  TileKernel* TileKernelOf(const Step& step) const {
    const auto* launch = std::get_if<Launch>(&step.action);
    return launch ? std::get_if<TileKernel>(&program_.kernels[launch->kernel].body) : nullptr;
  }

  bool CanMerge(const Step& a, const Step& b) const {
    if (const TileKernel* kernel = TileKernelOf(a); kernel != nullptr && TileKernelOf(b)) {
      return kernel->sections.size() < kMaxSections &&
             std::get<Launch>(a.action).arguments.size() +
                     std::get<Launch>(b.action).arguments.size() <=
                 kMaxArguments;
    }
    const auto* first = std::get_if<Matmul>(&a.action);
    const auto* second = std::get_if<Matmul>(&b.action);
    const bool pieces_of_one_dot = a.origin != nullptr && a.origin == b.origin;
    if (first == nullptr || second == nullptr || pieces_of_one_dot ||
        first->allow_tf32 != second->allow_tf32 ||
        first->products.size() + second->products.size() > kMaxProducts) {
      return false;
    }
    const MatrixProduct& x = first->products[0];
    const MatrixProduct& y = second->products[0];
    if (target_.capabilities().one_batch_stride)
      return AreSiblings(x, y) && OneCallServesBoth(x, y);
    return AreSiblings(x, y) || IsTransposedSibling(y, x) ||
           (first->products.size() == 1 && IsTransposedSibling(x, y));
  }

  void MergeMatmuls(Matmul& into, Matmul& from) {
    MatrixProduct& x = into.products[0];
    MatrixProduct& y = from.products[0];
    if (!AreSiblings(x, y)) TransposeInEpilogue(IsTransposedSibling(y, x) ? y : x, program_);
    std::ranges::move(from.products, std::back_inserter(into.products));
  }

  void Merge(Step& into, Step& from) {
    if (auto* matmul = std::get_if<Matmul>(&into.action)) {
      return MergeMatmuls(*matmul, std::get<Matmul>(from.action));
    }
    Launch& launch = std::get<Launch>(into.action);
    Launch& extra = std::get<Launch>(from.action);
    Kernel& kernel = program_.kernels[launch.kernel];
    const Kernel& added = program_.kernels[extra.kernel];
    for (TileProgram& section : TileKernelOf(from)->sections) {
      ForEachAccess(section,
                    [&](IndexMap& map, bool) { map.parameter += kernel.parameters.size(); });
      for (Value& value : section.values) {
        if (auto* scalar = std::get_if<ScalarOp>(&value.op)) scalar->index += kernel.scalar_count;
      }
      TileKernelOf(into)->sections.push_back(std::move(section));
    }
    std::ranges::copy(added.parameters, std::back_inserter(kernel.parameters));
    kernel.scalar_count += added.scalar_count;
    launch.flops += extra.flops;
    std::ranges::move(extra.arguments, std::back_inserter(launch.arguments));
    std::ranges::move(extra.scalars, std::back_inserter(launch.scalars));
  }

  Block& block_;
  HostProgram& program_;
  const Target& target_;
  std::vector<std::vector<int>> predecessors_;
  std::vector<Slot> slots_;
};

}  // namespace

void MergeSteps(Block& block, HostProgram& program, const Target& target) {
  StepMerger(block, program, target).Run();
}

}  // namespace meshloom
