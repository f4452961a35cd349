"""Object lifetimes: the runner, its sessions and recovery from storage faults."""
