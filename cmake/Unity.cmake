# Compiles the sources of each folder as one translation unit, which makes a cold build and
# clang-tidy about three times faster. So file-local names must be unique within their folder.
# Turn it off to rebuild one file at a time.
option(MESHLOOM_UNITY "Compile each folder as one translation unit" ON)

function(meshloom_group_by_folder directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "INTERFACE|UTILITY")
      continue()
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory})
      cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${source} generated)
      # Highway includes a SIMD source once for each instruction set, so it must stand alone.
      if(generated OR NOT source MATCHES "\\.cc$" OR source MATCHES "/simd/")
        continue()
      endif()
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    meshloom_group_by_folder(${child})
  endforeach()
endfunction()

if(MESHLOOM_UNITY)
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL meshloom_group_by_folder ${PROJECT_SOURCE_DIR})
else()
  # Otherwise most of each file's time goes to these.
  target_precompile_headers(meshloom_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_LIST_DIR}/precompiled.h>")
endif()
