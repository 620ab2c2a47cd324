"""The order of blocks and the pool's bookkeeping, for any sizes. No data is read."""

import weakref
from collections import Counter, deque
from concurrent.futures import Future

import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from virtual_mdp._loading.blocks import Blocks, batch_count, in_batches, sample_count
from virtual_mdp._loading.pieces import cut_into_pieces
from virtual_mdp._loading.pool import Pool
from virtual_mdp._loading.steps import Step, Track


@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=40),
    lanes=st.integers(1, 6),
    ranks=st.integers(1, 7),
    batch_size=st.integers(1, 5),
    drop_last=st.booleans(),
)
def test_ranks_share_the_samples_in_equally_many_batches(sizes, lanes, ranks, batch_size, drop_last):
    of_sample = np.repeat(np.arange(len(sizes)), sizes)
    blocks = Blocks(of_sample, 9, 4, 1, lane_bytes=7, all_bytes=10**6, buffer=8 * lanes)
    samples = len(of_sample)
    count = sample_count(samples, ranks, batch_size, drop_last)
    batches_each, found = batch_count(count, ranks, batch_size), Counter()
    for rank in range(ranks):
        share = blocks.share(rank, ranks, count, np.random.default_rng(0))
        batches = in_batches(blocks.shuffled(share, np.random.default_rng(rank)), batch_size, batches_each)
        assert len(batches) == batches_each
        assert all((batch_size if drop_last else 1) <= len(batch) <= batch_size for batch in batches)
        found.update(index for batch in batches for index in batch)
    if drop_last:
        assert len(found) == found.total() > samples - ranks * batch_size
    else:
        assert set(found) == set(range(samples))
        has_to_repeat = samples < ranks or batch_size == 1
        assert found.total() - samples < (ranks if has_to_repeat else 1)


@given(
    batches=st.lists(st.sets(st.integers(0, 39), max_size=6), max_size=30),
    chunk=st.integers(1, 20),
    limit=st.integers(0, 30),
    foresight=st.integers(1, 10),
)
def test_the_pool_lends_the_right_steps_and_never_holds_more_than_its_limit(batches, chunk, limit, foresight):
    variable = xr.Variable(("time", "point", "feature"), np.zeros((40, 1, 1))).chunk({"time": chunk})
    tracks, slabs = {"state": Track(variable, range(1), None, None)}, []

    def read(category, fills):
        for (steps,), out in fills:
            out[:, 0, 0] = steps
            slabs.append(weakref.ref(out.base))
        done = Future()
        done.set_result(True)
        return done

    pool = Pool(tracks, cut_into_pieces(tracks), read, 4 * limit, 4 * limit)
    waiting = deque({Step("state", None, None, step) for step in batch} for batch in batches)
    expected, loans = deque(), deque()
    while waiting or expected or loans:
        while waiting and len(expected) < foresight:
            expected.append(waiting.popleft())
            pool.expect(expected[-1])
        if expected and (loan := pool.lend()):
            loans.append((expected.popleft(), loan))
            assert sum(slab().size for slab in slabs if slab() is not None) <= limit
            continue
        steps, loan = loans.popleft()
        lent = {step: values.item() for step, values in loan.fields().items()}
        assert lent.items() <= {step: step.step for step in steps}.items()
        pool.take_back(loan)
    assert all(slab() is None for slab in slabs)
