rekindle_library(engine_kv core)
