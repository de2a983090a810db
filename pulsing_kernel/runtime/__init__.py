"""Runs actors, whether they have a process of their own or live in the caller's."""
