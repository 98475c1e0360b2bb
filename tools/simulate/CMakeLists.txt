rekindle_library(tools_simulate agent_cache controller_placement controller_routing core engine_kv
  engine_program engine_scheduler tools_report tools_workload)
target_link_libraries(tools_simulate PRIVATE yaml-cpp)

# The shipped profiles are compiled in, so that the program needs no files beside it.
set(profiles "")
foreach(name h100 h100-host mi100 mi100-pim samsung)
  file(READ profiles/${name}.yaml text)
  string(APPEND profiles "{\"${name}\", R\"yaml(${text})yaml\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiles/${name}.yaml)
endforeach()
file(CONFIGURE OUTPUT shipped_profiles.inc CONTENT "${profiles}" @ONLY)
target_include_directories(tools_simulate PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
