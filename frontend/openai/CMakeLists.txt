rekindle_library(frontend_openai core frontend_conversation frontend_grammar frontend_json
  frontend_server frontend_tokenizer net_server absl::random_random)
target_link_libraries(frontend_openai PRIVATE PkgConfig::utf8proc nlohmann_json::nlohmann_json)
target_link_libraries(frontend_openai
  PRIVATE absl::cord absl::random_random nlohmann_json::nlohmann_json PkgConfig::utf8proc)
