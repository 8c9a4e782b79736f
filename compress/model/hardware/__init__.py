"""Where torch runs: the device, threads, and several processes."""
