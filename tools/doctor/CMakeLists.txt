rekindle_library(tools_doctor agent_cache core engine_check engine_cpu engine_cuda engine_models
  engine_program engine_scheduler engine_weights tools_simulate absl::cleanup)
target_link_libraries(tools_doctor PRIVATE hwy::hwy)
# Highway includes this file again for each SIMD target.
set_source_files_properties(cpu_ceilings.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
