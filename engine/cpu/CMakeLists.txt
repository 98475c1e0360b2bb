rekindle_library(engine_cpu core engine_program engine_sampling)
target_link_libraries(engine_cpu PRIVATE hwy::hwy)
# Highway includes these files again for each SIMD target.
set_source_files_properties(simd_kernels.cc packed/quantized_kernels.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
