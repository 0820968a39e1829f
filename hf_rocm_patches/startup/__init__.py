"""What a job loads and when: at the import of torch or a library, and at its end."""
