"""What stays alive, and for how long: buffers, host data, kernels and the process."""
