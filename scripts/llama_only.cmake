# Included in llama.cpp's project as llama-cpp-python builds it.

# The bindings force this on, and never load it. A plain variable hides their cached one.
set(LLAMA_BUILD_COMMON OFF)
# The library for images and sound.
set(LLAVA_BUILD OFF CACHE BOOL "" FORCE)
