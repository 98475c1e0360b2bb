rekindle_library(frontend_json core frontend_chat_template absl::cord)
target_link_libraries(frontend_json PRIVATE nlohmann_json::nlohmann_json)
