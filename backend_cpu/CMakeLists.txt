find_package(hwy REQUIRED)
# Only the headers are used: oneDNN takes milliseconds to load, so it is opened on first use.
find_path(MESHLOOM_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)

meshloom_library(backend_cpu meshloom_runtime)
target_include_directories(meshloom_backend_cpu SYSTEM PRIVATE ${MESHLOOM_DNNL_INCLUDE_DIR})
target_link_libraries(meshloom_backend_cpu PRIVATE hwy::hwy ${CMAKE_DL_LIBS})
# Highway's library is called only by its assertions, and is slow to load.
target_link_options(meshloom_backend_cpu INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--as-needed>)
# Optimized even for debugging. Without contraction a value has the same bits however it is fused.
target_compile_options(meshloom_backend_cpu PRIVATE
  $<$<NOT:$<CONFIG:Unoptimized>>:-O2> -ffp-contract=off)
