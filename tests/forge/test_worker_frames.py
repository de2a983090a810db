"""Fuzzing of the parser: whatever comes, it gives messages or a Violation."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulsing_kernel import ServiceError
from pulsing_kernel.worker_protocol import frames, messages
from pulsing_kernel.worker_protocol.payload import Payload, unpack

seeded = settings(derandomize=True, database=None, max_examples=200, deadline=None)
texts = st.text(st.sampled_from('[]{},:"\\ a\né😀'), max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=5),
    max_leaves=25,
)


def parser():
    return frames.Parser(msgspec.json.Decoder(messages.FromWorker))


def framed(data):
    return len(data).to_bytes(4) + data


def measure(value):
    """How many values, and how deep."""
    if not isinstance(value, list | dict):
        return 1, 0
    inner = [measure(item) for item in (value.values() if isinstance(value, dict) else value)]
    return 1 + sum(count for count, _ in inner), 1 + max((depth for _, depth in inner), default=0)


@seeded
@given(st.lists(values, max_size=4), st.integers(1, 40))
def test_messages_survive_any_cutting_of_the_stream(sent, step):
    results = [messages.Result(n, value) for n, value in enumerate(sent)]
    stream, feed = b"".join(map(frames.encode, results)), parser().feed
    assert [
        m for at in range(0, len(stream), step) for m in feed(stream[at : at + step])
    ] == results


@seeded
@given(
    values,
    st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=3)), max_size=4),
    st.booleans(),
)
def test_a_damaged_frame_gives_a_message_or_a_violation(value, damage, length_too):
    data = frames.encode(messages.Result(1, value))[0 if length_too else 4 :]
    for at, replacement in damage:
        data[at % len(data) : at % len(data) + 1] = replacement
    try:
        parsed = parser().feed(data if length_too else framed(data))
    except frames.Violation:
        assert damage
    else:
        assert all(isinstance(message, messages.FromWorker) for message in parsed)


@settings(seeded, max_examples=60)
@given(values, st.sampled_from([None, 1]), st.booleans())
def test_the_budgets_are_exact_whatever_the_strings_hold(value, indent, over):
    count, depth = measure(value)
    text = json.dumps(value, indent=indent)
    wide = f"[{text}{',0' * (frames.MAX_VALUES - count - 1 + over)}]"
    deep = "[" * (levels := frames.MAX_DEPTH - depth + over) + text + "]" * levels
    assert frames.over_budget(wide.encode()) == ("more than 65,536 values" if over else None)
    assert frames.over_budget(deep.encode()) == ("more than 64 levels" if over else None)


@pytest.mark.parametrize("piece", [b"[", b"]", b'"', b"\\", b"[]", b'{"":', b"1", b"\xff", b" "])
def test_the_largest_frame_of_one_repeated_piece_is_refused(piece):
    body = b'{"type":"result","id":1,"value":' + piece * ((frames.MAX_BYTES - 40) // len(piece))
    with pytest.raises(frames.Violation):
        parser().feed(framed(body + b"}"))


@seeded
@given(
    st.from_regex(r"[<>|]?[biufcmMSUOV]\d{1,2}(\[(s|x)\])?", fullmatch=True),
    st.lists(st.sampled_from([0, 1, 2, 1 << 31, 1 << 53]), max_size=4),
    st.integers(0, 40),
)
def test_any_description_of_an_array_gives_one_within_its_bytes_or_an_error(dtype, shape, offset):
    entry = {"dtype": dtype, "shape": shape, "offset": offset, "data": bytes(32)}
    try:
        array = unpack(Payload("a", {"a": entry}))
    except ServiceError as error:
        assert error.code == "INVALID_ARGUMENT"
    else:
        assert offset + array.nbytes <= 32 and not array.dtype.hasobject
