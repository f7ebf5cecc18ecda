"""What is particular to a compiler or a machine: XLA's options, the `cpu`, and `sharded` runs on several devices."""
