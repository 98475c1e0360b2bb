rekindle_library(agent_hub core_base net_client)
target_link_libraries(agent_hub PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json)
target_compile_definitions(agent_hub PRIVATE REKINDLE_VERSION="${PROJECT_VERSION}")
rekindle_optimize_less(agent_hub)
