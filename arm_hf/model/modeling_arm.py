"""The adaptive response matching network (Wang and Fang, NLDB 2020)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import full_precision, last_states, start_as_average, unit
from arm_hf.model.matching import PooledMatcher, SoftmaxMatcher
from arm_hf.model.network import Contexts, Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.ranker import Ranker
from arm_hf.model.representation import GruEncoder, KnowledgeGate, PieceEncoder

_AGES = 10  # older turns share the last gate


class ContextVector(nn.Module):
    """One vector for a conversation: two sums of its turns' vectors, gated by age and role, and a perceptron."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        width, ages = config.hidden_size, torch.arange(2 * _AGES) // 2
        start = torch.stack([0.75**ages, (ages == 0).float()], 1)  # recent turns, and the last one
        self.gates = nn.Parameter(start[:, :, None].repeat(1, 1, width))
        self.perceptron = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width))
        self.scale = nn.Parameter(torch.ones(()))
        with torch.no_grad():
            self.perceptron.get_parameter("2.weight").mul_(0.1)

    def forward(self, contexts: Contexts) -> Tensor:
        real = contexts.windows >= 0
        ages = (real.sum(1, keepdim=True) - real.cumsum(1)).clamp_(max=_AGES - 1) * 2 + contexts.roles[contexts.windows]
        vectors = contexts.vectors[contexts.windows, : self.gates.shape[2]] * real[:, :, None]
        sums = unit((self.gates[ages] * vectors[:, :, None]).sum(1))  # (contexts, 2, width)
        return unit(sums[:, 0].add(self.perceptron(sums.flatten(1) * 4), alpha=0.25)) * (10 * self.scale)


class ArmModel(Ranker):
    """Representation, the knowledge gate, a matching encoder for each role, and a GRU over the turns.

    >>> import arm_hf
    >>> arm_hf.load().rank("something is slowing me down bad", ["try htop", "reinstall grub"])[0]["text"]
    'try htop'
    """

    config_class = ArmConfig
    config: ArmConfig

    def __init__(self, config: ArmConfig) -> None:
        super().__init__(config)
        paper = config.encoder == "gru"
        self.encoder = GruEncoder(config) if paper else PieceEncoder(config)
        self.knowledge = KnowledgeGate(config.hidden_size) if config.use_knowledge else None
        self.matcher = SoftmaxMatcher(config) if paper else PooledMatcher(config)
        self.accumulator = nn.GRU(config.match_size, config.match_size)
        self.classifier = nn.Linear(config.match_size, 1)
        self.context = None if paper else ContextVector(config)
        if paper:  # from a random start it stays at chance, so every stage starts by passing on like words
            start_as_average(self.accumulator)
            with torch.no_grad():
                self.classifier.weight.mul_(0.3).add_(0.02)
                self.classifier.bias.fill_(1.4)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        backbone = getattr(self.encoder, "backbone", None)
        return backbone.model.get_input_embeddings() if backbone else self.encoder.table

    def describe(self, descriptions: Packed) -> Tensor:
        assert self.knowledge is not None
        states = self.encoder(descriptions)
        if isinstance(self.matcher, SoftmaxMatcher):
            return self.knowledge.described(descriptions.last(states))
        with full_precision(states):
            means = self.matcher.pool(descriptions._replace(states=states))[1]
        return self.knowledge.described(means * self.config.hidden_size**0.5)

    def represent(
        self,
        texts: Packed,
        knowledge: Knowledge | None,
        taps: tuple[Tensor, Tensor] | None = None,
        gate: Tensor | None = None,
    ) -> Packed:
        states = self.encoder(texts, taps) if taps else self.encoder(texts)
        return texts._replace(
            states=self.knowledge(states, knowledge, gate) if knowledge and self.knowledge else states
        )

    def frozen_represent(self) -> Callable[[Packed, Knowledge | None], Packed]:
        taps = (
            self.encoder.folded_taps() if isinstance(self.encoder, PieceEncoder) and not self.encoder.backbone else None
        )
        return partial(self.represent, taps=taps, gate=self.knowledge.state_weight() if self.knowledge else None)

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return self.matcher.prepare_turns(turns, roles)

    def prepare_replies(self, replies: Packed) -> Packed:
        return self.matcher.prepare_replies(replies)

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        return self.matcher(turns, roles, replies)

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        return self.classifier(last_states(self.accumulator, matches, windows))[..., 0] * 4

    def queries(self, contexts: Contexts) -> Tensor | None:
        return self.context(contexts) if self.context else None

    def keys(self, reply_vectors: Tensor) -> Tensor:
        return reply_vectors[:, : self.config.hidden_size]

    def matching_matrix(self, turn: Packed, roles: Tensor, reply: Packed) -> Tensor:
        return self.matcher.matrix(turn, roles, reply)
