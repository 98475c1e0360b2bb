# The tests link these same objects with an emulation of CUDA.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(engine_cuda_module OBJECT ${sources} ../support.cc)
target_include_directories(engine_cuda_module SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(engine_cuda_module PUBLIC core engine_program)
target_link_options(engine_cuda_module PUBLIC LINKER:--exclude-libs,ALL LINKER:--as-needed)
rekindle_use_unity_build(engine_cuda_module)
set_target_properties(core core_base engine_cuda_module PROPERTIES
  POSITION_INDEPENDENT_CODE ON DISABLE_PRECOMPILE_HEADERS ON)

# CUDA's runtime is linked in, so a host needs only the driver and cuBLASLt.
add_library(rekindle_cuda MODULE)
target_link_libraries(rekindle_cuda PRIVATE
  engine_cuda_module engine_cuda_kernels CUDA::cudart_static CUDA::cublasLt)
set_target_properties(rekindle_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
