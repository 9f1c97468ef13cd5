"""The adaptive response matching network as Wang and Fang (NLDB 2020) describe it. Sections are the paper's.

`docs/architecture.md` lists what was chosen where the paper is silent.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm_paper import ArmPaperConfig
from arm_hf.model.layers import (
    MatrixCNN,
    by_head,
    last_states,
    of_role,
    start_as_average,
    start_as_counter,
    token_linear,
    transfer,
)
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_runtime.text.tokens import ID_MASK


class GruEncoder(nn.Module):
    """Section 3.3, the basic representation: H = GRU(word vectors)."""

    def __init__(self, config: ArmPaperConfig) -> None:
        super().__init__()
        self.table = nn.Embedding(config.vocab_size, config.hidden_size)
        self.gru = start_as_average(nn.GRU(config.hidden_size, config.hidden_size), memory=-1)

    def forward(self, texts: Packed) -> Tensor:
        return texts.recur(self.gru, self.table(texts.codes & ID_MASK)).float()


class KnowledgeGate(nn.Module):
    """Section 3.4: h' = b h + (1 - b) tanh(Ws [h; k; h - k]) with b = sigmoid(Wg [h; k; h - k]), at keywords only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.fusion = nn.Linear(3 * width, width), nn.Linear(3 * width, width)
        with torch.no_grad():  # a keyword starts as a blend of itself and its description
            self.fusion.weight.mul_(0.1)[:, width : 2 * width] += torch.eye(width)

    def products(self, own: Tensor, descriptions: Tensor) -> list[Tensor]:
        """Wg [h; k; h - k] and Ws [h; k; h - k]"""
        stacked = torch.cat([own, descriptions, own - descriptions], 1)
        return [token_linear(stacked, layer.weight, layer.bias) for layer in (self.gate, self.fusion)]

    def fuse(self, own: Tensor, descriptions: Tensor) -> Tensor:
        gate, fusion = self.products(own, descriptions)
        kept = gate.sigmoid()
        return kept * own + (1 - kept) * fusion.tanh()

    def forward(self, states: Tensor, knowledge: Knowledge) -> Tensor:
        fused = self.fuse(states.index_select(0, knowledge.positions), knowledge.descriptions)
        return states.index_copy(0, knowledge.positions, fused)


class SoftmaxMatcher(nn.Module):
    """Section 3.3: M = softmax(Hp Wp (Hr Wr)' / sqrt(m)) for each head, mixed by Wt, and read by a CNN.

    Wp, Wr and Wt exist once for the user's turns and once for the assistant's.
    """

    def __init__(self, config: ArmPaperConfig) -> None:
        super().__init__()
        self.encoders = 2 if config.separate_encoders else 1
        self.heads, self.head_size = config.num_heads, config.head_size
        start = nn.init.orthogonal_(torch.empty(self.heads * self.head_size, config.hidden_size), gain=3)
        self.turn_transfer, self.reply_transfer = transfer(start, self.encoders), transfer(start, self.encoders)
        self.head_mix = nn.Parameter(torch.ones(self.encoders, self.heads))
        self.side = config.max_tokens
        self.cnn = start_as_counter(MatrixCNN(1, self.side, config.match_size, config.dropout))
        with torch.no_grad():
            self.cnn.convolution.weight[:, :, 1, 1] += 0.6  # a softmax's shares are smaller than SMN's products

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return replace(turns, states=of_role(self.turn_transfer(turns.states), roles[turns.owner], self.encoders))

    def prepare_replies(self, replies: Packed) -> Packed:
        return replace(replies, states=self.reply_transfer(replies.states))

    def matrix(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        """(turn tokens, reply tokens). The softmax runs over each reply's own tokens."""
        matrix = replies.states.new_zeros(len(turns.codes), len(replies.codes))
        encoders = roles[turns.owner] % self.encoders
        for encoder, keys in enumerate(replies.states.chunk(self.encoders, 1)):
            rows = (encoders == encoder).nonzero()[:, 0]
            queries = by_head(turns.states[rows], self.heads) / math.sqrt(self.head_size)
            products = by_head(keys, self.heads) @ queries.mT
            logits = products.float().transpose(0, 1).flatten(1)  # (reply tokens, heads * rows)
            powers = (logits - replies.maxima(logits.detach()[None])[0].index_select(0, replies.owner)).exp()
            shares = powers / replies.sum(powers).index_select(0, replies.owner)
            mixed = (shares.view(len(shares), self.heads, len(rows)) * self.head_mix[encoder, :, None]).sum(1)
            matrix = matrix.index_copy(0, rows, mixed.T)
        return matrix

    def forward(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        by_reply = replies.padded(self.matrix(turns, roles, replies).T, self.side)  # (replies, side, turn tokens)
        images = turns.padded(by_reply.permute(2, 0, 1), self.side)  # (turns, side, replies, side)
        return self.cnn(images.transpose(1, 2)[:, :, None])


class ArmPaperModel(RankerModel):
    """Section 3.2: representation, the knowledge gate, a matching encoder for each role, and a GRU over the turns."""

    config_class = ArmPaperConfig
    config: ArmPaperConfig

    def __init__(self, config: ArmPaperConfig) -> None:
        super().__init__(config)
        self.encoder = GruEncoder(config)
        self.knowledge = KnowledgeGate(config.hidden_size) if config.use_knowledge else None
        self.matcher = SoftmaxMatcher(config)
        self.accumulator = nn.GRU(config.match_size, config.match_size)
        self.classifier = nn.Linear(config.match_size, 1)
        start_as_average(self.accumulator)  # from a random start it stays at chance, so each stage passes on like words
        with torch.no_grad():
            self.classifier.weight.mul_(0.3).add_(0.02)
            self.classifier.bias.fill_(1.4)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.table

    def describe(self, descriptions: Packed) -> Tensor:
        """k, the last state of the description."""
        return descriptions.last(self.encoder(descriptions))

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        states = self.encoder(texts)
        return replace(texts, states=self.knowledge(states, knowledge) if knowledge and self.knowledge else states)

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return self.matcher.prepare_turns(turns, roles)

    def prepare_replies(self, replies: Packed) -> Packed:
        return self.matcher.prepare_replies(replies)

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        return self.matcher(turns, roles, replies)

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        return self.classifier(last_states(self.accumulator, matches, windows))[..., 0] * 4

    def matching_matrix(self, turn: Packed, roles: Tensor, reply: Packed) -> Tensor:
        return self.matcher.matrix(turn, roles, reply)
