"""Collectives against NumPy, and how a group fails."""

import threading

import numpy as np
import pytest
from support import join_all, on_each, on_ranks

import verbcore

REDUCTIONS = {"sum": np.sum, "product": np.prod, "min": np.min, "max": np.max, "average": np.mean}


@pytest.mark.parametrize(("size", "topology"), [(1, "mesh"), (3, "mesh"), (4, "ring")])
def test_every_collective_matches_numpy(size, topology):
    inputs = np.random.default_rng(1).integers(1, 9, (size, size, 5)).astype("f8")

    def body(group):
        rank, own, root = group.rank, inputs[group.rank], size - 1
        assert (group.size, group.topology) == (size, topology)
        for op, reference in REDUCTIONS.items():
            expected, out, in_place, block = reference(inputs, axis=0), own * 0, own.copy(), np.zeros(5)
            group.all_reduce(own, op, out=out)
            group.reduce(in_place, root, op)
            group.reduce_scatter(own, block, op)
            np.testing.assert_allclose([out, in_place], [expected, expected if rank == root else own])
            np.testing.assert_allclose(block, expected[rank])

        everything, exchanged, data = inputs * 0, own.copy(), own.copy()
        group.all_gather(own, everything)
        group.all_to_all(exchanged)
        group.broadcast(data, root)
        assert [everything.tolist(), exchanged.tolist()] == [inputs.tolist(), inputs[:, rank].tolist()]
        assert data.tolist() == inputs[root].tolist()

        gathered, scattered = inputs * 0 if rank == root else None, own * 0
        group.gather(own, gathered, root)
        group.scatter(gathered, scattered, root)
        assert scattered.tolist() == own.tolist()

        # Rank i sends j elements to rank j.
        out = np.full(rank * size, -1)
        group.all_to_all(np.full(sum(range(size)), rank), out, counts=range(size), out_counts=np.full(size, rank))
        assert out.tolist() == np.repeat(range(size), rank).tolist()
        group.barrier()

    on_ranks(size, body, topology=topology)


def test_sends_have_tags_and_a_receive_may_take_any_rank():
    def body(group):
        rank, value = group.rank, np.zeros(1, int)
        group.send_receive(np.array([rank]), (rank + 1) % 3, value, (rank - 1) % 3)
        assert value == (rank - 1) % 3
        if rank > 0:
            started = [group.start.send(np.array([10 * rank + tag]), 0, tag=tag) for tag in (1, 2)]
            return all(pending.wait() for pending in started)
        return [(group.receive(value, tag=tag), value.item()) for tag in (2, 2, 1, 1)]

    received = on_ranks(3, body)[0]
    assert [sorted(received[:2]), sorted(received[2:])] == [[(1, 12), (2, 22)], [(1, 11), (2, 21)]]


def test_groups_are_split_by_all_or_made_by_their_members():
    def ranks_in(part, rank):
        ranks = np.zeros(part.size, int)
        with part:
            part.all_gather(np.array([rank]), ranks)
        return ranks.tolist()

    def body(group):
        part = group.split(None if group.rank == 1 else 7, -group.rank)
        split = part and ranks_in(part, group.rank)
        return split, ranks_in(group.subgroup([1, 0]), group.rank) if group.rank < 2 else None

    assert on_ranks(3, body) == [([2, 0], [1, 0]), (None, [1, 0]), ([2, 0], None)]


def test_a_started_operation_can_be_polled_and_repeats_its_failure():
    first, second = join_all(2)
    pending = first.start.barrier()
    assert not pending.is_done()
    assert not pending.wait(0.05)
    second.abort()
    for wait in [pending.wait, pending.is_done, first.close]:
        with pytest.raises(verbcore.GroupError) as raised:
            wait()
        assert (raised.value.cause, raised.value.rank) == ("cancelled", 1)
    first.close()
    with pytest.raises(verbcore.Error, match="has been closed"):
        first.barrier()


def failure_of(call):
    with pytest.raises((verbcore.Error, TypeError)) as raised:
        call()
    return raised.value


def test_ranks_that_disagree_learn_both_calls():
    errors = on_each(join_all(2), lambda group: failure_of(lambda: group.all_reduce(np.zeros(1 + group.rank))))
    for error in errors:
        assert (error.cause, error.rank + error.peer) == ("mismatch", 1)
        assert all(words in str(error) for words in ["of 1 f64", "of 2 f64", "same calls in the same order"])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda group: group.all_reduce(b"ab"), "read-only"),
        (lambda group: group.all_reduce(bytearray(2), "mean"), "one of sum, min"),
        (lambda group: group.all_reduce("ab"), "str has neither"),
        (lambda group: group.all_reduce(None), "NoneType has neither"),
        (lambda group: group.broadcast(bytearray(2), -1), "root must be below"),
        (lambda group: group.broadcast(bytearray(2), "0"), "rank"),
        (lambda group: group.send(b"ab", 1, tag=-1), "the tag is -1"),
        (lambda group: group.subgroup([0, -1]), "ranks of the group"),
    ],
)
def test_a_refused_call_ends_the_group_so_that_no_other_is_paired_with_the_next(mistake, words):
    first, second = join_all(2)
    assert words in str(failure_of(lambda: mistake(first)))
    error = failure_of(second.barrier)
    assert (error.cause, error.rank) == ("refused", 0)


def test_another_thread_can_abort_a_split():
    first, _second = join_all(2)
    threading.Timer(0.1, first.abort).start()
    assert failure_of(lambda: first.split(0)).cause == "cancelled"


def test_a_timeout_names_the_rank_that_did_not_come():
    first, _second = join_all(2)
    first.timeout = 0.1
    error = failure_of(first.barrier)
    assert (error.cause, error.peer, first.timeout) == ("timed-out", 1, 0.1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "no launcher"),
        ({"rank": 0}, "together"),
        ({"rank": -1, "size": 2, "coordinator": 1}, "0 or more"),
        ({"rank": 2, "size": 2, "coordinator": 1}, "no rank 2"),
        ({"rank": 0, "size": 1, "topology": "star"}, "one of mesh"),
        ({"rank": 0, "size": 1, "timeout": float("nan")}, "finite"),
        ({"rank": 0, "size": 1, "device": "soft:bogus"}, "must be"),
        ({"rank": 0, "size": 1, "timeuot": 1}, "no option"),
    ],
)
def test_a_wrong_start_is_named(arguments, words):
    assert words in str(failure_of(lambda: verbcore.Group.join(**arguments)))
