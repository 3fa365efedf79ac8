# A second library: the same objects, one new file, and backends.def with one new line.
set(backends ${PROJECT_SOURCE_DIR}/core/pools/backends.def)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backends})
file(READ ${backends} rows)
file(CONFIGURE OUTPUT core/pools/backends.def @ONLY CONTENT [[
@rows@BACKEND("pages", true, make_page_pool)
]])

preload_library(gpumem_pages page_pool.cpp ${PROJECT_SOURCE_DIR}/core/pools/backend.cpp)
target_include_directories(gpumem_pages BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(backend backend_test.cpp)
set_target_properties(backend PROPERTIES OUTPUT_NAME backend_test)
target_link_libraries(backend PRIVATE test_support)
add_dependencies(backend gpumem_pages sim)
add_test(NAME backend COMMAND env LD_PRELOAD=$<TARGET_FILE:gpumem_pages> $<TARGET_FILE:backend> --gtest_brief=1)
