// Matmuls in which CuTe decides what each lane holds. `generate` instantiates them.
#include <cute/tensor.hpp>

using namespace cute;

// A `kRows` x `kDepth` operand: M x K for A, and N x K for B.
template <int kRows, int kDepth, bool kDepthIsMinor>
using Operand =
    Layout<Shape<Int<kRows>, Int<kDepth>>,
           conditional_t<kDepthIsMinor, Stride<Int<kDepth>, _1>, Stride<_1, Int<kRows>>>>;

// One mma on fragments that come straight from global memory, so no ldmatrix can make up for it.
template <typename Operation>
__device__ void OneAtom(const void* a_data, const void* b_data, void* c_data) {
  using Atom = MMA_Atom<Operation>;
  constexpr typename Atom::Shape_MNK kShape;
  constexpr int kM = get<0>(kShape), kN = get<1>(kShape), kK = get<2>(kShape);
  auto a = make_tensor(make_gmem_ptr<typename Atom::ValTypeA>(a_data), Operand<kM, kK, true>{});
  auto b = make_tensor(make_gmem_ptr<typename Atom::ValTypeB>(b_data), Operand<kN, kK, true>{});
  auto c = make_tensor(make_gmem_ptr<typename Atom::ValTypeC>(c_data), Operand<kM, kN, true>{});

  auto mma = make_tiled_mma(Atom{});
  auto mine = mma.get_slice(threadIdx.x);
  auto a_fragment = mine.partition_fragment_A(a);
  auto b_fragment = mine.partition_fragment_B(b);
  auto sums = mine.partition_fragment_C(c);
  copy(mine.partition_A(a), a_fragment);
  copy(mine.partition_B(b), b_fragment);
  copy(mine.partition_C(c), sums);
  gemm(mma, a_fragment, b_fragment, sums);
  copy(sums, mine.partition_C(c));
}

template <typename T, int kSize>
__device__ void Stage(const void* from, T (&to)[kSize]) {
#pragma unroll 1
  for (int i = threadIdx.x; i < kSize * sizeof(T) / sizeof(uint4); i += blockDim.x) {
    reinterpret_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
  }
}

// Two warps multiply 32 x kK by kK x 16, with fragments that ldmatrix takes from shared memory.
template <typename Operation, int kK, typename LoadA, bool kRowMajorA, typename LoadB,
          bool kColumnMajorB>
__device__ void ThroughShared(const void* a_data, const void* b_data, void* c_data) {
  using Atom = MMA_Atom<Operation>;
  using T = typename Atom::ValTypeA;
  constexpr int kM = 32, kN = 16;
  __shared__ __align__(16) T a_shared[kM * kK], b_shared[kN * kK];
  Stage(a_data, a_shared);
  Stage(b_data, b_shared);
  __syncthreads();
  auto a = make_tensor(make_smem_ptr(&a_shared[0]), Operand<kM, kK, kRowMajorA>{});
  auto b = make_tensor(make_smem_ptr(&b_shared[0]), Operand<kN, kK, kColumnMajorB>{});
  auto c = make_tensor(make_gmem_ptr<typename Atom::ValTypeC>(c_data), Operand<kM, kN, true>{});

  auto mma = make_tiled_mma(Atom{}, Layout<Shape<_2, _1>>{}, Tile<Int<kM>, Int<kN>, Int<kK>>{});
  auto mine = mma.get_slice(threadIdx.x);
  const auto load = [](auto tiled_copy, auto from, auto& fragment) {
    auto my_copy = tiled_copy.get_slice(threadIdx.x);
    copy(tiled_copy, my_copy.partition_S(from), my_copy.retile_D(fragment));
  };
  auto a_fragment = mine.partition_fragment_A(a);
  auto b_fragment = mine.partition_fragment_B(b);
  auto sums = mine.partition_fragment_C(c);
  load(make_tiled_copy_A(Copy_Atom<LoadA, T>{}, mma), a, a_fragment);
  load(make_tiled_copy_B(Copy_Atom<LoadB, T>{}, mma), b, b_fragment);
  copy(mine.partition_C(c), sums);
  gemm(mma, a_fragment, b_fragment, sums);
  copy(sums, mine.partition_C(c));
}
