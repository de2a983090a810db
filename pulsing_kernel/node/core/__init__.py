"""`system/core`: the one entry point of the control plane. It holds no business logic."""
