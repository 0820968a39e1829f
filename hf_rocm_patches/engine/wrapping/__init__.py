"""Putting a fix in its target's place."""
