meshloom_library(ir absl::status absl::statusor absl::strings absl::str_format absl::span
  absl::flat_hash_map absl::flat_hash_set absl::hash absl::cord absl::function_ref Boost::headers)

# These touch every element of an array, so they are optimized even in a build for debugging.
if(NOT CMAKE_BUILD_TYPE MATCHES "Rel")
  file(GLOB per_element CONFIGURE_DEPENDS evaluator/*.cc values/*.cc)
  set_source_files_properties(${per_element} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endif()
