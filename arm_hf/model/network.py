"""The four stages that every model implements, and the tensor interface that `Trainer` calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from arm_hf.hub.checkpoint import Checkpoint
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_runtime.text.conversation import Turn


@dataclass
class RankingOutput(ModelOutput):
    """`logits` is (contexts, replies). `shortlist_logits` is the same from vectors alone, where the model has them."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    shortlist_logits: Tensor | None = None


class Knowledge(NamedTuple):
    """One row for each token that is part of a keyword."""

    positions: Tensor
    descriptions: Tensor  # (rows, width)


class Contexts(NamedTuple):
    """Conversations as windows over shared turns."""

    roles: Tensor  # (turns,)
    vectors: Tensor  # (turns, any)
    windows: Tensor  # (contexts, longest), turn numbers, oldest first, then -1


def share_turns(windows: Sequence[Sequence[Turn]]) -> tuple[list[Turn], list[list[int]]]:
    """The distinct turns, and each window as numbers into them, filled up with -1."""
    numbers: dict[Turn, int] = {}
    longest = max(map(len, windows))
    rows = [[numbers.setdefault(turn, len(numbers)) for turn in w] + [-1] * (longest - len(w)) for w in windows]
    return list(numbers), rows


class Network(Checkpoint):
    """Represent, prepare, match, accumulate. A text's encoding never depends on another text."""

    main_input_name = "codes"
    accepts_loss_kwargs = False
    keeps_matches = True  # False where a pair's matching vector is too large to hold many

    def describe(self, descriptions: Packed) -> Tensor:
        """(descriptions, width): what `represent` is given at each keyword."""
        raise NotImplementedError

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        """Encodes texts, be they turns or replies."""
        raise NotImplementedError

    def frozen_represent(self) -> Callable[[Packed, Knowledge | None], Packed]:
        """`represent` for the weights as they are now, with whatever can be computed ahead."""
        return self.represent

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return turns

    def prepare_replies(self, replies: Packed) -> Packed:
        return replies

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        """(turns, replies, width): the matching vector of every pair."""
        raise NotImplementedError

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        """(contexts, replies): the logits from the matching vectors of each window's turns."""
        raise NotImplementedError

    def queries(self, contexts: Contexts) -> Tensor | None:
        """(contexts, width), whose dot product with `keys` is added to the logit; None if the model has none."""
        return None

    def keys(self, reply_vectors: Tensor) -> Tensor:
        """(replies, width): the vectors that a bank stores."""
        return reply_vectors[:, :0]

    def logits(self, matches: Tensor, windows: Tensor, queries: Tensor | None, reply_vectors: Tensor) -> Tensor:
        logits = self.accumulate(matches, windows)
        return logits if queries is None else logits + queries @ self.keys(reply_vectors).t()

    def matching_matrix(self, turn: Packed, roles: Tensor, reply: Packed) -> Tensor:
        """(turn tokens, reply tokens) for one prepared pair."""
        raise ValueError(f"{self.config.model_type} has no matching matrix to show")

    def forward(
        self,
        codes: Tensor,
        lengths: Tensor,
        roles: Tensor,
        windows: Tensor,
        mentions: Tensor | None = None,
        description_codes: Tensor | None = None,
        description_lengths: Tensor | None = None,
        labels: Tensor | None = None,
        logit_offsets: Tensor | None = None,
    ) -> RankingOutput:
        """Scores every context against every reply. `RankerModel.inputs` builds the arguments.

        Args:
            codes: (tokens,) The turns, then the replies, end to end.
            lengths: (turns + replies,)
            roles: (turns,) 0 for the user, 1 for the assistant.
            windows: (contexts, longest) Each context's turn numbers, oldest first, then -1.
            mentions: (2, keyword tokens) Positions in `codes`, and the description of each.
            description_codes: (description tokens,)
            description_lengths: (descriptions,)
            labels: (contexts,) The right reply's number, or (contexts, replies) probabilities.
            logit_offsets: (contexts, replies) Added to the logits in the loss: sampling corrections and masks.
        """
        knowledge = None
        if mentions is not None and description_codes is not None and description_lengths is not None:
            described = self.describe(Packed.of(description_codes, description_lengths))
            knowledge = Knowledge(mentions[0], described.index_select(0, mentions[1]))
        turns, replies = self.represent(Packed.of(codes, lengths), knowledge).split(
            [len(roles), len(lengths) - len(roles)]
        )
        turns, replies = self.prepare_turns(turns, roles), self.prepare_replies(replies)
        matches = self.match(turns, roles, replies)
        with full_precision(codes):  # bfloat16 logits would tie
            queries = self.queries(Contexts(roles, turns.vectors, windows))
            logits = self.logits(matches.float(), windows, queries, replies.vectors)
            shortlist_logits = None if queries is None else queries @ self.keys(replies.vectors).T
        loss = None
        if labels is not None:
            loss = nn.functional.cross_entropy(logits if logit_offsets is None else logits + logit_offsets, labels)
        return RankingOutput(loss=loss, logits=logits, shortlist_logits=shortlist_logits)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """Layers keep the start that their constructors gave them. Loading refuses a checkpoint that lacks a weight."""
