"""The release matrix: proves each pin by running its reproducer on real releases. See docs/retiring-a-patch.md."""
