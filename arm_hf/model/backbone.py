"""A Hugging Face encoder in the place of ARM's table."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.packed import Packed

_BACKBONE_TOKENS = 2048  # in one call of the backbone
_GROUP_LENGTHS = np.array([10, 16, 24, 34, 48, 72, 136, 200, 300])  # texts between two of these share a call


class Backbone(nn.Module):
    """A Hugging Face encoder that reads each text alone, in batches of like length."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        # Plain attention trains several times faster on a CPU than the fused kernel, on texts this short.
        self.model = AutoModel.from_config(config.backbone_config, attn_implementation="eager", dtype=torch.float32)
        self.norm = nn.LayerNorm(config.hidden_size)
        self.prefix, self.suffix = config.prefix_ids or [], config.suffix_ids or []

    def forward(self, ids: Tensor, texts: Packed) -> Tensor:
        device, before = ids.device, len(self.prefix)
        lengths = texts.lengths.cpu().numpy() + before + len(self.suffix)
        groups, longest = _GROUP_LENGTHS.searchsorted(lengths), np.zeros(len(_GROUP_LENGTHS) + 1, np.int64)
        np.maximum.at(longest, groups, lengths)
        widths = longest[groups]
        order = widths.argsort(kind="stable")
        starts = np.empty_like(widths)
        starts[order] = widths[order].cumsum() - widths[order]
        real = torch.as_tensor(starts + before, device=device)[texts.owner] + texts.places()
        flat, mask = ids.new_zeros(widths.sum()), ids.new_zeros(widths.sum())
        flat[real], mask[real] = ids, 1
        for first, special in ((starts, self.prefix), (starts + lengths - len(self.suffix), self.suffix)):
            for offset, token in enumerate(special):
                flat[first + offset], mask[first + offset] = token, 1
        shapes = [
            (min(step, count - done), width)
            for width, count in zip(*map(np.ndarray.tolist, np.unique(widths, return_counts=True)), strict=True)
            for step in [max(1, _BACKBONE_TOKENS // width)]
            for done in range(0, count, step)
        ]
        sizes = [rows * width for rows, width in shapes]
        embedded = self.model.get_input_embeddings()(flat)  # one look-up, so one gradient the size of the table
        states = [
            self.model(inputs_embeds=part.unflatten(0, shape), attention_mask=seen.view(shape))[0].flatten(0, 1)
            for part, seen, shape in zip(embedded.split(sizes), mask.split(sizes), shapes, strict=True)
        ]
        return self.norm(torch.cat(states).index_select(0, real).float())
