# For test_packages.py: llama-cpp-python also compiles llama.cpp's library of helpers, which nothing here uses.
set(LLAMA_BUILD_COMMON OFF)
