"""The route "shared": the ranks of a node write into each other's memory, and their kernels signal."""
