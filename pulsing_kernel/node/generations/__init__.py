"""The node's part in extension generations: serving them, switching them, and the archive."""
