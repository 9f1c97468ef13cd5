"""The second stage of `arm`: a matching encoder for each role. Sizes are read from tensors; see `export.py`."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import by_head, of_role, transfer, unit
from arm_hf.model.maxima import best_matches
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision

_GROUPS = 8  # the cosine of two text vectors enters the matching vector as this many partial sums


class PooledMatcher(nn.Module):
    """Cosine matrices and one of identical tokens, each reduced to its weighted mean of maxima along both axes.

    A reply's heads are slices of its states, so each role's transfer matrix stands for the product Wp Wr', and a
    reply is encoded once for both roles.
    """

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        width, heads, encoders = config.hidden_size, config.num_heads, 2 if config.separate_encoders else 1
        channels = heads + 1
        # A token has a weight for each head, one for identity, and one for the text's vector.
        self.log_idf = nn.Parameter(torch.zeros(config.vocab_size))
        self.idf_powers = nn.Parameter(torch.tensor([1.5] * heads + [2.5, 1.0]))
        self.salience = nn.Linear(width, channels + 1)
        self.summary = nn.Sequential(nn.Linear(width + channels + 1, width), nn.ReLU(), nn.Linear(width, width))
        self.turn_transfer = transfer(torch.eye(width)[: heads * config.head_size], encoders)
        self.vector_transfer = transfer(torch.eye(width), encoders)
        self.turn_bias = nn.Linear(width + channels + 1, encoders * config.match_size)
        self.reply_bias = nn.Linear(width + channels + 1, encoders * config.match_size)
        self.head_mix = nn.Parameter(torch.randn(encoders, 2 * channels + _GROUPS, config.match_size) * 0.3)
        with torch.no_grad():
            self.salience.weight.zero_()
            self.summary.get_parameter("2.weight").mul_(0.1)

    @property
    def encoders(self) -> int:
        return self.head_mix.shape[0]

    @property
    def heads(self) -> int:
        return self.idf_powers.shape[0] - 2

    def pool(self, texts: Packed) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's weights, which sum to 1 in its text; each text's mean state; the log of its total weights."""
        rarity = self.log_idf.index_select(0, texts.ids())[:, None] * self.idf_powers
        weights = (rarity + self.salience(texts.states) * 0.25).clamp(-30, 30).exp() / texts.dilution()[:, None]
        totals = texts.sum(weights)
        weights = weights / totals.index_select(0, texts.owner)
        return weights[:, :-1].contiguous(), unit(texts.weighted_sum(texts.states, weights[:, -1])), totals.log()

    def _summarise(self, texts: Packed) -> tuple[Tensor, Tensor, Tensor]:
        weights, means, sizes = self.pool(texts)
        features = torch.cat([means * 4, sizes * 0.3 - 1.5], 1)
        return weights, unit(means.add(self.summary(features), alpha=0.25)), features

    def _unit_heads(self, states: Tensor) -> Tensor:
        return unit(states.reshape(-1, states.shape[1] // self.heads)).reshape(-1, states.shape[1])

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        states = self._unit_heads(of_role(self.turn_transfer(turns.states), roles[turns.owner], self.encoders))
        with full_precision(states):
            weights, vectors, features = self._summarise(turns)
            parts = self.vector_transfer(vectors), self.turn_bias(features)
            vectors = torch.cat([of_role(part, roles, self.encoders) for part in parts], 1)
        return replace(turns, states=states, weights=weights, vectors=vectors)

    def prepare_replies(self, replies: Packed) -> Packed:
        states = self._unit_heads(replies.states[:, : self.turn_transfer.weight.shape[0] // self.encoders])
        with full_precision(states):
            weights, vectors, features = self._summarise(replies)
            vectors = torch.cat([vectors, self.reply_bias(features)], 1)
        return replace(replies, states=states, weights=weights, vectors=vectors)

    def matrix(self, turns: Tensor, replies: Tensor) -> Tensor:
        """(turn tokens, reply tokens): the mean of the heads' cosines."""
        return turns @ replies.t() / self.heads

    def forward(self, turns: Packed, roles: Tensor, replies: Packed, whole_words: bool) -> Tensor:
        cosines = best_matches(by_head(turns.states, self.heads), by_head(replies.states, self.heads), turns, replies)
        in_turns, in_replies = map(torch.cat, zip(cosines, _identical(turns, replies, whole_words), strict=True))
        with full_precision(roles):
            width, encoders = self.salience.weight.shape[1], roles % self.encoders
            turn_groups, reply_groups = (by_head(texts.vectors[:, :width], _GROUPS) for texts in (turns, replies))
            features = [  # each (channels, turns, replies)
                replies.sum_last(in_turns * replies.weights.t().contiguous()[:, None]),
                turns.sum_last(in_replies * turns.weights.t().contiguous()[:, None]).transpose(1, 2),
                (turn_groups * _GROUPS**0.5) @ reply_groups.transpose(1, 2),
            ]
            bias = by_head(replies.vectors[:, width:], self.encoders).index_select(0, encoders)
            mixed = torch.cat(features).permute(1, 2, 0) @ (self.head_mix * 3).index_select(0, encoders)
            return (mixed + bias + turns.vectors[:, None, width:]).relu_()


def _identical(turns: Packed, replies: Packed, whole_words: bool) -> tuple[Tensor, Tensor]:
    """What `best_matches` would give for a head that is 1 between equal tokens and 0 elsewhere."""
    turn_numbers, reply_numbers = turns.identities(replies, whole_words)
    kinds = turn_numbers.shape[0] + 1

    def holds(texts: Packed, own: Tensor, asked: Tensor) -> Tensor:
        table = torch.zeros(texts.lengths.shape[0] * kinds, device=own.device).scatter(0, texts.owner * kinds + own, 1)
        return table.reshape(-1, kinds).index_select(1, asked)[None]

    return holds(turns, turn_numbers, reply_numbers), holds(replies, reply_numbers, turn_numbers)
