rekindle_library(engine_weights core engine_program engine_sampling)
target_link_libraries(engine_weights PRIVATE PkgConfig::pcre2 PkgConfig::xxhash hwy::hwy
  nlohmann_json::nlohmann_json)
# Highway includes this file again for each SIMD target.
set_source_files_properties(packing/scale_search.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
