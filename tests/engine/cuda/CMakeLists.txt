# The emulation is compiled against the toolkit's own headers.
if(NOT TARGET rekindle_cuda)
  return()
endif()
add_subdirectory(emulation)

rekindle_test(engine_cuda_test
  agent engine_check engine_models engine_weights engine_cpu engine_cuda rekindle_cuda_emulated)
add_dependencies(engine_cuda_test rekindle_cuda)
target_include_directories(engine_cuda_test SYSTEM PRIVATE
  $<TARGET_PROPERTY:engine_cuda_module,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
set_source_files_properties(emulated_gpu.cc PROPERTIES COMPILE_DEFINITIONS
  "EMULATED_MODULE=\"$<TARGET_FILE:rekindle_cuda_emulated>\";REAL_MODULE=\"$<TARGET_FILE:rekindle_cuda>\"")
