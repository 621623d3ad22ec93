// No text crashes the parsers of Shardy's attributes.

#include <cstddef>
#include <cstdint>

#include "ir/text/shardy_syntax.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const meshloom::NamedMeshes kMeshes =
      meshloom::ParseShardyMeshes(R"({mesh = #sdy.mesh<["x"=2, "y"=4]>})").value();
  const absl::string_view text(reinterpret_cast<const char*>(data), size);
  meshloom::ParseShardyMeshes(text).IgnoreError();
  meshloom::ParseShardyShardings(text, kMeshes).IgnoreError();
  meshloom::ParseShardyManualAxes(text, *kMeshes[0].second).IgnoreError();
  meshloom::ParseShardyRule(text).IgnoreError();
  return 0;
}
