"""The protocol between a host and a sandboxed worker. Only data passes, and it is checked."""
