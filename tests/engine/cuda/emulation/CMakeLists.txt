# This builds the CUDA module with its kernels compiled for the host, and with stand-ins for CUDA's
# libraries.
find_package(Boost REQUIRED COMPONENTS context)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/engine/cuda/kernels/*.cu)
# A misaligned access is a fault on a GPU, so it traps here. Sanitizers cannot follow fibers.
set(kernel_flags -include ${CMAKE_CURRENT_SOURCE_DIR}/host_intrinsics.h -fno-strict-aliasing
  -Wno-unknown-pragmas -fno-sanitize=all -fsanitize=alignment -fsanitize-undefined-trap-on-error)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_flags}")
set_source_files_properties(thread_blocks.cc instructions.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-sanitize=all")

add_library(rekindle_cuda_emulated SHARED ${sources} ${kernels})
target_compile_options(rekindle_cuda_emulated PRIVATE -fno-semantic-interposition)
target_link_libraries(rekindle_cuda_emulated PRIVATE engine_cuda_module Boost::context)
set_target_properties(rekindle_cuda_emulated PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
