rekindle_library(cli_commands agent_cache agent_hub cli_flags cli_setup core_base engine_cuda
  engine_models net_client tools_doctor tools_inspect tools_load tools_pricing tools_simulate)
target_link_libraries(cli_commands PRIVATE CLI11::CLI11)
# CLI11 is slow to compile with optimisation, and needs none because it runs only once.
set_source_files_properties(command_line.cc PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS REKINDLE_VERSION="${PROJECT_VERSION}")
rekindle_optimize_less(cli_commands)
