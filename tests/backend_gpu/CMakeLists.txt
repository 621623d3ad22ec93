if(NOT MESHLOOM_HAS_CUDA)
  return()
endif()

meshloom_test(backend_gpu meshloom_driver nlohmann_json::nlohmann_json)
target_sources(backend_gpu_test PRIVATE hand_program.cc emulated_cli.cc)
add_dependencies(backend_gpu_test emulator meshloom_cli)

# The test above runs the suites named Device* only on a real GPU. These run them on emulated ones.
function(meshloom_emulated_test name filter)
  add_test(NAME backend_gpu.${name} COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-emulator ${ARGN}
    $<TARGET_FILE:backend_gpu_test> --gtest_filter=${filter})
endfunction()

meshloom_emulated_test(kernels *DeviceKernel* --gpus=1)
meshloom_emulated_test(matmuls DeviceMatmul*)
meshloom_emulated_test(matmuls_without_epilogues DeviceMatmul* --heuristics=plain)
meshloom_emulated_test(matmuls_refused DeviceMatmul* --heuristics=rash)
meshloom_emulated_test(matmuls_generated DeviceMatmul* --heuristics=none)
meshloom_emulated_test(collectives DeviceCollective*)
meshloom_emulated_test(collectives_without_peer_access DeviceCollective* --peer-access=0 --seed=1)
meshloom_emulated_test(collectives_on_one_gpu DeviceCollective* --gpus=1 --seed=2)
meshloom_emulated_test(collectives_on_three_gpus DeviceCollective* --gpus=3 --peer-access=0 --seed=3)
meshloom_emulated_test(one_rank DeviceNccl* --gpus=1)
meshloom_emulated_test(waits *EmulatedWaits* --seed=1)
meshloom_emulated_test(waits_through_nccl *EmulatedWaits* --seed=2 --peer-access=0)
