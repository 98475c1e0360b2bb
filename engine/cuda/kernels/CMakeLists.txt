# nvcc is run directly, so that a build which makes no module never pays for probing it.
set(flags -std=c++20 -O2 -I${PROJECT_SOURCE_DIR} -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
option(REKINDLE_CUDA_ALLOW_SPILLS "Let a kernel spill registers or use local memory" OFF)
if(NOT REKINDLE_CUDA_ALLOW_SPILLS)
  list(APPEND flags --Werror=all-warnings -Xptxas=--warning-as-error)
endif()
foreach(architecture ${REKINDLE_CUDA_ARCHITECTURES})
  list(APPEND portable -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET REKINDLE_CUDA_ARCHITECTURES -1 newest)
list(APPEND portable -gencode=arch=compute_${newest},code=compute_${newest})

file(GLOB sources CONFIGURE_DEPENDS *.cu */*.cu)
file(GLOB headers CONFIGURE_DEPENDS *.h *.cuh products/expert_tiles.h)
foreach(source ${sources})
  get_filename_component(name ${source} NAME)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  get_filename_component(folder ${source} DIRECTORY)
  file(GLOB included CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cuh)
  list(APPEND included ${headers})
  if(source MATCHES "/products/[^/]*$")
    list(APPEND included ${PROJECT_SOURCE_DIR}/engine/program/weight.h)
  endif()
  set(targets ${portable})
  if(name MATCHES "^hopper_")
    set(targets -gencode=arch=compute_90a,code=sm_90a)
  endif()
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${targets}
      -c ${source} -o ${object}
    DEPENDS ${source} ${included} ${PROJECT_SOURCE_DIR}/core/token.h
      ${PROJECT_SOURCE_DIR}/engine/program/kv_layout.h
    COMMENT "Building CUDA object engine/cuda/kernels/${name}.o"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

add_library(engine_cuda_kernels STATIC ${objects})
set_target_properties(engine_cuda_kernels PROPERTIES LINKER_LANGUAGE CXX)
