"""ARM's second stage: the adaptive response matching encoders, one for each role."""

import math

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import MatrixCNN, TokenLinear, full_precision, start_as_counter, unit
from arm_hf.model.packed import Packed, best_matches, text_maxima
from arm_runtime.text.tokens import ID_MASK

_LONG_TEXT, _TEXT_END, _MIDDLE_DILUTION = 100, 12, 6  # tokens; tokens at full weight; the divisor far from both ends
_GROUPS = 8  # the cosine of two text vectors enters the matching vector as this many partial sums


class ByRole(nn.Module):
    """The base of modules whose weights differ for the user's and the assistant's turns."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        self.roles = 2 if config.separate_encoders else 1
        self.heads, self.head_size = config.num_heads, config.head_size

    def encoders(self, roles: Tensor) -> Tensor:
        return roles if self.roles == 2 else torch.zeros_like(roles)

    def pick(self, values: Tensor, roles: Tensor) -> Tensor:
        """(rows, encoders * width) -> (rows, width)"""
        if self.roles == 1:
            return values
        user, assistant = values.chunk(2, 1)
        return torch.where(roles[:, None] == 0, user, assistant)

    def transfer(self, start: Tensor) -> TokenLinear:
        """A transfer matrix for each role. All start equal, so that the model begins as a matcher of like words."""
        layer = TokenLinear(start.shape[1], self.roles * len(start), bias=False)
        layer.weight = nn.Parameter(start.repeat(self.roles, 1))
        return layer

    def by_head(self, states: Tensor) -> Tensor:
        """(tokens, heads * head_size) -> (heads, tokens, head_size)"""
        return states.unflatten(1, (-1, self.head_size)).transpose(0, 1)


class SoftmaxMatcher(ByRole):
    """The paper's: M = softmax(Hp Wp (Hr Wr)' / sqrt(m)) for each head, mixed by Wt, read by a CNN."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__(config)
        start = nn.init.orthogonal_(torch.empty(self.heads * self.head_size, config.hidden_size), gain=3)
        self.turn_transfer, self.reply_transfer = self.transfer(start), self.transfer(start)
        self.head_mix = nn.Parameter(torch.ones(self.roles, self.heads))
        self.side = config.max_tokens
        self.cnn = start_as_counter(MatrixCNN(1, self.side, config.match_size, config.dropout))
        with torch.no_grad():
            self.cnn.convolution.weight[:, :, 1, 1] += 0.6  # a softmax's shares are smaller than SMN's products

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return turns._replace(states=self.pick(self.turn_transfer(turns.states), roles[turns.owner]))

    def prepare_replies(self, replies: Packed) -> Packed:
        return replies._replace(states=self.reply_transfer(replies.states))

    def matrix(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        """(turn tokens, reply tokens). The softmax runs over each reply's own tokens."""
        matrix = replies.states.new_zeros(len(turns.codes), len(replies.codes))
        encoders = self.encoders(roles)[turns.owner]
        for encoder, keys in enumerate(replies.states.chunk(self.roles, 1)):
            rows = (encoders == encoder).nonzero()[:, 0]
            queries = self.by_head(turns.states[rows]) / math.sqrt(self.head_size)
            logits = (
                (self.by_head(keys) @ queries.mT).float().transpose(0, 1).flatten(1)
            )  # (reply tokens, heads * rows)
            powers = (logits - text_maxima(logits.detach()[None], replies)[0].index_select(0, replies.owner)).exp()
            shares = powers / replies.sum(powers).index_select(0, replies.owner)
            mixed = (shares.view(len(shares), self.heads, len(rows)) * self.head_mix[encoder, :, None]).sum(1)
            matrix = matrix.index_copy(0, rows, mixed.T)
        return matrix

    def forward(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        by_reply = replies.padded(self.matrix(turns, roles, replies).T, self.side)  # (replies, side, turn tokens)
        images = turns.padded(by_reply.permute(2, 0, 1), self.side)  # (turns, side, replies, side)
        return self.cnn(images.transpose(1, 2)[:, :, None])


class PooledMatcher(ByRole):
    """Cosine matrices and one of identical tokens, each reduced to its weighted mean of maxima along both axes.

    A reply's heads are slices of its states, so each role's transfer matrix stands for the product Wp Wr', and a
    reply is encoded once for both roles.
    """

    def __init__(self, config: ArmConfig) -> None:
        super().__init__(config)
        width, channels = config.hidden_size, self.heads + 1
        self.width = width
        # A token has a weight for each head, one for identity, and one for the text's vector.
        self.log_idf = nn.Parameter(torch.zeros(config.vocab_size))
        self.idf_powers = nn.Parameter(torch.tensor([1.5] * self.heads + [2.5, 1.0]))
        self.salience = nn.Linear(width, channels + 1)
        self.summary = nn.Sequential(nn.Linear(width + channels + 1, width), nn.ReLU(), nn.Linear(width, width))
        self.turn_transfer = self.transfer(torch.eye(width)[: self.heads * self.head_size])
        self.vector_transfer = self.transfer(torch.eye(width))
        self.turn_bias = nn.Linear(width + channels + 1, self.roles * config.match_size)
        self.reply_bias = nn.Linear(width + channels + 1, self.roles * config.match_size)
        self.head_mix = nn.Parameter(torch.randn(self.roles, 2 * channels + _GROUPS, config.match_size) * 0.3)
        with torch.no_grad():
            self.salience.weight.zero_()
            self.summary.get_parameter("2.weight").mul_(0.1)

    def pool(self, texts: Packed) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's weights, which sum to 1 in its text; each text's mean state; the log of its total weights."""
        rarity = self.log_idf.index_select(0, texts.codes & ID_MASK)[:, None] * self.idf_powers
        weights = rarity.add(self.salience(texts.states), alpha=0.25).clamp(-30, 30).exp()
        if len(texts.codes) > _LONG_TEXT and texts.lengths.max() > _LONG_TEXT:
            weights = weights / _dilution(texts)[:, None]
        totals = texts.sum(weights)
        weights = weights / totals.index_select(0, texts.owner)
        starts, rows = texts.lengths.cumsum(0) - texts.lengths, torch.arange(len(weights), device=weights.device)
        means = nn.functional.embedding_bag(
            rows, texts.states, starts, mode="sum", per_sample_weights=weights[:, -1].contiguous()
        )
        return weights[:, :-1].contiguous(), unit(means), totals.log()

    def _summarise(self, texts: Packed) -> tuple[Tensor, Tensor, Tensor]:
        weights, means, sizes = self.pool(texts)
        features = torch.cat([means * 4, sizes * 0.3 - 1.5], 1)
        return weights, unit(means.add(self.summary(features), alpha=0.25)), features

    def _unit_heads(self, states: Tensor) -> Tensor:
        return unit(states.unflatten(1, (self.heads, -1))).flatten(1)

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        states = self._unit_heads(self.pick(self.turn_transfer(turns.states), roles[turns.owner]))
        with full_precision(states):
            weights, vectors, features = self._summarise(turns)
            vectors = torch.cat(
                [self.pick(self.vector_transfer(vectors), roles), self.pick(self.turn_bias(features), roles)], 1
            )
        return turns._replace(states=states, weights=weights, vectors=vectors)

    def prepare_replies(self, replies: Packed) -> Packed:
        states = self._unit_heads(replies.states[:, : self.heads * self.head_size])
        with full_precision(states):
            weights, vectors, features = self._summarise(replies)
            vectors = torch.cat([vectors, self.reply_bias(features)], 1)
        return replies._replace(states=states, weights=weights, vectors=vectors)

    def matrix(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        """(turn tokens, reply tokens): the mean of the heads' cosines."""
        return turns.states @ replies.states.T / self.heads

    def _identical(self, turns: Packed, replies: Packed) -> tuple[Tensor, Tensor]:
        """What `best_matches` would give for a head that is 1 between equal tokens and 0 elsewhere."""
        turn_ids, reply_ids = turns.codes & ID_MASK, replies.codes & ID_MASK
        slots = turn_ids.new_zeros(len(self.log_idf))  # numbers the turns' tokens; all others share 0
        slots[turn_ids] = torch.arange(1, len(turn_ids) + 1, device=slots.device)
        turn_slots, reply_slots = slots.index_select(0, turn_ids), slots.index_select(0, reply_ids)

        def holds(texts: Packed, own: Tensor, asked: Tensor) -> Tensor:
            table = texts.weights.new_zeros(len(texts.lengths), len(turn_ids) + 1)
            return table.index_put_((texts.owner, own), table.new_ones(())).gather(1, asked.expand(len(table), -1))[
                None
            ]

        return holds(turns, turn_slots, reply_slots), holds(replies, reply_slots, turn_slots)

    def forward(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        cosines = best_matches(self.by_head(turns.states), self.by_head(replies.states), turns, replies)
        in_turns, in_replies = map(torch.cat, zip(cosines, self._identical(turns, replies), strict=True))
        with full_precision(roles):
            (turn_vectors, turn_bias), (reply_vectors, reply_bias) = (
                texts.vectors.tensor_split([self.width], 1) for texts in (turns, replies)
            )
            groups = turn_vectors.unflatten(1, (_GROUPS, -1)).transpose(0, 1) @ reply_vectors.unflatten(
                1, (_GROUPS, -1)
            ).permute(1, 2, 0)
            features = torch.cat(
                [_weighted_means(in_turns, replies), _weighted_means(in_replies, turns).mT, groups * _GROUPS**0.5]
            )
            encoders = self.encoders(roles)
            bias = (
                reply_bias.unflatten(1, (self.roles, -1)).transpose(0, 1).index_select(0, encoders) + turn_bias[:, None]
            )
            return torch.baddbmm(
                bias, features.permute(1, 2, 0), self.head_mix.index_select(0, encoders), alpha=3
            ).relu_()


def _dilution(texts: Packed) -> Tensor:
    """(tokens,) In a long text a mean would drown the question, so repeated tokens and the middle count for less."""
    lengths, places = texts.lengths[texts.owner], texts.places()
    _, kinds, counts = (texts.owner * (ID_MASK + 1) + (texts.codes & ID_MASK)).unique(
        return_inverse=True, return_counts=True
    )
    inward = torch.minimum(places, lengths - 1 - places) / _TEXT_END
    return (counts[kinds] * inward.clamp(1, _MIDDLE_DILUTION)) ** (lengths / _LONG_TEXT).log2().clamp(0, 1)


def _weighted_means(values: Tensor, texts: Packed) -> Tensor:
    """(channels, any, tokens) -> (channels, any, texts)"""
    means = values.new_zeros(*values.shape[:2], len(texts.lengths))
    return means.scatter_add_(2, texts.owner.expand_as(values), values * texts.weights.T.contiguous()[:, None])
