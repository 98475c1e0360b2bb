rekindle_library(frontend_server core frontend_conversation frontend_json frontend_tokenizer
  net_server absl::cord)
