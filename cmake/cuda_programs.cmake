# Builds with nvcc directly, as users' programs are built. Neither the library nor the command needs it.

# nvcc's default target comes with PTX, which the driver compiles for whatever card it finds.
set(GPUMEM_NVCC_FLAGS "" CACHE STRING "More flags for nvcc, such as -arch=sm_90")

# Makes `output` in the current build folder, as the target OUTPUT_target. Further arguments go to nvcc.
function(cuda_program output source)
  if(NOT GPUMEM_NVCC)
    message(FATAL_ERROR "nvcc was not found. scripts/setup installs it, or says how to.")
  endif()
  separate_arguments(flags UNIX_COMMAND "${GPUMEM_NVCC_FLAGS}")
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  # Not every toolkit has a libcuda to link with. The real one is still loaded at run time.
  if("-lcuda" IN_LIST ARGN)
    set(driver sim)
    list(APPEND flags -L$<TARGET_FILE_DIR:sim>)
  endif()
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${GPUMEM_NVCC} -O2 -std=c++17 -I${PROJECT_SOURCE_DIR} -Xcompiler=-Wall,-Wextra
            $<$<BOOL:${GPUMEM_WERROR}>:-Werror=all-warnings> ${flags}
            -MD -MF ${path}.d ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} ${ARGN}
    DEPENDS ${source} ${driver}
    DEPFILE ${path}.d
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(${output}_target ALL DEPENDS ${path})
endfunction()
