rekindle_library(frontend_tokenizer core)
target_link_libraries(frontend_tokenizer PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc
  nlohmann_json::nlohmann_json)
