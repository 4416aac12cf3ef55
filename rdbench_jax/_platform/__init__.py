"""The machine: devices, hosts, files, locks, caches, and the entry of the commands."""
