rekindle_library(controller_kube core_base net_client net_tls)
target_link_libraries(controller_kube PRIVATE nlohmann_json::nlohmann_json yaml-cpp)
