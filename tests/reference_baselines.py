"""SMN, DMN, MRFN and the dual encoder for one conversation and one reply, step by step.

They read a model's weights and its tokenizer, and run none of its layers. Each gives the log-odds of "right".
"""

import math

import torch
from reference import codes_of
from torch.nn import functional

from arm_runtime.text.tokens import ID_MASK, WORD_SHIFT


def embed(model, text):
    return model.table.weight[codes_of(model, text) & ID_MASK]


def linear(layer, x):
    return x @ layer.weight.T + layer.bias


def layer_norm(layer, x):
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() * layer.weight + layer.bias


def cell_weights(layer, direction=""):
    return [getattr(layer, f"{name}_l0{direction}") for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")]


def gru(layer, inputs, direction=""):
    w, b, u, c = cell_weights(layer, direction)
    states = [torch.zeros(layer.hidden_size)]
    for x in inputs:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = (w @ x + b).chunk(3), (u @ states[-1] + c).chunk(3)
        reset, update = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
        states.append(update * states[-1] + (1 - update) * (x_n + reset * h_n).tanh())
    return torch.stack(states[1:])


def bigru(layer, inputs):
    return torch.cat([gru(layer, inputs), gru(layer, inputs.flip(0), "_reverse").flip(0)], 1)


def last_lstm_state(layer, inputs):
    w, b, u, c = cell_weights(layer)
    state = cell = torch.zeros(layer.hidden_size)
    for x in inputs:
        enter, forget, new, leave = (w @ x + b + u @ state + c).chunk(4)
        cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
        state = leave.sigmoid() * cell.tanh()
    return state


def log_odds(classes):
    wrong, right = classes.log_softmax(0)
    return right - wrong


def dual_encoder(model, turns, reply):
    context = torch.cat([embed(model, word) for turn in turns for word in turn.split()])[-model.config.max_tokens :]
    return last_lstm_state(model.lstm, context) @ model.bilinear @ last_lstm_state(model.lstm, embed(model, reply))


def matching_vector(model, *channels):
    side, cnn = model.config.max_tokens, model.cnn
    image = torch.stack([functional.pad(m, (0, side - m.shape[1], 0, side - m.shape[0])) for m in channels])
    features = functional.conv2d(image, cnn.convolution.weight, cnn.convolution.bias).relu()
    return linear(cnn.linear, functional.max_pool2d(features, 3).flatten()).tanh()


def smn(model, turns, reply):
    e_r, a, vectors = embed(model, reply), model.bilinear.weight.T, []
    for e_u in (embed(model, turn) for turn in turns):
        h_u, h_r = gru(model.encoder, e_u), gru(model.encoder, e_r)
        vectors.append(matching_vector(model, e_u @ e_r.T, h_u @ a @ h_r.T))
    return log_odds(linear(model.classifier, gru(model.accumulator, vectors)[-1]))


def dmn(model, turns, reply):
    e_r, vectors = embed(model, reply), []
    for e_u in (embed(model, turn) for turn in turns):
        h_u, h_r = bigru(model.encoder, e_u), bigru(model.encoder, e_r)
        vectors.append(matching_vector(model, e_u @ e_r.T, h_u @ h_r.T))
    states = bigru(model.accumulator, torch.stack(vectors))
    return linear(model.classifier, functional.pad(states, (0, 0, 0, model.config.max_turns - len(turns))).flatten())[0]


def spelling(model, text):
    filters, rows = model.spelling.weight.unflatten(1, (64, 5)), []
    for code in codes_of(model, text).tolist():
        word = model.tokenizer.convert_ids_to_tokens(code & ID_MASK)
        letters = (code >> WORD_SHIFT).to_bytes(8, "little") if word == model.tokenizer.unk_token else word.encode()
        vectors = model.letters.weight[list(letters[:16].ljust(16, b"\0"))]
        rows.append(functional.conv1d(vectors.T, filters, model.spelling.bias).relu().amax(1))
    return torch.stack(rows)


def local(model, e):
    parts = []
    for width, layer in enumerate(model.local, 1):
        filters = layer.weight.unflatten(1, (width, -1)).transpose(1, 2)
        parts.append(functional.conv1d(functional.pad(e.T, ((width - 1) // 2, width // 2)), filters, layer.bias).T)
    return layer_norm(model.local_norm, torch.cat(parts, 1).relu())


def attention(model, layer, e, other):
    def heads(x, part):
        return linear(layer.projection, x).relu().chunk(3, 1)[part].chunk(model.config.num_heads, 1)

    attended = [
        (q @ k.T / math.sqrt(q.shape[1])).softmax(1) @ v
        for q, k, v in zip(heads(e, 0), heads(other, 1), heads(other, 2), strict=True)
    ]
    return layer_norm(layer.norm, e + torch.cat(attended, 1))


def representations(model, text, other):
    e = embed(model, text)
    return [
        e,
        gru(model.sequential, e),
        local(model, e),
        attention(model, model.self_attention, e, e),
        spelling(model, text),
        attention(model, model.cross_attention, e, embed(model, other)),
    ]


def mrfn(model, turns, reply):
    pairs = [(representations(model, turn, reply), representations(model, reply, turn)) for turn in turns]
    total = 0
    for number, branch in enumerate(model.branches):
        finals = []
        for u, r in ((us[number], rs[number]) for us, rs in pairs):
            c = (r @ (u @ branch.bilinear.weight).T).softmax(1) @ u
            finals.append(gru(branch.reader, linear(branch.fusion, torch.cat([c * r, c - r], 1)).relu())[-1])
        total += log_odds(linear(branch.classifier, gru(branch.accumulator, finals)[-1]))
    return total


EQUATIONS = {"dual-encoder": dual_encoder, "smn": smn, "dmn": dmn, "mrfn": mrfn}
