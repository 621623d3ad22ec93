#pragma once

namespace meshloom::gpu {

// Keeps apart, across the whole process, work that can deadlock a GPU when it overlaps: the
// collectives of two programs, or one's collectives and any call that may wait for the whole GPU,
// such as allocating, freeing and loading code. Any number of threads can hold a turn for one
// party.
class Turn {
 public:
  // The party is a loaded program, or null for calls that may wait for the GPU.
  explicit Turn(const void* party = nullptr);
  ~Turn();

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
};

}  // namespace meshloom::gpu
