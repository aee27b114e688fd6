"""Python kernels in, C99 out. It knows the kernel language, and nothing of any method."""
