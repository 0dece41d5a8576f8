"""C++ kernels for the CPU, and the loader that builds them."""
