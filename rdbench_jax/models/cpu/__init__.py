"""Forms of layers that exist only because XLA's CPU backend runs them faster."""
