"""Comparing a library's source with the releases that a patch was tested on, without importing it."""
