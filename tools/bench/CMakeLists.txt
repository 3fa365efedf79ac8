add_executable(hot_path hot_path.cpp)
target_include_directories(hot_path PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hot_path PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(floor SHARED floor.cpp)
target_link_libraries(floor PRIVATE cuda_headers ${CMAKE_DL_LIBS})

find_package(benchmark REQUIRED)
get_target_property(benchmark_headers benchmark::benchmark INTERFACE_INCLUDE_DIRECTORIES)
list(REMOVE_ITEM benchmark_headers /usr/include)
list(TRANSFORM benchmark_headers PREPEND -isystem=)
set(peer_flags ${benchmark_headers} -L$<TARGET_FILE_DIR:benchmark::benchmark> -lbenchmark
    -Xlinker=-rpath,$<TARGET_FILE_DIR:benchmark::benchmark>)

# scripts/bench puts NVIDIA's wheels here if it can.
set(rmm ${PROJECT_BINARY_DIR}/rmm)
if(EXISTS ${rmm}/librmm)
  list(APPEND peer_flags -DWITH_RMM -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
       -I${rmm}/librmm/include/rapids -isystem=${rmm}/librmm/include -isystem=${rmm}/rapids_logger/include
       -L${rmm}/librmm/lib64 -L${rmm}/rapids_logger/lib64 -lrmm -lrapids_logger
       -Xlinker=-rpath,${rmm}/librmm/lib64:${rmm}/rapids_logger/lib64)
endif()
cuda_program(bench_calls calls.cu ${peer_flags})
cuda_program(bench_latency latency.cu)
cuda_program(bench_loops loops.cu -lcuda -ldl)
cuda_program(bench_programs programs.cu -lcufft -lcusolver)

add_custom_target(benchmarks)
add_dependencies(benchmarks gpumem_library has_gpu hot_path floor bench_calls_target bench_latency_target
                 bench_loops_target bench_programs_target)
