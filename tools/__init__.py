"""Maintainers' tools. They are not in the wheel."""
