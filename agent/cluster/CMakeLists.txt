rekindle_library(agent_cluster core net_cluster net_server absl::random_random)
