"""ARM's equations for one conversation and one reply, token by token: slow, and independent of the packed code."""

import math

import torch
from torch.nn import functional

from arm_runtime.text.conversation import to_turns
from arm_runtime.text.tokens import ID_MASK, SHAPE_SHIFT, WORD_SHIFT, WORD_START


def codes_of(model, text):
    return torch.from_numpy(model.tokenize([text]).codes)


def encode(model, text):
    codes, encoder, config = codes_of(model, text), model.encoder, model.config
    ids = codes & ID_MASK
    if config.model_type == "arm-paper":
        return encoder.gru(encoder.table(ids))[0]
    if config.encoder == "backbone":
        framed = torch.tensor([config.prefix_ids + ids.tolist() + config.suffix_ids])
        x = encoder.backbone.norm(encoder.backbone.model(framed)[0][0, 1:-1])
    else:
        x = encoder.table(ids)
    x = x + encoder.shapes((codes >> SHAPE_SHIFT) % 8)
    taps = encoder.taps(x).view(len(x), 3, -1)
    windows = [sum(taps[i + d, 1 + d] for d in (-1, 0, 1) if 0 <= i + d < len(x)) for i in range(len(x))]
    return x + encoder.output(torch.stack(windows).relu())


def token_weights(model, text, states):
    matcher = model.matcher
    logits = matcher.log_idf[codes_of(model, text) & ID_MASK, None] * matcher.idf_powers + matcher.salience(states) / 4
    ids = (codes_of(model, text) & ID_MASK).tolist()
    power = min(1, max(0, math.log2(len(ids) / 100)))
    dilution = [ids.count(token) * min(6, max(1, min(at, len(ids) - 1 - at) / 12)) for at, token in enumerate(ids)]
    logits = logits - power * torch.tensor(dilution).float().log()[:, None]
    return logits.softmax(0), logits.logsumexp(0)


def knowledge_embedding(model, description):
    states = encode(model, description)
    if model.config.model_type == "arm-paper":
        return states[-1]
    mean = token_weights(model, description, states)[0][:, -1] @ states
    return mean / mean.square().mean().sqrt()


def represent(model, text):
    """With the paper's gate, for keywords of one word."""
    entries = {int(codes_of(model, k)[0]) >> WORD_SHIFT: d for k, d in model.glossary.entries.items()}
    states = []
    for h, code in zip(encode(model, text), codes_of(model, text).tolist(), strict=True):
        if code >> WORD_SHIFT in entries:
            k = knowledge_embedding(model, entries[code >> WORD_SHIFT])
            stacked = torch.cat([h, k, h - k])
            b = model.knowledge.gate(stacked).sigmoid()
            h = b * h + (1 - b) * model.knowledge.fusion(stacked).tanh()
        states.append(h)
    assert codes_of(model, text)[0] & WORD_START
    return torch.stack(states)


def of_role(model, weight, role):
    return weight.chunk(2)[role] if model.config.separate_encoders else weight


def paper_match(model, role, turn, reply):
    matcher, config = model.matcher, model.config
    h_p, h_r = represent(model, turn), represent(model, reply)
    w_p, w_r = (of_role(model, layer.weight, role) for layer in (matcher.turn_transfer, matcher.reply_transfer))
    image = torch.zeros(config.max_tokens, config.max_tokens)
    for p, r, w_t in zip(
        w_p.chunk(config.num_heads), w_r.chunk(config.num_heads), of_role(model, matcher.head_mix, role)[0], strict=True
    ):
        image[: len(h_p), : len(h_r)] += w_t * ((h_p @ p.T) @ (h_r @ r.T).T / math.sqrt(config.head_size)).softmax(1)
    features = functional.max_pool2d(matcher.cnn.convolution(image[None]).relu(), 3)
    return matcher.cnn.linear(features.flatten()).tanh()


def with_scope(model, states):
    held, scoped = 0, []
    for state in states:
        gate, value = model.scope.read(state).chunk(2)
        held = gate.sigmoid() * held + (1 - gate.sigmoid()) * value.tanh()
        scoped.append(state + model.scope.write(held))
    return torch.stack(scoped)


def identity(model, text):
    return codes_of(model, text) >> WORD_SHIFT if model.config.match_words else codes_of(model, text) & ID_MASK


def summary(model, text, scoped=False):
    states = with_scope(model, represent(model, text)) if scoped else represent(model, text)
    weights, sizes = token_weights(model, text, states)
    mean = functional.normalize(weights[:, -1] @ states, dim=0)
    features = torch.cat([4 * mean, 0.3 * sizes - 1.5])
    return states, weights, features, functional.normalize(mean + model.matcher.summary(features) / 4, dim=0)


def pooled_match(model, role, turn, reply):
    matcher, config = model.matcher, model.config
    (h_p, a_p, f_p, v_p), (h_r, a_r, f_r, v_r) = summary(model, turn, config.scope_size), summary(model, reply)
    queries = (h_p @ of_role(model, matcher.turn_transfer.weight, role).T).split(config.head_size, 1)
    matrices = [
        functional.cosine_similarity(q[:, None], k, dim=2)
        for q, k in zip(queries, h_r.split(config.head_size, 1), strict=False)
    ]
    matrices.append((identity(model, turn)[:, None] == identity(model, reply)).float())
    v_p = of_role(model, matcher.vector_transfer.weight, role) @ v_p
    features = [
        *(m.amax(0) @ a_r[:, c] for c, m in enumerate(matrices)),
        *(m.amax(1) @ a_p[:, c] for c, m in enumerate(matrices)),
        *(p @ r * 8**0.5 for p, r in zip(v_p.chunk(8), v_r.chunk(8), strict=True)),
    ]
    bias = of_role(model, matcher.turn_bias(f_p) + matcher.reply_bias(f_r), role)
    return (3 * torch.stack(features) @ of_role(model, matcher.head_mix, role)[0] + bias).relu(), v_p, v_r


def logit(model, conversation, reply):
    turns = model.window(to_turns(conversation))
    if model.config.model_type == "arm-paper":
        matches, dot = [paper_match(model, role, text, reply) for role, text in turns], 0
    else:
        matches, vectors, (v_r, *_) = zip(
            *(pooled_match(model, role, text, reply) for role, text in turns), strict=True
        )
        context = model.context
        gated = [
            context.gates[2 * age + role] * v
            for age, ((role, _), v) in enumerate(zip(turns[::-1], vectors[::-1], strict=True))
        ]
        sums = functional.normalize(sum(gated))
        dot = (
            10 * context.scale * functional.normalize(sums[0] + context.perceptron(4 * sums.flatten()) / 4, dim=0) @ v_r
        )
    return 4 * model.classifier(model.accumulator(torch.stack(list(matches)))[0][-1])[0] + dot
