"""Sessions, their memory, and the commands that run what was built."""
