rekindle_library(agent_cache core engine_kv net_client net_server)
target_link_libraries(agent_cache PRIVATE PkgConfig::xxhash)
