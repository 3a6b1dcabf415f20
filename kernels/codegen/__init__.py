"""Code that is written as LLVM instructions: the fold kernels, and what Numba lacks."""
