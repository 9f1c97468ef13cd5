"""The presets `arm` and `arm-minilm`: the paper's four stages, rebuilt to be quick on a CPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import last_states, unit
from arm_hf.model.matching import PooledMatcher
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import Contexts, Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_hf.model.representation import PieceEncoder, Scope, SplitGate

_AGES = 10  # older turns share the last gate
_TRACED_LAYERS = (nn.Dropout, nn.Embedding, nn.GRU, nn.Linear, nn.ReLU, nn.Sequential)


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
        real, turns = (contexts.windows >= 0).long(), contexts.windows.clamp(min=0)
        ages = (real.sum(1, keepdim=True) - real.cumsum(1)).clamp(max=_AGES - 1) * 2 + contexts.roles[turns]
        vectors = contexts.vectors[:, : self.gates.shape[2]][turns] * real[:, :, None]
        sums = unit((self.gates[ages] * vectors[:, :, None]).sum(1))  # (contexts, 2, width)
        return unit(sums[:, 0].add(self.perceptron(sums.flatten(1) * 4), alpha=0.25)) * (10 * self.scale)


class ArmModel(RankerModel):
    """Representation, the knowledge gate, a matching encoder for each role, and a GRU over the turns.

    >>> import arm_hf
    >>> arm_hf.load().rank("something is slowing me down bad", ["try htop", "reinstall grub"])[0]["text"]
    'try htop'
    """

    config_class = ArmConfig
    config: ArmConfig

    def __init__(self, config: ArmConfig) -> None:
        super().__init__(config)
        self.encoder = PieceEncoder(config)
        self.knowledge = SplitGate(config.hidden_size) if config.use_knowledge else None
        self.scope = Scope(config) if config.scope_size else None
        self.matcher = PooledMatcher(config)
        self.accumulator = nn.GRU(config.match_size, config.match_size)
        self.classifier = nn.Linear(config.match_size, 1)
        self.context = ContextVector(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.backbone.model.get_input_embeddings() if self.encoder.backbone else self.encoder.table

    def has_graphs(self) -> bool:
        """Not with a backbone, nor with a subclass, a hook or a layer of the user's own."""
        return self.encoder.backbone is None and all(
            (type(module) in _TRACED_LAYERS or type(module).__module__.rpartition(".")[0] == __package__)
            and not (module._forward_hooks or module._forward_pre_hooks)
            for module in self.modules()
        )

    def describe(self, descriptions: Packed) -> Tensor:
        return self.describe_states(self.represent(descriptions, None))

    def describe_states(self, descriptions: Packed) -> Tensor:
        assert self.knowledge is not None
        with full_precision(descriptions.states):
            means = self.matcher.pool(descriptions)[1]
        return self.knowledge.described(means * self.knowledge.gate.weight.shape[0] ** 0.5)

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        return self._informed(texts, self.encoder(texts), knowledge)

    def frozen_represent(self) -> Callable[[Packed, Knowledge | None], Packed]:
        if not self.has_graphs():
            return self.represent
        table = nn.functional.pad(self.encoder.table.weight, (0, 0, 1, 0))
        look_up = partial(self.encoder.look_up, table=table, folded=self.encoder.fold(table))
        return lambda texts, known: self._informed(texts, look_up(texts.codes, texts.owner, texts.ids() + 1), known)

    def _informed(self, texts: Packed, states: Tensor, knowledge: Knowledge | None) -> Packed:
        return replace(texts, states=self.knowledge(states, knowledge) if knowledge and self.knowledge else states)

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return self.matcher.prepare_turns(self.scope(turns) if self.scope else turns, roles)

    def prepare_replies(self, replies: Packed) -> Packed:
        return self.matcher.prepare_replies(replies)

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        return self.matcher(turns, roles, replies, self.config.match_words)

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        return self.classify(last_states(self.accumulator, matches, windows))

    def classify(self, states: Tensor) -> Tensor:
        return self.classifier(states)[..., 0] * 4

    def queries(self, contexts: Contexts) -> Tensor:
        return self.context(contexts)

    def keys(self, reply_vectors: Tensor) -> Tensor:
        return reply_vectors[:, : self.context.gates.shape[2]]

    def matching_matrix(self, turn: Packed, roles: Tensor, reply: Packed) -> Tensor:
        return self.matcher.matrix(turn.states, reply.states)
