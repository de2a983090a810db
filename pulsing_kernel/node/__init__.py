"""The node: the process that supervises actors and serves `system/core`. It runs no user code."""
