#pragma once

// Host programs written by hand, to reach the backend without the code generator.

#include <memory>
#include <vector>

#include <gtest/gtest.h>

#include "driver/hardware.h"
#include "ir/values/random_literal.h"
#include "runtime/executor.h"

namespace meshloom {

// Skips without a GPU, unless the emulator should be providing one.
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override;

  Target target_;
};

// Every buffer is an argument, filled with small integers that differ between devices.
class HandProgram {
 public:
  explicit HandProgram(int64_t devices) { program_.device_count = devices; }

  // A view of a new buffer that starts `skip` elements in, and has `room` elements after its end.
  View NewView(ElementType type, Dims dims, Dims strides = {}, int64_t skip = 0, int64_t room = 0);
  void AddStep(Stream stream, decltype(Step::action) action);
  int AddKernel(Kernel kernel);

  // Each run starts from the same contents.
  absl::Status Run(const Target& target, const LoadOptions& options = {}, int runs = 1);

  double Before(const View& view, int64_t device, DimSpan index) const;
  double After(const View& view, int64_t device, DimSpan index) const;

 private:
  using Contents = std::vector<std::vector<Literal>>;  // By buffer, then by device.

  HostProgram program_;
  Block steps_;
  Random random_{1};
  Contents before_;
  Contents after_;
};

}  // namespace meshloom
