# The program once more, with its calls to the system passing through inject.c.
add_executable(faulty inject.c serve.c ${PROJECT_SOURCE_DIR}/src/base/memory.c $<TARGET_OBJECTS:tensorpress_program>)
target_link_libraries(faulty PRIVATE tensorpress_library)
foreach(call main pthread_create scandir64 open64 mkdir pread64 pwrite64 fallocate64 ftruncate64 fsync rename renameat2
        linkat chmod)
  target_link_options(faulty PRIVATE -Wl,--wrap=${call})
endforeach()

# In this copy of the allocator even the smallest piece of an arena can fail, and what is live is counted.
set_source_files_properties(
  ${PROJECT_SOURCE_DIR}/src/base/memory.c PROPERTIES COMPILE_DEFINITIONS
  "ONE_BLOCK_EACH=;malloc=faulty_malloc;calloc=faulty_calloc;realloc=faulty_realloc;free=faulty_free")
