"""Reading a job's log: its text, the messages in it, and the tracebacks above them. Knows no failure and no patch."""
