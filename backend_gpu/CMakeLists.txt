# source/ prints CUDA and needs no toolkit. runtime/ compiles and runs it.
file(GLOB sources CONFIGURE_DEPENDS source/*.cc)
if(MESHLOOM_HAS_CUDA)
  file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
else()
  set(runtime_sources without_cuda.cc)
endif()
add_library(meshloom_backend_gpu STATIC ${sources} ${runtime_sources})
target_link_libraries(meshloom_backend_gpu
  PUBLIC meshloom_runtime
  PRIVATE meshloom_settings ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:meshloom_cuda_headers>)

# The device headers are embedded as strings, for NVRTC.
set(embedded "#pragma once\n\nnamespace meshloom::gpu {\n")
foreach(name Prelude Sort Scan Scatter Tiles Contraction Matmul Attention)
  string(TOLOWER device/${name}.cuh path)
  file(READ ${path} text)
  string(APPEND embedded "inline constexpr char k${name}Source[] = R\"cuda(${text})cuda\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
file(CONFIGURE OUTPUT device_headers.h CONTENT "@embedded@}\n" @ONLY)
