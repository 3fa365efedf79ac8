find_package(GTest REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-O0)

add_library(test_support STATIC support/files.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC GPUMEM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC GTest::gtest_main core)

file(GLOB sources CONFIGURE_DEPENDS scenarios/*.cpp)
add_executable(scenarios support/scenario.cpp ${sources})
target_link_libraries(scenarios PRIVATE test_support analysis)
add_dependencies(scenarios gpumem_library sim sim_old c10_cuda stand_in_cudart torch_pool)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
if(GPUMEM_SANITIZE STREQUAL thread)
  list(FILTER sources INCLUDE REGEX "/(pool_contract_test|recorder_test|rig)\\.cpp$")  # Those with threads.
endif()
add_executable(unit ${sources} backend/page_pool.cpp)
target_link_libraries(unit PRIVATE test_support analysis pools)
add_dependencies(unit sim)

if(GPUMEM_SANITIZE)
  # UBSan is for the library. In the tests' own code it would slow the build, each fork and leak check.
  foreach(target scenarios unit test_support)
    target_compile_options(${target} PRIVATE -fno-sanitize=undefined)
  endforeach()
  # These run on one thread, in many processes each or for long.
  if(GPUMEM_SANITIZE STREQUAL thread)
    set(filter --gtest_filter=-MemoryBounds*:LiveBlocks*:EarnedCache*:FrameworkPool*:EventReuse*)
    string(APPEND filter :Spill.Block*:*.FailureAtEachDriverCallInTurn*:*.RandomCallsOnOneThread*)
  else()
    set(filter --gtest_filter=-*/Pinned:MemoryBounds.LiveBlocks*)
  endif()
endif()

set(preload LD_PRELOAD=$<TARGET_FILE:gpumem_library>)
add_test(NAME unit COMMAND unit --gtest_brief=1)
foreach(half 0 1)
  add_test(NAME scenarios_${half} COMMAND env ${preload} GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${half}
                                          $<TARGET_FILE:scenarios> --gtest_brief=1 ${filter})
endforeach()
if(GPUMEM_SANITIZE)
  return()  # The rest preload the library into programs that have no sanitizer.
endif()

add_subdirectory(backend)

file(GLOB sources CONFIGURE_DEPENDS process/*.cpp)
add_executable(process ${sources})
target_link_libraries(process PRIVATE test_support)
foreach(half 0 1)
  add_test(NAME process_${half} COMMAND env GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${half}
                                        $<TARGET_FILE:process> --gtest_brief=1)
endforeach()
add_test(NAME page COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/page/page_test.py ${PROJECT_BINARY_DIR})
set_tests_properties(page PROPERTIES SKIP_RETURN_CODE 77)

cuda_program(kernels.ptx ../tools/sim/kernels.cu -ptx)
cuda_program(runtime_static gpu/runtime_cases.cu)
cuda_program(runtime_shared gpu/runtime_cases.cu --cudart=shared -Xlinker=-rpath,${GPUMEM_TOOLKIT}/lib64:${GPUMEM_TOOLKIT}/lib)
cuda_program(runtime_per_thread gpu/runtime_cases.cu --default-stream=per-thread -DWITH_MANAGED_VARIABLE)
cuda_program(leaky gpu/leaky.cu -g)
cuda_program(conformance gpu/conformance/main.cu -lcuda -ldl -Xlinker=--export-dynamic-symbol=run_in_constructor)
cuda_program(plugin.so gpu/plugin.cu -shared -Xcompiler=-fPIC)
add_dependencies(conformance_target plugin.so_target in_constructor)
add_executable(runtime gpu/conformance_test.cpp gpu/runtime_test.cpp)
target_link_libraries(runtime PRIVATE test_support)

# Counted as skipped where there is no GPU.
function(gpu_test name)
  add_test(NAME gpu_${name} COMMAND sh -c "\"$0\" || exit 77; exec \"$@\"" $<TARGET_FILE:has_gpu> ${ARGN})
  set_tests_properties(gpu_${name} PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON)
endfunction()
gpu_test(scenarios env SCENARIO_DRIVER=gpu ${preload} $<TARGET_FILE:scenarios> --gtest_brief=1)
gpu_test(runtime $<TARGET_FILE:runtime> --gtest_brief=1)
gpu_test(frameworks python3 ${CMAKE_CURRENT_SOURCE_DIR}/gpu/frameworks.py $<TARGET_FILE:gpumem_library>)
gpu_test(jobs python3 ${CMAKE_CURRENT_SOURCE_DIR}/gpu/jobs_test.py $<TARGET_FILE:gpumem_command>)
add_subdirectory(differential)
