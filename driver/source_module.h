#pragma once

#include <memory>
#include <string>

#include "ir/graph.h"

namespace meshloom {

// A module, with the source that saved programs embed and caches know it by. Cheap to copy.
class SourceModule {
 public:
  SourceModule() : SourceModule("", "") {}
  // It is parsed only if its graph is wanted, which a hit in a cache never does.
  SourceModule(std::string path, std::string text);
  // What a front end has made of `source`.
  SourceModule(SourceText source, std::unique_ptr<const Module> module);

  const SourceText& source() const { return *source_; }
  // A graph of the caller's own, for passes to rewrite.
  absl::StatusOr<std::unique_ptr<Module>> NewGraph() const;

 private:
  std::shared_ptr<const SourceText> source_;
  std::shared_ptr<const Module> module_;
};

}  // namespace meshloom
