rekindle_library(frontend_chat_template core_base frontend_tokenizer absl::cleanup)
target_link_libraries(frontend_chat_template PRIVATE PkgConfig::utf8proc
  nlohmann_json::nlohmann_json)
