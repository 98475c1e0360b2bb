rekindle_subfolders()
rekindle_test(agent_test agent agent_cache controller_routing engine_cpu engine_models net_tls)
