find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(STATUS "meshloom: Google Benchmark is missing, so there are no benchmarks")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(meshloom_benchmarks ${sources})
target_link_libraries(meshloom_benchmarks PRIVATE
  meshloom_driver meshloom_settings meshloom_allocator benchmark::benchmark)
target_compile_definitions(meshloom_benchmarks PRIVATE MESHLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Only that every case runs: no test depends on a time.
add_test(NAME benchmarks COMMAND meshloom_benchmarks --benchmark_min_time=0 --small)
