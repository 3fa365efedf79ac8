add_library(gpumem_library SHARED api.cpp dlsym.S hook_index.cpp hooks.cpp libcuda.cpp loaded_object.cpp
                                  lookup.cpp process.cpp redirect.cpp thunks.S thunks.cpp)
# Its macros and assembler labels must not meet the other files' names.
set_source_files_properties(hooks.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpumem_library PRIVATE pools)
set_target_properties(gpumem_library PROPERTIES
  OUTPUT_NAME gpumem
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  SKIP_BUILD_RPATH ON
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# A guest: it brings its own C++ runtime, shows none of it, and is never unloaded.
target_link_options(gpumem_library PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -Wl,-Bsymbolic -Wl,-z,nodelete)
if(NOT GPUMEM_SANITIZE)
  target_link_options(gpumem_library PRIVATE ${own_runtime} -Wl,-z,defs)
endif()
