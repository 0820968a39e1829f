"""Copies from host memory to a GPU, through a few small pinned buffers. docs/loading.md describes them."""
