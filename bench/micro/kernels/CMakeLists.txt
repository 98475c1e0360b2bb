rekindle_program(bench_kernels
  tools_doctor engine_models nlohmann_json::nlohmann_json)
