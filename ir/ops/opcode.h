#pragma once

#include <cstdint>

namespace meshloom {

// Each has a row in the op table, which is where its name, shape rule and traits are.
enum class Opcode : uint8_t {
  // Leaves.
  kParameter,
  kConstant,
  kIota,
  kPartitionId,
  kReplicaId,
  kDeviceValue,    // Ours: an s32 scalar looked up by device id.
  kUninitialized,  // Ours: an array to be filled in by dynamic-update-slice.

  // Elementwise, one operand.
  kAbs,
  kAcos,
  kAcosh,
  kAsin,
  kAsinh,
  kAtan,
  kAtanh,
  kCbrt,
  kCeil,
  kClz,
  kConvert,
  kCopy,
  kCos,
  kCosh,
  kErf,
  kExp,
  kExp2,
  kExpm1,
  kFloor,
  kImag,
  kIsFinite,
  kLog,
  kLog1p,
  kLog2,
  kLogistic,
  kNegate,
  kNot,
  kPopcnt,
  kReal,
  kReducePrecision,
  kRoundNearestAfz,
  kRoundNearestEven,
  kRsqrt,
  kSign,
  kSin,
  kSinh,
  kSqrt,
  kTan,
  kTanh,

  // Elementwise, two or three operands.
  kAdd,
  kAnd,
  kAtan2,
  kCompare,
  kComplex,
  kDivide,
  kMaximum,
  kMinimum,
  kMulHi,
  kMultiply,
  kOr,
  kPower,
  kRemainder,
  kShiftLeft,
  kShiftRightArithmetic,
  kShiftRightLogical,
  kSubtract,
  kXor,
  kClamp,
  kFma,
  kSelect,

  // Data movement.
  kBitcastConvert,
  kBroadcast,
  kConcatenate,
  kDynamicSlice,
  kDynamicUpdateSlice,
  kGather,
  kPad,
  kReshape,
  kReverse,
  kSlice,
  kTranspose,
  kWindows,  // Ours: every sliding window of an array.

  // Reductions and other algorithms.
  kAttention,  // Ours: sums over scores that are never stored.
  kConvolution,
  kCumulative,  // Ours: an inclusive running reduction.
  kDot,
  kRaggedDot,
  kReduce,
  kReduceWindow,
  kRngBitGenerator,
  kScatter,
  kSelectAndScatter,
  kSort,
  kTake,
  kTopK,

  // Transforms and factorizations.
  kFft,
  kFourier,  // Ours: a transform along one dimension, of pairs of reals.
  kCholesky,
  kTriangularSolve,
  // Ours: what JAX asks of LAPACK or cuSOLVER.
  kEigh,
  kLu,
  kQr,
  kReflect,
  kSvd,

  // Collectives.
  kAllGather,
  kAllReduce,
  kAllToAll,
  kCollectiveBroadcast,
  kCollectivePermute,
  kRaggedAllToAll,
  kReduceScatter,

  // Ours: the same array in the other memory.
  kToDevice,
  kToHost,

  // Structure.
  kAfterAll,
  kCall,
  kConditional,
  kCustomCall,
  kFusion,
  kGetTupleElement,
  kMap,
  kOptimizationBarrier,
  kScan,
  kTuple,
  kWhile,

  // Ours: what sharding annotations import as. Partitioning removes them.
  kShardingConstraint,
  kToLocal,
  kToGlobal,
};

}  // namespace meshloom
