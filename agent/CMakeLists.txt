rekindle_subfolders()
rekindle_library(agent agent_cache agent_cost core engine_loop net_server)
