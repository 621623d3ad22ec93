if(MESHLOOM_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  # The longest test starts first.
  set_tests_properties(python PROPERTIES COST 1000 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
