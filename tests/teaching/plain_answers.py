"""Right answers to the assignments, as a student might write them: in loops, and not our way."""

import torch
import torch.nn.functional as F


def vertical_loss(head, true, fake, batch=None):
    rows = [i for i in range(len(true)) if batch is None or batch.has_fake[i]]
    terms = (-F.logsigmoid(head(true[i])) - F.logsigmoid(-head(fake[i])) for i in rows)
    return sum(terms, torch.zeros(())) / max(1, len(rows))


def positive_mask(window):
    rows = range(len(window))
    return torch.tensor([[i != j and bool(window[i] == window[j]) for j in rows] for i in rows])


def fake_mask(window, has_fake):
    mask = positive_mask(window)
    mask[:, ~has_fake] = False
    return mask


def stranger_mask(article):
    return torch.stack([article != each for each in article])


def labelled(logits, labels):
    if not logits:
        return torch.zeros(())
    return F.binary_cross_entropy_with_logits(torch.stack(logits), torch.tensor(labels).float())


def contrast(positive, negative, *masks):
    if masks:
        positive, negative = positive[masks[0]], negative[masks[1]]
    return labelled([*positive, *negative], [1] * len(positive) + [0] * len(negative))


def horicoh1_loss(head, true, fake, batch):
    pairs = fake_mask(batch.window, batch.has_fake).nonzero()
    logits = [head(true[i], second[j]) for i, j in pairs for second in (true, fake)]
    return labelled(logits, [1, 0] * len(pairs))


def horicoh2_loss(head, true, batch):
    near, far = positive_mask(batch.window).nonzero(), stranger_mask(batch.article).nonzero()
    logits = [head(true[i], true[j]) for i, j in [*near, *far]]
    return labelled(logits, [1] * len(near) + [0] * len(far))


def keep_best(words, totals, lengths, beams):
    order = (totals / lengths[:, :, None]).flatten(1).argsort(1)[:, -beams:]  # the best last
    image = torch.arange(len(words))[:, None].expand_as(order)
    beam, offer = torch.unravel_index(order, words.shape[1:])
    return (image, beam), words[image, beam, offer], totals[image, beam, offer]


def caption_level(single, pairs, beams, reach=0):
    def search(single, pairs):
        def score(path):
            places = [(i, j) for j in range(len(path)) for i in range(j)]
            near = [pairs[i][j][path[i]][path[j]] for i, j in places if not reach or j - i < reach]
            alone = sum(single[i][a] for i, a in enumerate(path))
            return alone / len(path) + sum(near) / max(1, len(near))

        paths = [[]]
        for offers in single:
            longer = [[*path, a] for path in paths for a in range(len(offers))]
            paths = sorted(longer, key=score, reverse=True)[:beams]
        return paths[0]

    return torch.tensor(list(map(search, single.tolist(), pairs.tolist())))


def banded(rows):
    length = rows.shape[-2]
    return torch.stack([F.pad(rows[..., t, :], (t, length - 1 - t)) for t in range(length)], -2)


def forward(self, x, past):
    a, b = self.input(x).chunk(2, -1)
    x, outputs = a * b.sigmoid(), []
    window = x.new_zeros(*x.shape[:2], self.taps - 1, x.shape[3]) if past is None else past
    for token in x.unbind(2):
        window = torch.cat([window, token[:, :, None]], 2)
        weights = self.kernel(token).view(*x.shape[:2], self.heads, self.taps).softmax(3)
        weights = self.dropout(weights).repeat_interleave(x.shape[3] // self.heads, 2)
        outputs.append(torch.einsum("bndk,bnkd->bnd", weights, window))
        window = window[:, :, 1:]
    return self.output(torch.stack(outputs, 2)), window


def similarity(words, regions):
    return torch.einsum("btm,bkm->btk", words.features, regions.features)


def gate(context, vectors, config):
    cosine = (context * vectors).sum(-1) / (context.norm(dim=-1) * vectors.norm(dim=-1) + 1e-8)
    return cosine.relu() if config.gate == "clamp" else 0.5 + 0.5 * cosine


def unpadded_images(words, regions):
    for e, real_e, u, real_u in zip(*words, *regions):
        yield e[real_e], u[real_u]


def select_words(words, regions, config):
    sums, gates = [], []
    for e, u in unpadded_images(words, regions):
        r = gate((config.gamma * (e @ u.T).softmax(0)).softmax(1) @ u, e, config)
        sums.append(r @ e)
        gates.append(F.pad(r, (0, words.mask.shape[1] - len(r))))
    return torch.stack(sums), torch.stack(gates)


def select_regions(words, regions, kept, config):
    sums, gates = [], []
    for (e, u), r in zip(unpadded_images(words, regions), kept):
        beta = (config.gamma * (e @ u.T).softmax(1)).softmax(0)
        missed = 1 - gate(beta.T * r[: len(e)] @ e, u, config)
        sums.append(missed @ u)
        gates.append(F.pad(missed, (0, regions.mask.shape[1] - len(u))))
    return torch.stack(sums), torch.stack(gates)


def policy_loss(logits, sample, advantage, tokens):
    log_p = logits.log_softmax(2)
    places = (sample != tokens.pad).nonzero()
    return -sum(advantage[b] * log_p[b, t, sample[b, t]] for b, t in places) / len(places)


def self_critical(self, regions, reference, reward, given=None):
    greedy, loss = self.write(regions, self.config.stages + 1, given), 0
    for stage in range(0 if given is None else 1, self.config.stages + 1):
        sample, logits = self.explore(regions, greedy[:stage])
        rows = zip(*map(self.unpadded, (sample, greedy[stage], reference)))
        mine, base = torch.tensor([[reward(s, r), reward(g, r)] for s, g, r in rows]).T
        loss = loss + policy_loss(logits, sample, mine - base, self.tokens)
    return {"loss": loss, "sample_reward": mine.mean(), "greedy_reward": base.mean()}
