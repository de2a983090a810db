"""placement="ray": an ordinary worker inside a Ray actor, with its frames carried by Ray calls.

Ray schedules it, notices lost machines and moves the bytes. The node still supervises it.
"""
