"""The model's files, weights, vocabulary and kernels. Only this package calls llama.cpp."""
