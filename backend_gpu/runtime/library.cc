#include "backend_gpu/runtime/library.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <cuda.h>
#include <dlfcn.h>
#include <glob.h>

namespace meshloom::gpu {
namespace {

namespace fs = std::filesystem;
using absl::StrCat;

std::vector<std::string> PathsIn(const char* variable) {
  const char* value = std::getenv(variable);
  return absl::StrSplit(value == nullptr ? "" : value, ':', absl::SkipEmpty());
}

// The paths that match `pattern` below `folder`, whose own name is taken literally.
std::vector<std::string> Matches(absl::string_view folder, absl::string_view pattern) {
  std::string escaped;
  for (char c : folder)
    escaped += absl::StrContains("*?[\\", c) ? std::string{'\\', c} : std::string{c};
  glob_t found = {};
  glob(StrCat(escaped, "/", pattern).c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// The library's files in the pip packages under `folder`, in the layouts of CUDA 13 and of CUDA 12.
void AddPipFiles(const LibraryName& name, absl::string_view folder, absl::string_view packages,
                 std::vector<std::string>& paths) {
  if (!fs::path(std::string(folder)).is_absolute()) return;
  for (const std::string& package : {StrCat("cu", CUDA_VERSION / 1000), StrCat(name.package)}) {
    std::ranges::copy(Matches(folder, StrCat(packages, "nvidia/", package, "/lib/", name.file)),
                      std::back_inserter(paths));
  }
}

// The paths to try, in order. The bare name stands for the dynamic loader's own search.
std::vector<std::string> Candidates(const LibraryName& name) {
  if (name.package == nullptr) {
    return {name.file, "/usr/lib/wsl/lib/" + name.file, "/usr/local/nvidia/lib64/" + name.file};
  }
  constexpr char kPackages[] = "lib/python3*/*-packages/";
  std::vector<std::string> paths;
  // If this code is in a wheel, its neighbours come first: pip chose their versions.
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&Candidates), &self) != 0) {
    AddPipFiles(name, fs::path(self.dli_fname).parent_path().string(), "../", paths);
  }
  for (const std::string& prefix : PathsIn("VIRTUAL_ENV"))
    AddPipFiles(name, prefix, kPackages, paths);
  paths.push_back(name.file);
  for (const auto& [variable, folder] :
       {std::pair{"CUDA_HOME", "/lib64/"}, {"CUDA_PATH", "/lib64/"}, {"CONDA_PREFIX", "/lib/"}}) {
    for (const std::string& path : PathsIn(variable)) paths.push_back(path + folder + name.file);
  }
  paths.insert(paths.end(), {"/usr/local/cuda/lib64/" + name.file, "/opt/cuda/lib64/" + name.file});

  for (const auto& [variable, packages] : {std::pair{"PYTHONPATH", StrCat("")},
                                           {"CONDA_PREFIX", kPackages},
                                           {"HOME", StrCat(".local/", kPackages)},
                                           {"PATH", StrCat("../", kPackages)}}) {
    for (const std::string& folder : PathsIn(variable)) AddPipFiles(name, folder, packages, paths);
  }
  return paths;
}

void* OpenPath(const fs::path& path, const LibraryName& name) {
  if (!name.companion.empty() && path.has_parent_path()) {
    const auto companions = Matches(path.parent_path().string(), name.companion + "*");
    if (!companions.empty()) dlopen(companions.back().c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  return dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
}

}  // namespace

absl::StatusOr<Library> Library::Open(const LibraryName& name) {
  const auto opened = [&](void* handle, const fs::path& path) {
    return Library(handle, StrCat(name.title, " (", path.string(), ")"));
  };
  std::error_code ignored;
  if (const char* chosen = std::getenv(name.variable); chosen != nullptr && *chosen != '\0') {
    const fs::path path = fs::is_directory(chosen, ignored) ? fs::path(chosen) / name.file : chosen;
    if (void* handle = OpenPath(path, name)) return opened(handle, path);
    return absl::FailedPreconditionError(
        StrCat("cannot load ", name.title, " from ", name.variable, ": ", dlerror()));
  }

  // A copy that another framework has loaded is the one to share.
  if (void* handle = dlopen(name.file.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    return opened(handle, name.file);
  std::string cause;
  for (const std::string& path : Candidates(name)) {
    if (path != name.file && !fs::exists(path, ignored)) continue;
    if (void* handle = OpenPath(path, name)) return opened(handle, path);
    cause = dlerror();
  }
  return absl::FailedPreconditionError(StrCat("cannot load ", name.title, " (", cause, "); ",
                                              name.remedy, ", or set ", name.variable,
                                              " to its path"));
}

absl::StatusOr<void*> Library::Find(const char* symbol) const {
  if (void* address = dlsym(handle_, symbol)) return address;
  return absl::FailedPreconditionError(
      StrCat(description_, " has no function ", symbol, "; it is too old, or another library"));
}

}  // namespace meshloom::gpu
