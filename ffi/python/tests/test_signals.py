"""Ctrl-C, and other signals, in each kind of wait."""

import os
import signal
import socket
import threading
import time

import pytest
from support import connect, join_all

import verbcore


def silent_port(kept):
    kept.append(socket.create_server(("127.0.0.1", 0)))
    return kept[-1].getsockname()


def first_of(kept, handles):
    kept.extend(handles)
    return handles[0]


def fill(connection):
    while True:
        connection.send(bytes(1 << 20))


# Each sets a wait up, and keeps its other side in the list.
WAITS = {
    "leading": lambda kept: lambda: verbcore.Group.join(rank=0, size=2, coordinator=0, announce=kept.append),
    "following": lambda kept: lambda: verbcore.Group.join(rank=1, size=2, coordinator=silent_port(kept)),
    "collective": lambda kept: first_of(kept, join_all(2)).barrier,
    "started": lambda kept: first_of(kept, join_all(2)).start.barrier().wait,
    "split": lambda kept: (lambda group: lambda: group.split(0))(first_of(kept, join_all(2))),
    "connect": lambda kept: lambda: verbcore.Connection(silent_port(kept)),
    "accept": lambda kept: verbcore.Acceptor(0).accept,
    "receive": lambda kept: first_of(kept, connect()).receive,
    "send": lambda kept: (lambda connection: lambda: fill(connection))(first_of(kept, connect())),
    "close": lambda kept: first_of(kept, connect()).close,
    "event": lambda kept: verbcore.Node(0, 0).next_event,
}


def seconds_to_end(wait):
    """The signal comes from a Python thread, which runs only if the wait has released the GIL."""
    sent = []

    def press():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.15, press).start()
    with pytest.raises(KeyboardInterrupt):
        wait()
    return time.monotonic() - sent[0]


@pytest.fixture(autouse=True)
def _ctrl_c():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_a_wait_within_a_fifth_of_a_second(name):
    kept = []
    # A busy machine may hold this process back once or twice.
    assert any(seconds_to_end(WAITS[name](kept)) < 0.2 for _ in range(5))


def test_ctrl_c_in_a_collective_frees_its_buffer_and_tells_the_other_ranks():
    (first, second), buffer = join_all(2), bytearray(8)
    seconds_to_end(lambda: first.all_reduce(buffer))
    buffer.clear()
    with pytest.raises(verbcore.GroupError) as raised:
        second.barrier()
    assert (raised.value.cause, raised.value.rank) == ("cancelled", 0)


def test_a_started_operation_and_a_connection_go_on_after_ctrl_c():
    (first, second), (client, server) = join_all(2), connect()
    pending = first.start.barrier()
    seconds_to_end(pending.wait)
    seconds_to_end(server.receive)
    second.barrier()
    client.send(b"late")
    assert (pending.wait(), server.receive()) == (True, b"late")


def test_a_handler_that_returns_lets_the_wait_go_on_and_may_use_or_close_the_handle():
    (client, server), node = connect(), verbcore.Node(0, 0)
    signal.signal(signal.SIGINT, lambda *_: client.send(b"from the handler"))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    assert server.receive() == b"from the handler"

    signal.signal(signal.SIGINT, lambda *_: node.close())
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(verbcore.Error, match="node has been closed"):
        node.receive()
