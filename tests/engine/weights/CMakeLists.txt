rekindle_test(engine_weights_test core_base engine_check engine_cpu engine_models engine_weights
  hwy::hwy nlohmann_json::nlohmann_json)
target_sources(engine_weights_test PRIVATE ../models/model_copy.cc)
