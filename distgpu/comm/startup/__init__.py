"""Starting MPI, and binding each rank to its device."""
