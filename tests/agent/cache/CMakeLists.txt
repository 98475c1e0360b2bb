rekindle_test(agent_cache_test agent_cache core net_tls)
