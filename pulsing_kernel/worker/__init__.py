"""The processes that run actors, and the template that they are forked from."""
