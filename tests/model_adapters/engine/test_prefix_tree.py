"""The packer, checked with no model: what each token would see, and how often it runs."""

import itertools
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model_adapters.engine.attention import _CAUSAL, _plan
from model_adapters.engine.kernels import KEY_MULTIPLE
from model_adapters.engine.prefix_tree import cut_into_passes
from model_adapters.engine.sequences import Blocked, Mask, TokenSequence


@st.composite
def sequence_sets(draw):
    token_lists = draw(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=12), max_size=25))
    patches = st.sampled_from([None, "a", "b"] if draw(st.booleans()) else [None])
    if draw(st.booleans()):
        token_lists.sort()
    return [
        TokenSequence(key, tokens, draw(st.integers(1, len(tokens) - 1)), draw(patches))
        for key, tokens in enumerate(token_lists)
    ]


def attended(passes, pack_size, split):
    """Each pass, with its packs' slots and the rows of all passes so far that each row sees."""
    path, count = torch.arange(0), 0
    for current in passes:
        new = count + torch.arange(len(current.tokens))
        numbers = torch.cat([path[: current.positions[0]], new])
        blocks = range(len(current.masked))
        stretches, last = _plan(current, pack_size, _CAUSAL, blocks, "cpu", torch.float32, split)
        path, count, sizes, seen = numbers[last], count + len(new), [], []
        for rows, (prefix,), slots, masks in stretches:
            assert rows.start == len(seen)
            assert 0 < masks.shape[2] <= pack_size
            assert split or (len(slots), len(prefix)) == (1, 0)
            for own, (mask,) in zip(slots, masks, strict=True):
                assert (mask == 0).any(1).all()  # or else its log-sum-exp would mean nothing
                sizes.append(len(prefix) + len(own))
                seen += [numbers[torch.cat([prefix, own[row == 0]])].tolist() for row in mask]
        yield current, sizes, seen


@given(sequence_sets(), st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_each_scored_token_is_read_once_after_exactly_its_own_prefix(sequences, size, packs, split):
    tokens, reads, finished = [], defaultdict(list), []
    for current, sizes, rows_seen in attended(
        cut_into_passes(sequences, size * packs), size, split
    ):
        assert len(sizes) <= packs
        patches = {row: patch for patch, rows in current.patched.items() for row in rows}
        tokens += [(token, patches.get(row)) for row, token in enumerate(current.tokens)]
        seen = [[tokens[row] for row in rows] for rows in rows_seen]
        assert current.positions == [len(prefix) - 1 for prefix in seen]
        for read in current.reads:
            assert read.key not in finished
            reads[read.key].append([*seen[read.row], read.target])
        finished += current.finished
    assert finished == [sequence.key for sequence in sequences]
    for s in sequences:
        ends = range(len(s.tokens) - s.count + 1, len(s.tokens) + 1)
        own = [(token, s.patch if i == s.first_read else None) for i, token in enumerate(s.tokens)]
        assert reads[s.key] == [[*own[: end - 1], s.tokens[end - 1]] for end in ends]


@given(sequence_sets(), st.data(), st.integers(1, 12), st.integers(1, 4))
def test_a_token_is_shared_only_if_all_that_it_sees_is_masked_alike(sequences, data, size, packs):
    """A token stands for its whole computation: itself, and the same of each token that it sees."""
    blocks = [Blocked(range(2, 4), [1]), Blocked(range(4, 6), [0, 2]), Blocked(range(6, 99), [3])]
    for sequence in sequences:
        sequence.mask = Mask("layer", [b for b in blocks if data.draw(st.booleans())])
    states, reads = [], defaultdict(list)
    for current, _, rows_seen in attended(cut_into_passes(sequences, size * packs), size, False):
        first = len(states)
        for token, rows in zip(current.tokens, rows_seen, strict=True):
            states.append(hash((token, *(states[row] for row in rows[:-1]))))
        for read in current.reads:
            reads[read.key].append(states[first + read.row])
    for sequence in sequences:
        own = []
        for place, token in enumerate(sequence.tokens[:-1]):
            hidden = [key for b in sequence.mask.blocked if place in b.queries for key in b.keys]
            own.append(hash((token, *(state for n, state in enumerate(own) if n not in hidden))))
        assert reads[sequence.key] == own[sequence.first_read :]


@given(st.sets(st.tuples(*[st.integers(0, 2)] * 6), min_size=1), st.integers(1, 30))
def test_sorted_sequences_compute_each_node_of_their_tree_once(contexts, size):
    sequences = [
        TokenSequence(key, [*context, 9], 1) for key, context in enumerate(sorted(contexts))
    ]
    nodes = {context[:end] for context in contexts for end in range(1, 7)}
    assert sum(len(each.tokens) for each in cut_into_passes(sequences, size)) == len(nodes)


def test_sequences_share_all_that_comes_before_their_patches():
    sequences = [
        TokenSequence(key, [1, 2, 3, 4, option, 9], 2, patch)
        for key, (patch, option) in enumerate(itertools.product("abc", (5, 6)))
    ]
    (only,) = cut_into_passes(sequences, 64)
    assert only.tokens == [1, 2, 3] + [4, 5, 6] * 3


@pytest.mark.parametrize("split", [False, True])
def test_an_endless_stream_never_holds_more_than_a_path_and_a_pack(split):
    endless = (TokenSequence(n, [7] * 50 + [n // 10, n, 1, 2], 2) for n in itertools.count())
    passes = itertools.islice(cut_into_passes(endless, 48), 200)
    assert max(max(sizes) for _, sizes, _ in attended(passes, 16, split)) < 53 + 16 + KEY_MULTIPLE
