set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(main|self_test)\\.cpp$")
add_library(differential_parts STATIC ${sources} ${PROJECT_SOURCE_DIR}/tools/cli/child.cpp)
target_include_directories(differential_parts PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(differential_parts PUBLIC cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

target_compile_options(differential_parts PRIVATE -O1)  # Generating and shrinking spend their time here.

cuda_program(differential.ptx kernels.cu -ptx)
add_executable(differential main.cpp)
target_link_libraries(differential PRIVATE differential_parts cli11)
target_link_options(differential PRIVATE ${own_runtime})
add_dependencies(differential differential.ptx_target gpumem_library sim)

add_executable(differential_self_test self_test.cpp)
target_link_libraries(differential_self_test PRIVATE differential_parts GTest::gtest_main)
add_dependencies(differential_self_test differential)

set(spilling GPUMEM_SPILL=1G GPUMEM_LIMIT=64M)
add_test(NAME differential_self_test COMMAND differential_self_test --gtest_brief=1)
foreach(devices 1 2)
  add_test(NAME differential_${devices}
           COMMAND env GPUSIM_DEVICES=${devices} $<TARGET_FILE:differential> --driver $<TARGET_FILE:sim>
                   --seed ${devices}000 --steps 400 --programs 80 --seconds 10 --shrink-seconds 20)
endforeach()
set_tests_properties(differential_2 PROPERTIES ENVIRONMENT GPUSIM_TRAITS=host_pointers)
add_test(NAME differential_spill
         COMMAND env ${spilling} $<TARGET_FILE:differential> --driver $<TARGET_FILE:sim>
                 --seed 3000 --steps 400 --programs 80 --seconds 10 --shrink-seconds 20)
add_test(NAME differential_memory
         COMMAND differential --driver $<TARGET_FILE:sim> --memory --steps 200 --programs 100
                 --seconds 10 --shrink-seconds 20)
set_tests_properties(differential_memory PROPERTIES ENVIRONMENT GPUSIM_TRAITS=driver_pages)
set(crowded env GPUMEM_SPILL=2G $<TARGET_FILE:differential> --memory --room-share 0.6)
add_test(NAME differential_crowded
         COMMAND ${crowded} --driver $<TARGET_FILE:sim> --steps 200 --programs 30 --seconds 3)
gpu_test(differential_crowded ${crowded} --steps 300 --seconds 60)
gpu_test(differential_memory $<TARGET_FILE:differential> --memory --steps 300 --seconds 60)
gpu_test(differential $<TARGET_FILE:differential> --seconds 60)
gpu_test(differential_spill env ${spilling} $<TARGET_FILE:differential> --seconds 60)
