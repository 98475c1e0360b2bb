rekindle_library(engine_weights core engine_sampling)
target_link_libraries(engine_weights PRIVATE PkgConfig::xxhash nlohmann_json::nlohmann_json)
