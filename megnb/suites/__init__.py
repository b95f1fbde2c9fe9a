"""Cases to check and workloads to time, as data."""
