find_package(CLI11 REQUIRED)

file(GLOB generator CONFIGURE_DEPENDS generator/*.cc)
add_library(meshloom_random STATIC ${generator} check.cc shrink.cc)
target_link_libraries(meshloom_random PUBLIC meshloom_driver meshloom_settings)
target_compile_definitions(meshloom_random PUBLIC MESHLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

meshloom_test(random meshloom_random)

add_executable(random_programs main.cc)
target_link_libraries(random_programs PRIVATE meshloom_random CLI11::CLI11)

# Compiling and running the programs takes the time, not making them.
target_compile_options(meshloom_random PRIVATE -O0)
target_compile_options(random_programs PRIVATE -O0)
