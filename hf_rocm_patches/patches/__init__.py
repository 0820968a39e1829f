"""One folder per library, one module per patch. Modules that start with `_` are a patch's helpers."""
