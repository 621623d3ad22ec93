#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "backend_gpu/runtime/gpu.h"
#include "backend_gpu/source/program_code.h"

namespace meshloom::gpu {

struct Function {
  CUfunction handle = nullptr;
  const KernelCode* code = nullptr;

  // `arguments` points to each argument's value. An empty grid launches nothing.
  absl::Status Launch(CUstream stream, int64_t blocks, void** arguments) const;
  // For a function whose arguments are all eight bytes wide.
  absl::Status Launch(CUstream stream, int64_t blocks, absl::Span<const uint64_t> arguments) const;
};

// A program's functions, loaded on one GPU.
class Functions {
 public:
  // `code` must outlive the result.
  static absl::StatusOr<std::shared_ptr<const Functions>> Load(
      Gpu& gpu, const ProgramCode& code, absl::Span<const CodeObject> objects);

  const Function& OfKernel(int kernel) const {
    return functions_[code_.function_of_kernel[kernel]];
  }
  // One of the program's functions that belong to no kernel.
  const Function& Named(absl::string_view name) const { return functions_[numbers_.at(name)]; }
  // Not OK if the driver refused a cubin, and compiled its PTX instead.
  const absl::Status& refusal() const { return refusal_; }

 private:
  explicit Functions(const ProgramCode& code) : code_(code), functions_(code.functions.size()) {}

  const ProgramCode& code_;
  std::vector<Owned<CUmodule>> modules_;
  absl::Status refusal_;
  std::vector<Function> functions_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace meshloom::gpu
