meshloom_library(driver meshloom_frontend meshloom_passes meshloom_spmd meshloom_codegen
  meshloom_backend_cpu meshloom_backend_gpu)
target_link_libraries(meshloom_driver PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
meshloom_add_proto(meshloom_driver saved/saved_program.proto)

file(READ explain/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS explain/page.html)
file(CONFIGURE OUTPUT explain_page.h @ONLY CONTENT
  "#pragma once\nnamespace meshloom {\ninline constexpr char kExplainPage[] = R\"page(@page@)page\";\n}\n")

set(patterns ir frontend target passes spmd runtime codegen backend_gpu driver)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*")
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${patterns})
list(JOIN compiler_sources "\n" lines)
file(CONFIGURE OUTPUT compiler_sources.txt CONTENT "@lines@" @ONLY)
add_custom_command(OUTPUT build_identity.cc
  COMMAND ${CMAKE_COMMAND} -DLIST=compiler_sources.txt -DRELEASE=${PROJECT_VERSION}
    -DOUTPUT=build_identity.cc -P ${PROJECT_SOURCE_DIR}/cmake/BuildIdentity.cmake
  DEPENDS ${compiler_sources} ${CMAKE_CURRENT_BINARY_DIR}/compiler_sources.txt VERBATIM)
target_sources(meshloom_driver PRIVATE build_identity.cc)
