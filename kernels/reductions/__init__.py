"""The reduction kernels, which are written as LLVM's vector instructions."""
