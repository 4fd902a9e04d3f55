"""The commands. Each imports its parts when it runs: a wrong flag should not wait for numba."""
