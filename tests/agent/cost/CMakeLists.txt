add_subdirectory(nvml)
rekindle_test(agent_cost_test agent_cost core_base)
add_dependencies(agent_cost_test fake_nvml)
target_compile_definitions(agent_cost_test PRIVATE FAKE_NVML="$<TARGET_FILE:fake_nvml>")
