#include "backend_gpu/source/kernel_code.h"

#include <absl/strings/str_join.h>

namespace meshloom::gpu {

using absl::StrCat;

std::string KernelCode::Definition() const {
  return StrCat("extern \"C\" __global__ void __launch_bounds__(", threads,
                min_resident_blocks > 0 ? StrCat(", ", min_resident_blocks) : "", ") ", name,
                "(\n    ", parameters, ") {\n", body, "}\n");
}

std::string PointerType(const KernelParameter& parameter) {
  return StrCat(parameter.access == Access::kRead ? "const " : "", Name(parameter.type), "*");
}

KernelCode CodeFor(const Kernel& kernel) {
  // The suffix keeps names such as `exp` from clashing with CUDA's.
  KernelCode code = {.name = kernel.name + "_kernel"};
  Writer out(/*depth=*/1);
  std::visit([&](const auto& body) { PrintBody(body, kernel, code, out); }, kernel.body);
  code.body = out.text();

  std::vector<std::string> parameters;
  for (const KernelParameter& parameter : kernel.parameters) {
    parameters.push_back(StrCat(PointerType(parameter), " __restrict__ p", parameters.size()));
  }
  for (int i = 0; i < kernel.scalar_count; ++i) parameters.push_back(StrCat("s64 scalar", i));
  if (code.takes_pass()) parameters.push_back("char* scratch, u64 pass");
  code.parameters = absl::StrJoin(parameters, ",\n    ");
  return code;
}

KernelCode CombineParts(ElementType type, Collective::Combiner combiner) {
  constexpr const char* kFunctions[] = {"add", "multiply", "minimum", "maximum"};
  const char* function = kFunctions[static_cast<int>(combiner)];
  const absl::string_view stored = Name(type);
  const absl::string_view wide = Name(ComputeType(type));
  KernelCode code = {
      .name = StrCat("combine_", function, "_", stored),
      .parameters = StrCat(stored, "* out, const ", stored, "* parts, s64 part_count, s64 count")};
  Writer out(/*depth=*/1);
  out.Line("const s64 i = s64(blockIdx.x) * ", code.threads, " + threadIdx.x;");
  out.Line("if (i >= count) return;");
  out.Line(wide, " total = widen(parts[i]);");
  out.Line("#pragma unroll 1");
  out.Open("for (s64 part = 1; part < part_count; ++part)");
  out.Line("total = hlo::", function, "(total, ", wide, "(widen(parts[part * count + i])));");
  out.Close();
  out.Line("out[i] = narrow<", stored, ">(total);");
  code.body = out.text();
  return code;
}

}  // namespace meshloom::gpu
