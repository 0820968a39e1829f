"""Acting around the import of a module, without importing it."""
