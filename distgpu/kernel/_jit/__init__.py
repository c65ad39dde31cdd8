"""`jit`: from a Python function to a kernel's C."""
