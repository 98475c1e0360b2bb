rekindle_library(engine_cuda core engine_check engine_program)
target_link_libraries(engine_cuda PRIVATE ${CMAKE_DL_LIBS})

# This target builds the module if there is a CUDA Toolkit, and otherwise nothing.
add_custom_target(cuda_module ALL)

set(REKINDLE_CUDA_ARCHITECTURES 80 89 90 CACHE STRING
  "GPU architectures to compile for, oldest first; the last also goes in as PTX")
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cublasLt)
  add_subdirectory(kernels)
  add_subdirectory(module)
  add_dependencies(cuda_module rekindle_cuda)
else()
  message(NOTICE "No CUDA Toolkit 12 or later with cuBLASLt was found: building for the CPU only.")
endif()
