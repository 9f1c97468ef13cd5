"""Skip-gram with negative sampling (Mikolov et al. 2013). gensim, which has it, has no build for Python 3.14."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, logsigmoid

from arm_runtime.text.layout import owners
from arm_runtime.text.tokens import ID_MASK, Tokens

_WINDOW, _NEGATIVES, _FREQUENT = 5, 5, 1e-3
_PAIRS_A_TOKEN, _BATCH, _SHARED_NEGATIVES, _RATE = 8, 2048, 64, 0.1
_MIN_STEPS = 100  # after fewer, the vectors all lie along one direction


def skip_gram(tokens: Tokens, vocabulary: int, width: int) -> Tensor:
    """(vocabulary, width). The same tokens give the same vectors, so every preset starts alike."""
    draw = torch.Generator().manual_seed(0)
    ids, owner = torch.from_numpy(tokens.codes & ID_MASK), torch.from_numpy(owners(tokens.lengths))
    counts = ids.bincount(minlength=vocabulary).double()
    rarity = _FREQUENT * len(ids) / counts[ids]
    kept = torch.rand(len(ids), generator=draw) < rarity.sqrt() + rarity
    ids, owner = ids[kept], owner[kept]
    words = ((torch.rand(vocabulary, width, generator=draw) - 0.5) / width).requires_grad_()
    contexts = torch.zeros(vocabulary, width, requires_grad=True)
    optimizer = torch.optim.Adagrad([words, contexts], _RATE, initial_accumulator_value=0.01)
    nearness, noisiness = torch.arange(_WINDOW, 0, -1.0), counts**0.75
    for _ in range(max(_MIN_STEPS, _PAIRS_A_TOKEN * len(ids) // _BATCH)):
        first = torch.randint(len(ids), (_BATCH,), generator=draw)
        second = (first + 1 + nearness.multinomial(_BATCH, True, generator=draw)) % len(ids)
        pairs = torch.stack([first, second])[:, owner[first] == owner[second]]
        noise = noisiness.multinomial(_SHARED_NEGATIVES, True, generator=draw)
        centres = embedding(ids[pairs.flatten()], words, sparse=True)
        near, far = (embedding(some, contexts, sparse=True) for some in (ids[pairs.flip(0).flatten()], noise))
        unlikely = logsigmoid(-centres @ far.T).sum() * _NEGATIVES / _SHARED_NEGATIVES
        (-logsigmoid((centres * near).sum(1)).sum() - unlikely).backward()
        with torch.sparse.check_sparse_tensor_invariants(False):
            optimizer.step()
        optimizer.zero_grad()
    return words.detach()
