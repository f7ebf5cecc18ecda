"""Plans, execution steps, subnets and sessions: what `control`, `net_builder` and `task` are built on."""
