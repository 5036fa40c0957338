"""Who broke the order. Waiting with the majority is no proof of being right."""

import pytest

from pytracer.trace.vocabulary import Op
from support.synthetic import report_of, world

PAIR_FIRST, WORLD_FIRST = ("pair", "0"), ("0", "pair")


def paired(size, pairs=None):
    ranks = world(size, healthy_calls=0)
    for rank in ranks:
        first = rank.rank // 2 * 2
        rank.pair = f"pair{first}" if pairs is None or first in pairs else None
        if rank.pair:
            rank.join(rank.pair, [first, first + 1])
    return ranks


def play(rank, order, blocks_in=None):
    for name in order:
        group = rank.pair if name == "pair" else name
        if name == blocks_in:
            return rank.block(group=group)
        if group:
            rank.call(group=group)


def blamed(ranks):
    for rank in ranks:
        rank.pass_time(60)
    verdict = report_of(ranks).verdict
    assert verdict.kind == "deadlock", verdict
    return verdict.culprits, verdict.suspects


@pytest.mark.parametrize("good_steps", [0, 1, 6])
@pytest.mark.parametrize("size", [4, 128])
@pytest.mark.parametrize("usual", [PAIR_FIRST, WORLD_FIRST])
def test_ranks_with_the_same_work_show_which_of_a_pair_swapped(usual, size, good_steps):
    ranks = paired(size)
    for rank in ranks:
        for _ in range(good_steps):
            play(rank, usual)
        order = usual[::-1] if rank.rank == 2 else usual
        play(rank, order, blocks_in=order[0] if rank.rank in (2, 3) else "0")

    assert blamed(ranks) == ((2,), ())


def test_ranks_without_such_a_group_are_no_witnesses():
    ranks = paired(6, pairs=[2])
    for rank in ranks:
        play(rank, PAIR_FIRST)
        order = WORLD_FIRST if rank.rank == 2 else PAIR_FIRST
        play(rank, order, blocks_in="pair" if rank.rank == 3 else "0")

    assert blamed(ranks) == ((), (2, 3))


def test_a_stage_with_more_layers_is_no_witness():
    ranks = paired(4)
    for rank in ranks:
        usual = ("pair", "pair", "0") if rank.rank < 2 else PAIR_FIRST
        play(rank, usual)
        if rank.rank == 3:
            play(rank, ["pair"])
            play(rank, ["pair"], blocks_in="pair")
        else:
            play(rank, usual, blocks_in="0")

    assert blamed(ranks) == ((), (2, 3))


def test_the_rank_that_skipped_its_send_is_blamed_and_not_the_receiver():
    ranks = world(6)
    for rank in ranks:
        if rank.rank == 3:
            rank.block(Op.RECV, peer=2)
            continue
        if rank.rank != 2:
            rank.call(Op.RECV if rank.rank % 2 else Op.SEND, peer=rank.rank ^ 1)
        rank.block()

    assert blamed(ranks) == ((2,), ())


def test_a_lone_receive_may_be_extra_or_its_send_missing():
    ranks = world(4)
    for rank in ranks:
        rank.block(Op.RECV, peer=2) if rank.rank == 3 else rank.block()

    assert blamed(ranks) == ((), (2, 3))


def test_a_send_and_a_receive_that_miss_each_other_are_told_to_check_the_tag():
    ranks = world(2)
    ranks[0].block(Op.SEND, peer=1, tag=1)
    ranks[1].block(Op.RECV, peer=0, tag=2)

    assert blamed(ranks) == ((), ())
    assert "same tag" in report_of(ranks).verdict.next_steps[0]
