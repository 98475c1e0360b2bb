rekindle_library(engine_sampling core)
target_link_libraries(engine_sampling PRIVATE hwy::hwy)
# Highway includes this file again for each SIMD target.
set_source_files_properties(logit_scans.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
