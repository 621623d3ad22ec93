#include "tests/backend_gpu/emulated_cli.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

namespace meshloom {
namespace {

nlohmann::json Report(const std::filesystem::path& folder) {
  return nlohmann::json::parse(std::ifstream(folder / "report.json"));
}

std::vector<int64_t> KernelCounts(const std::filesystem::path& folder, const std::string& pointer) {
  const nlohmann::json report = Report(folder);
  std::vector<int64_t> counts = {0};
  for (const nlohmann::json& kernel : report.at("kernels")) {
    counts.push_back(kernel.value(nlohmann::json::json_pointer(pointer), int64_t{0}));
  }
  return counts;
}

}  // namespace

void EmulatedCli::SetUp() {
  std::string name = testing::TempDir() + "meshloom-XXXXXX";
  ASSERT_NE(mkdtemp(name.data()), nullptr);
  folder_ = name;
}

void EmulatedCli::TearDown() { std::filesystem::remove_all(folder_); }

void EmulatedCli::WriteModule(absl::string_view text) const {
  std::ofstream(folder_ / "module.hlo") << text;
}

int EmulatedCli::Shell(absl::string_view command) {
  const int status = std::system(
      absl::StrCat("cd '", folder_.string(), "' && (", command, ") > output 2>&1").c_str());
  output_.clear();
  std::getline(std::ifstream(folder_ / "output"), output_, '\0');
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int EmulatedCli::Meshloom(absl::string_view options, absl::string_view arguments) {
  return Shell(absl::StrCat("'" MESHLOOM_BINARY_DIR "/bin/with-emulator' --report=report.json ",
                            options, " '" MESHLOOM_BINARY_DIR "/bin/meshloom' ", arguments));
}

void EmulatedCli::ExpectNoSpills(absl::string_view name) {
  ASSERT_EQ(Meshloom("", "compile module.hlo --target=h100 --emit=cuda > kernels.cu"), 0)
      << output_;
  ASSERT_EQ(Shell("nvcc -ptx -std=c++17 --fmad=false -w -arch=sm_80 kernels.cu && "
                  "for sm in 80 90 100; do ptxas -v -arch=sm_$sm kernels.ptx || exit; done"),
            0)
      << output_;
  EXPECT_THAT(output_, testing::HasSubstr(name));
  EXPECT_THAT(output_, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")));
  EXPECT_THAT(
      output_,
      testing::Not(testing::ContainsRegex(absl::StrCat(name, "\\w*\\s+[1-9][0-9]* bytes stack"))));
}

int64_t EmulatedCli::GpuCount(const std::string& key) const {
  return Report(folder_).at("gpus").at(0).at(key);
}

int64_t EmulatedCli::KernelTotal(const std::string& pointer) const {
  const std::vector<int64_t> counts = KernelCounts(folder_, pointer);
  return std::reduce(counts.begin(), counts.end());
}

int64_t EmulatedCli::KernelMaximum(const std::string& pointer) const {
  return std::ranges::max(KernelCounts(folder_, pointer));
}

}  // namespace meshloom
