rekindle_library(engine_scheduler core engine_kv engine_sampling absl::btree absl::node_hash_map)
