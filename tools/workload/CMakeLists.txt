rekindle_library(tools_workload core)
target_link_libraries(tools_workload PRIVATE Boost::headers nlohmann_json::nlohmann_json)
