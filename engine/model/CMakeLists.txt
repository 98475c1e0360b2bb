rekindle_library(engine_model core)
target_link_libraries(engine_model PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)
