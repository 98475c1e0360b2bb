rekindle_library(fuzz_targets
  agent_cache agent_hub bench_workload controller_placement engine_model engine_scheduler
  frontend_openai net_cluster test_support)
if(NOT REKINDLE_SANITIZE)
  target_compile_options(fuzz_targets PRIVATE -O0)
endif()

add_library(fuzz_main OBJECT main.cc)
target_link_libraries(fuzz_main PUBLIC fuzz_targets)
if(REKINDLE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_main)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
