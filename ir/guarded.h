#pragma once

#include <exception>
#include <new>

#include <absl/status/status.h>

namespace meshloom {

// Runs `work`, which gives a status or a StatusOr, and makes a status of anything that it throws.
auto Guarded(auto&& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  } catch (...) {
    return absl::UnknownError("an exception of unknown type was thrown");
  }
}

}  // namespace meshloom
