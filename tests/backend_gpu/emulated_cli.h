#pragma once

// Runs the command-line tool on the emulator, in a folder of its own.

#include <cstdint>
#include <filesystem>
#include <string>

#include <absl/strings/string_view.h>
#include <gtest/gtest.h>

namespace meshloom {

class EmulatedCli : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  void WriteModule(absl::string_view text) const;  // To module.hlo.
  // Runs `with-emulator OPTIONS meshloom ARGUMENTS`, and returns its exit status.
  int Meshloom(absl::string_view options, absl::string_view arguments);
  // The same for any shell command.
  int Shell(absl::string_view command);
  // In the kernels of module.hlo, for each architecture. Those called `name` have no stack either.
  void ExpectNoSpills(absl::string_view name);

  // From the emulator's last report: a count of GPU 0, or the total over the kernels of the count
  // at a JSON pointer, or its greatest.
  int64_t GpuCount(const std::string& key) const;
  int64_t KernelTotal(const std::string& pointer) const;
  int64_t KernelMaximum(const std::string& pointer) const;

  std::filesystem::path folder_;
  std::string output_;  // Of the last command, both streams.
};

}  // namespace meshloom
