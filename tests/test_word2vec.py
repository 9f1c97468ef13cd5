import numpy as np
import torch

from arm_hf.training.word2vec import skip_gram
from arm_runtime.text.tokens import Tokens


def test_words_of_one_subject_come_nearer_than_others_and_the_same_each_time():
    draw = np.random.default_rng(0)
    texts = draw.integers(50, size=(1500, 8)) + 50 * draw.integers(4, size=(1500, 1))
    tokens = Tokens(texts.ravel(), np.full(len(texts), 8))
    vectors = skip_gram(tokens, 200, 16)
    assert torch.equal(vectors, skip_gram(tokens, 200, 16))
    centred = torch.nn.functional.normalize(vectors - vectors.mean(0))
    nearest = (centred @ centred.T).fill_diagonal_(-1).argmax(1)
    assert torch.equal(nearest // 50, torch.arange(200) // 50)


def test_little_text_gives_vectors_of_many_directions():
    texts = np.random.default_rng(0).integers(5, size=(300, 5)) + 5 * (np.arange(300)[:, None] % 8)
    vectors = skip_gram(Tokens(texts.ravel(), np.full(len(texts), 5)), 40, 200)
    variance = torch.linalg.svdvals(vectors - vectors.mean(0)) ** 2
    assert variance[0] < 0.3 * variance.sum()
