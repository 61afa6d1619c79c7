"""Python's side of the CPU back end: the system's C++ compiler, and the file of tuning results."""
