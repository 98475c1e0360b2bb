rekindle_library(test_support core GTest::gmock)
rekindle_compile_as_test(test_support)
