"""Connections and nodes: messages, one-sided transfers, and their ends."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import PATIENCE, connect

import verbcore


def test_messages_arrive_in_order_and_one_that_does_not_fit_stays_next():
    client, server = connect()
    long = np.arange(1 << 20)
    for message in [b"", torch.tensor([1.5], dtype=torch.bfloat16), long]:
        client.send(message)
    assert [server.receive(), server.receive()] == [b"", b"\xc0\x3f"]
    with pytest.raises(verbcore.TooLong) as raised:
        server.receive_into(bytearray(8))
    into = np.zeros(len(long) + 1, int)
    assert raised.value.length == server.receive_into(into) == long.nbytes
    assert (into[:-1] == long).all()
    client.drain()
    client.finish()
    with ThreadPoolExecutor() as pool, client:
        assert server.receive() is None
        closed = pool.submit(server.close)
    closed.result()
    with pytest.raises(verbcore.Error, match="connection has been closed"):
        client.send(b"late")


def test_an_exception_in_a_with_block_is_no_end_of_stream():
    client, server = connect()
    with pytest.raises(ZeroDivisionError), client:
        client.send(bytes(1 // 0))
    with pytest.raises(ConnectionError, match="raised an exception") as raised:
        server.receive()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.cause, str(copy)) == (verbcore.Disconnected, raised.value.cause, str(raised.value))


def test_a_timeout_loses_nothing():
    client, server = connect()
    server.timeout = 0
    with pytest.raises(TimeoutError, match="the peer is alive"):
        server.receive()
    server.timeout = None
    client.send(b"late")
    assert (server.receive(), server.timeout) == (b"late", None)
    with pytest.raises(verbcore.BadArgument, match="0 or more"):
        server.timeout = -1


def test_a_wrong_key_and_a_wrong_address_are_named():
    with verbcore.Acceptor(("127.0.0.1", 0), key="a") as acceptor, pytest.raises(verbcore.Disconnected) as raised:
        verbcore.Connection(acceptor.address, key=b"b")
    assert raised.value.cause == "wrong-key"
    assert "VERBCORE_KEY" in str(raised.value)
    with pytest.raises(ValueError, match="must be"):
        verbcore.Acceptor("10.1:80")


def test_to_close_ends_the_waits_of_other_threads():
    node = verbcore.Node(0, "alone")
    node.timeout = None
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(node.receive), pool.submit(node.next_event)]
        with pytest.raises(TimeoutError):
            waits[0].result(0.1)
        node.close()
        assert [wait.exception(PATIENCE).cause for wait in waits] == ["closed", "closed"]


def test_a_connection_reads_and_writes_its_peers_buffers():
    client, server = connect()
    theirs, own = torch.arange(8, dtype=torch.uint8), np.zeros(8, "u1")
    with server.expose(theirs, read=True, write=True) as remote, client.expose(own) as local:
        transfer = client.read(local, remote.description, np.array([(0, 6, 2), (4, 0, 3)]))
        assert transfer.wait()
        assert (transfer.is_done(), own.tolist()) == (True, [6, 7, 0, 0, 0, 1, 2, 0])
        client.write(local, remote.description, notice=b"all").wait()
        assert (server.next_notice(), theirs.tolist()) == (b"all", own.tolist())
        with pytest.raises(verbcore.TransferError, match="has only 8") as raised:
            client.read(local, remote.description, [(0, 4, remote.nbytes)])
        assert raised.value.cause == "remote-range"


def test_a_read_only_buffer_can_only_be_read():
    client, server = connect()
    with pytest.raises(verbcore.BadBuffer, match="read-only"):
        server.expose(b"fixed", write=True)
    remote, into = server.expose(b"fixed", read=True).description, bytearray(5)
    client.read(client.expose(into), remote).wait()
    assert into == b"fixed"
    with pytest.raises(verbcore.TransferError, match="read-only"):
        client.read(client.expose(bytes(5)), remote).wait()


@pytest.mark.parametrize("identity", [0, 70_000, "node", "wörker", b"\xff\x00"])
def test_a_node_serves_a_caller_that_it_never_heard_of(identity):
    with verbcore.Node(0, "server") as server, verbcore.Node(0, identity) as client:
        region, into = server.expose(b"page", read=True, only=identity), bytearray(9)
        client.add_peer("server", server.address)
        client.send("server", b"ask")
        assert server.receive() == (identity, b"ask")
        server.send(identity, region.description)
        client.read("server", client.expose(into), client.receive()[1], notice=b"done").wait()
        server.send(identity, b"!")
        assert client.receive_into(memoryview(into)[4:]) == ("server", 1)
        assert (into[:5], server.connected_peers()) == (b"page!", [identity])
        server.drain()
        client.close()
        events = [server.next_event() for _ in range(3)]
        assert [(event.kind, event.peer, event.notice, event.cause) for event in events] == [
            ("connected", identity, None, None),
            ("notice", identity, b"done", None),
            ("disconnected", identity, None, "closed"),
        ]


@pytest.mark.parametrize("identity", [-1, 1 << 24, "x" * 21])
def test_an_identity_that_does_not_fit_is_named(identity):
    with pytest.raises(verbcore.BadArgument, match="up to 20 bytes"):
        verbcore.Node(0, identity)


def test_a_message_that_cannot_be_delivered_comes_back():
    with verbcore.Node(0, 1, key="a") as server, verbcore.Node(0, 2, key="b") as client:
        client.add_peer(1, server.address)
        client.send(1, b"lost")
        with pytest.raises(verbcore.Undelivered) as raised:
            client.drain()
        assert (raised.value.peer, raised.value.message, raised.value.may_have_arrived) == (1, b"lost", False)
