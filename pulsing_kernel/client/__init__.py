"""The side that spawns and calls actors: a kernel, a script, or another actor."""
