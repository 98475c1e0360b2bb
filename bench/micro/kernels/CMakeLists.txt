rekindle_program(bench_kernels
  bench_kv_fidelity tools_doctor engine_models nlohmann_json::nlohmann_json)
