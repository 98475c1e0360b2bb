rekindle_test(engine_cpu_test core engine_cpu engine_models)
# Unoptimised, the reference would take most of the test's time.
set_source_files_properties(reference.cc PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
