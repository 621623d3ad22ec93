#pragma once

#include <cstdint>

namespace meshloom::cpu {

// While one lives, its thread's arithmetic reads and writes subnormals as zero. Some processors
// take a hundred cycles over each, and the probabilities of peaked attention are full of them.
class FlushedSubnormals {
 public:
  FlushedSubnormals() : saved_(Mode()) { SetMode(saved_ | kFlushing); }
  ~FlushedSubnormals() { SetMode(saved_); }
  FlushedSubnormals(const FlushedSubnormals&) = delete;
  FlushedSubnormals& operator=(const FlushedSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushing = 0x8040;  // MXCSR's FTZ and DAZ.
  static uint64_t Mode() { return __builtin_ia32_stmxcsr(); }
  static void SetMode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushing = 1 << 24;  // FPCR's FZ.
  static uint64_t Mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlushing = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t /*mode*/) {}
#endif

  uint64_t saved_;
};

}  // namespace meshloom::cpu
