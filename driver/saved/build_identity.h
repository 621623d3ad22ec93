#pragma once

// Defined in a file that cmake/BuildIdentity.cmake generates.

namespace meshloom {

extern const char* const kRelease;  // Such as "0.1.0".

// A hash of the compiler's sources. Builds that share it make and read the same programs.
extern const char* const kBuildHash;

}  // namespace meshloom
