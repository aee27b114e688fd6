"""The arithmetic of StreamingPCA: weighted moments gathered in blocks, on BLAS."""
