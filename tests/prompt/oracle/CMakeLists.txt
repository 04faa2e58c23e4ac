# Just the chat code of the llama.cpp at LLAMA_CPP, unoptimised, since that builds soonest.
cmake_minimum_required(VERSION 3.24)
project(oracle LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

set(common ${LLAMA_CPP}/common)
file(GLOB sources ${common}/chat*.cpp ${common}/json*.cpp ${common}/jinja/*.cpp ${common}/parsers/*.cpp)
foreach(name common log peg-parser trie unicode)
  list(APPEND sources ${common}/${name}.cpp)
endforeach()
add_library(chat STATIC ${sources})
target_include_directories(
  chat SYSTEM PUBLIC ${common} ${LLAMA_CPP}/include ${LLAMA_CPP}/ggml/include ${LLAMA_CPP}/vendor)
target_compile_options(chat PRIVATE -w -ffunction-sections -fdata-sections)
target_precompile_headers(chat PRIVATE ${common}/chat.h ${common}/common.h)

add_executable(oracle oracle.cpp)
target_compile_options(oracle PRIVATE -Wall -Wextra -Werror)
target_link_libraries(oracle chat)
foreach(name llama ggml ggml-base) # Those that llama-cpp-python installed.
  find_library(${name}_library ${name} REQUIRED)
  target_link_libraries(oracle ${${name}_library})
endforeach()
# The rest of common.cpp refers to files that are not built.
target_link_options(oracle PRIVATE LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>)
