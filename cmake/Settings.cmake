# Compiler settings, and the functions that declare a folder's target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  # -O3 builds slower and runs no faster; the hot loops are vectorized by hand.
  string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  find_program(MESHLOOM_CCACHE ccache)
  if(MESHLOOM_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${MESHLOOM_CCACHE})
  endif()
endif()

# Every target of the project links this, privately.
add_library(meshloom_settings INTERFACE)
target_include_directories(meshloom_settings INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
# Dimensions are signed and containers are not; designated initializers omit defaulted fields.
target_compile_options(meshloom_settings INTERFACE
  -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
  $<$<BOOL:${MESHLOOM_WERROR}>:-Werror>
  # GCC 12 reports these falsely inside std::string, std::optional and absl::InlinedVector.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-stringop-overflow>
  $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds -Wno-stringop-overread -Wno-free-nonheap-object>
  # Clang reports this inside libstdc++ 12's std::stable_sort.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
  -fno-semantic-interposition)

# Declares meshloom_<name> from the sources in and below the current folder.
function(meshloom_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(meshloom_${name} STATIC ${sources})
  target_link_libraries(meshloom_${name} PUBLIC ${ARGN} PRIVATE meshloom_settings)
endfunction()

# Compiles a .proto of the current folder into `target`; its header is "<folder>/<name>.pb.h".
function(meshloom_add_proto target proto)
  cmake_path(REMOVE_EXTENSION proto OUTPUT_VARIABLE name)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb)
  add_custom_command(OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR} -I${PROJECT_SOURCE_DIR}
      ${CMAKE_CURRENT_SOURCE_DIR}/${proto}
    DEPENDS ${proto} VERBATIM)
  target_sources(${target} PRIVATE ${stem}.cc)
  set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w)
endfunction()
