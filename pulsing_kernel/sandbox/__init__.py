"""Confinement of code that is not trusted. All of it is specific to Linux."""
