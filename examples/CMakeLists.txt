# Builds the examples against an installed tensorpress: cmake -S examples -B build-examples
cmake_minimum_required(VERSION 3.18)
project(tensorpress_examples C)

find_package(tensorpress REQUIRED)
foreach(example list_tensors quantize run_job write_model)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE tensorpress::tensorpress)
endforeach()
