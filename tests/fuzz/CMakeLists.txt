option(MESHLOOM_BUILD_FUZZERS "Instrument everything and build the libFuzzer targets (Clang)" OFF)
if(NOT MESHLOOM_BUILD_FUZZERS)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "MESHLOOM_BUILD_FUZZERS needs Clang, which brings libFuzzer")
endif()

set(sanitizers -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_compile_options(meshloom_settings INTERFACE ${sanitizers})
target_link_options(meshloom_settings INTERFACE ${sanitizers})

add_custom_target(fuzzers)

# Declares <name>_fuzzer from <name>_fuzzer.cc and the libraries that follow.
function(meshloom_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN} meshloom_settings)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

meshloom_fuzzer(hlo meshloom_frontend)
meshloom_fuzzer(stablehlo_text meshloom_frontend)
meshloom_fuzzer(stablehlo_bytecode meshloom_frontend)
meshloom_fuzzer(shardy meshloom_ir)
meshloom_fuzzer(tensor_file meshloom_runtime)
meshloom_fuzzer(saved_program meshloom_driver ZLIB::ZLIB)
