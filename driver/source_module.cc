#include "driver/source_module.h"

#include <utility>

#include "frontend/read_module.h"

namespace meshloom {

SourceModule::SourceModule(std::string path, std::string text)
    : SourceModule({std::move(path), std::move(text)}, std::unique_ptr<const Module>()) {}

SourceModule::SourceModule(SourceText source, std::unique_ptr<const Module> module)
    : source_(std::make_shared<const SourceText>(std::move(source))), module_(std::move(module)) {}

absl::StatusOr<std::unique_ptr<Module>> SourceModule::NewGraph() const {
  if (module_ == nullptr) return ReadModule(*source_);
  return module_->Clone();
}

}  // namespace meshloom
