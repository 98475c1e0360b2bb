rekindle_library(fuzz_targets agent_cache agent_hub controller_placement core_base engine_models
  engine_scheduler engine_weights frontend_chat_template frontend_conversation frontend_grammar
  frontend_json frontend_tokenizer net_cluster test_support tools_workload)
target_link_libraries(fuzz_targets PRIVATE nlohmann_json::nlohmann_json)
if(NOT REKINDLE_SANITIZE)
  rekindle_compile_as_test(fuzz_targets)
endif()

add_library(fuzz_main OBJECT main.cc)
target_link_libraries(fuzz_main PUBLIC fuzz_targets)
if(REKINDLE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_main)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
