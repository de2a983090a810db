"""The tools, as they run in sandboxed workers. Their docstrings are what a model reads."""
