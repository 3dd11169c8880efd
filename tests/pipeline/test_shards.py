from collections import Counter
from itertools import combinations_with_replacement, pairwise, product

from hypothesis import given
from hypothesis import strategies as st

from facetorch.pipeline.shards import Shard


def all_against_all(edges, symmetric=True):
    tiles = [tuple(range(start, stop)) for start, stop in pairwise(edges)]
    return list(combinations_with_replacement(tiles, 2) if symmetric else product(tiles, tiles))


@given(cuts=st.sets(st.integers(1, 29), max_size=6), count=st.integers(1, 40), symmetric=st.booleans())
def test_every_pair_has_one_shard_and_shares_differ_by_a_row_at_most(cuts, count, symmetric):
    blocks, seen = all_against_all([0, *sorted(cuts), 30], symmetric), Counter()
    wanted = [(i, j) for i, j in product(range(30), repeat=2) if i <= j or not symmetric]
    for index in range(count):
        share = Shard(index, count).share(blocks, symmetric)
        pairs = [(row[at], j) for (row, column), rows in share.items() for at in rows for j in column]
        pairs = [(i, j) for i, j in pairs if i <= j or not symmetric]
        assert abs(len(pairs) - len(wanted) / count) <= max(len(column) for _, column in blocks)
        seen.update(pairs)
    assert seen == Counter(wanted)


def test_a_shard_describes_only_some_of_the_tiles():
    blocks = all_against_all(range(33))
    tiles = [{tile for block in Shard(index, 16).share(blocks, True) for tile in block} for index in range(16)]
    assert max(map(len, tiles)) <= 17  # whole rows would take all 32
