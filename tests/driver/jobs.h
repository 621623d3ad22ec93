#pragma once

#include <string>
#include <vector>

#include "driver/program.h"
#include "driver/run/inputs.h"
#include "tests/support/support.h"

namespace meshloom {

inline CompileJob JobFor(const std::string& path,
                         CollectiveMatmul overlap = CollectiveMatmul::kAlways) {
  return {{path, Contents(InSource(path))}, Ok(LoadTarget("cpu")), {.collective_matmul = overlap}};
}

inline std::vector<Literal> ArgumentsFor(const Program& program, const InputSources& sources = {}) {
  std::vector<std::string> notices;
  return Ok(GatherArguments(program.host.signature.arguments, sources, notices));
}

}  // namespace meshloom
