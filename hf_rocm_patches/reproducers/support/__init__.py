"""What reproducers share: simulated hardware, local ranks, and the child process that they run in."""
