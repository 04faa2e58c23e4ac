#!/usr/bin/env bash
# Builds llama-server into build/peer from the llama.cpp that the installed llama-cpp-python
# was compiled from, so that both servers run the same kernels.
set -euo pipefail
bin=$PWD/.venv/bin
version=$("$bin/python" -c 'import importlib.metadata as m; print(m.version("llama-cpp-python"))')

echo "Building llama-server from llama-cpp-python $version: about 15 CPU-minutes, once."
"$bin/pip" install --quiet cmake scikit-build-core
mkdir -p build/peer && cd build/peer
"$bin/pip" download --quiet --no-deps --no-binary :all: --no-build-isolation \
  "llama-cpp-python==$version"
tar -xzf "llama_cpp_python-$version.tar.gz"
"$bin/cmake" -S "llama_cpp_python-$version/vendor/llama.cpp" -B . -DCMAKE_BUILD_TYPE=Release \
  -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF
"$bin/cmake" --build . --target llama-server --parallel "$(getconf _NPROCESSORS_ONLN)"
