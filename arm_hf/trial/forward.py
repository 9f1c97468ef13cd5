"""The logits of `ArmPaperModel` and `SmnModel` for a batch of groups: their own weights, in a few large operations."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from arm_hf.baselines.modeling_smn import SmnModel
from arm_hf.model.layers import MatrixCNN
from arm_hf.model.modeling_arm_paper import ArmPaperModel
from arm_hf.model.network import Knowledge
from arm_hf.trial.layout import STRIDE, Batch

Model = ArmPaperModel | SmnModel
_PATCH = STRIDE + 2  # the tokens that a cell's filters read


def logits_of(model: Model, batch: Batch) -> Tensor:
    """(contexts, the replies of each one's group)"""
    if isinstance(model, SmnModel):
        matches = _read(model.cnn, _smn_images(model, batch), batch)
    else:
        matches = _read(model.matcher.cnn, _arm_images(model, batch), batch)
    return model.logits(matches, batch.windows, None, matches[0, :, :0])


def _take(values: Tensor, rows: Tensor) -> Tensor:
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _encoded(gru: nn.GRU, words: Tensor) -> Tensor:
    """(side, texts, width) -> (texts * side, width). Padding comes last, and so changes no real token's state."""
    return gru(words)[0].transpose(0, 1).flatten(0, 1)


def _smn_images(model: SmnModel, batch: Batch) -> Tensor:
    """(2, groups, height, width)"""
    side, words = len(batch.ids), model.table(batch.ids)
    states = torch.stack([words.transpose(0, 1).flatten(0, 1), _encoded(model.encoder, words)], 1)
    tokens = batch.replies.gather(1, batch.columns[0] // side) * side + batch.columns[0] % side
    turn_words, segments = (_take(states, batch.rows[0]) * batch.rows[1, ..., None, None]).unbind(2)
    replies = _take(states, tokens) * batch.columns[1, ..., None, None]
    return torch.stack([turn_words, model.bilinear(segments)]) @ replies.permute(2, 0, 3, 1)


def _arm_images(model: ArmPaperModel, batch: Batch) -> Tensor:
    """(1, groups, height, width)"""
    matcher, side, (tokens, real, roles) = model.matcher, len(batch.ids), batch.rows
    states = _encoded(model.encoder.gru, model.encoder.table(batch.ids))
    if model.knowledge is not None:
        positions, texts = batch.mentions
        states = model.knowledge(states, Knowledge(positions, _take(states, texts * side + batch.lengths[texts] - 1)))

    def by_head(values: Tensor) -> Tensor:
        """(groups, tokens, encoders * heads * m) -> (groups, heads, tokens, encoders * m)"""
        return values.unflatten(2, (matcher.encoders, matcher.heads, -1)).permute(0, 3, 1, 2, 4).flatten(3)

    # A turn's token is zero in the other role's encoder, so one product serves both.
    own = (roles[..., None] % matcher.encoders == torch.arange(matcher.encoders, device=roles.device)).to(states.dtype)
    queries = matcher.turn_transfer(_take(states, tokens)).unflatten(2, (matcher.encoders, -1))
    queries = (queries * (own[..., None] / math.sqrt(matcher.head_size))).flatten(2)
    keys = matcher.reply_transfer(_take(states.unflatten(0, (-1, side)), batch.replies).flatten(1, 2))
    padding = torch.arange(side, device=roles.device) >= batch.lengths[batch.replies][..., None]
    products = by_head(queries) @ by_head(keys).mT + (padding.flatten(1) * -1e9)[:, None, None]
    shares = products.unflatten(3, (-1, side)).softmax(4).flatten(3)  # (groups, heads, height, replies * side)
    mixed = (shares * ((own * real[..., None]) @ matcher.head_mix).mT[..., None]).sum(1)
    return mixed.gather(2, batch.columns[0, :, None].expand(-1, mixed.shape[1], -1))[None]


def _read(cnn: MatrixCNN, images: Tensor, batch: Batch) -> Tensor:
    """(turns, replies, width): `cnn` on every tile. The cells that lie beyond a tile all hold the filters' biases."""
    filters, bias = cnn.convolution.weight, cnn.convolution.bias
    assert bias is not None
    # Each filter at each of a cell's nine places, as one product with the cell's patch.
    places = [functional.pad(filters, (x, 2 - x, y, 2 - y)) for y in range(STRIDE) for x in range(STRIDE)]
    patches = functional.unfold(images.flatten(1, 2), _PATCH, stride=STRIDE)
    responses = (torch.cat(places).flatten(1) @ patches).unflatten(0, (len(places), -1))
    pooled = (responses.max(0).values.T + bias).relu()  # (cells, filters)

    most, replies = (len(batch.ids) - 2) // STRIDE, batch.replies.shape[1]
    rows, columns = batch.row_cells[..., None], batch.column_cells[:, None]
    slots = (rows // most * replies * most + rows % most) * most + (
        columns // most % replies * most**2 + columns % most
    )
    # Spare cells go to one more pair, which is then dropped. The last row and column of cells have no patch.
    count = batch.turns * replies * most**2
    slots = torch.where((rows < 0) | (columns < 0), count, slots).flatten(0, 1)[:-1, :-1].flatten()
    cells = bias.relu().expand(count + most**2, -1).index_copy(0, slots, pooled)
    weight = cnn.linear.weight.unflatten(1, (len(bias), -1)).mT.flatten(1)
    vectors = functional.linear(cnn.dropout(cells.reshape(-1, weight.shape[1])), weight, cnn.linear.bias)
    return vectors[:-1].tanh().unflatten(0, (batch.turns, replies))
