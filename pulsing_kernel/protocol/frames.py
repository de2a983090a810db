"""Frames on a Unix socket between trusted processes of one node."""

import struct

# Body length, kind, attached descriptors, the notebook cell that caused it, and the call's id.
HEADER = struct.Struct("<IBHIQ")

# Caller to actor. Each of these waits its turn in the mailbox.
CALL = 1
TELL = 2  # the reply carries no value, and the actor reports a failure itself
STREAM = 3
INSPECT = 4  # a cell or a debugger command, run by the runtime
CONTROL = 5  # an upgrade; like the actor's start and end, it runs alone
# Caller to actor, handled on arrival.
MESSAGE = 6
CANCEL = 7
CREDIT = 8
# Actor to caller.
RESULT = 9
PLAIN_RESULT = 14  # unpickling it runs no code, so whichever thread reads it may do so
FAILURE = 10
ITEM = 11  # its cell field holds the credits that it cost
OPENED = 12  # a plain call returned a generator: items follow
# Between a process and its node. A frame with id 0 wants no answer.
REQUEST = 13

# Set on an actor's frame when it printed first: the caller shows the output before the value.
PRINTED = 0x80

STREAM_WINDOW = 256  # credits that a stream may be ahead of its reader
STREAM_CREDIT_BYTES = 256 * 1024  # an item costs one credit, and one more for each of these

TRACED_CELL = 1 << 31  # added to the number of a cell under `%%pulsing trace`
SERVICE_CELL = 0xFFFFFFFF  # the cell of requests that the node passes to a mounted actor
STACK_SIGNAL = 40  # a real-time signal: makes a worker print its stacks, even with the GIL held
