# %% [markdown]
r"""
# 06b · Steering the hidden states

**An LM's hidden states know whether a text is a complaint. Can we use that to write one?**

This notebook goes on from lesson 06.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. A direction | Find the direction of a sentiment in each layer, and test it | 15 |
| 2. Activation steering | Steer by adding that direction, with no gradient | 15 |
| 3. PPLM with a classifier | Pass a gradient through a token that has not been chosen yet | 25 |
| 4. Which is better? | Weigh the two by control and fluency | 10 |
"""

# %% tags=["varies"]
from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
import transformers
from tqdm.auto import tqdm

import ctgen
from ctgen import course

course.start()
lesson_06 = course.code_from("06_pplm")  # your own functions, from that notebook in this folder
lm = ctgen.load_lm("distilbert/distilgpt2")
model, steps = lm.model, course.size(12, quick=2)

# %% [markdown]
r"""
## Part 1: a direction

Each of distilgpt2's six layers gives every token a hidden state $h$, a vector of W = 768 numbers. Suppose that the states of praise lie a little to one side, and those of complaints to the other. Then the line between their two means is the **direction** of the sentiment:

$$d = \text{mean}(h_\text{wanted}) - \text{mean}(h_\text{unwanted})$$
"""

# %%
course.diagram("direction")

# %% [markdown]
r"""
If that is so, the direction can classify. Take a new state, subtract the middle between the two means, and measure how far it lies along $d$:

$$\text{position}(h) = (h - \text{middle}) \cdot \frac{d}{\lVert d \rVert}$$

With the means $(3, 1)$ and $(1, 1)$, the middle is $(2, 1)$ and $d = (2, 0)$. The state $(2.5, 7)$ has the position 0.5, so it is on the wanted side. Its 7 does not count.

### Exercise: the position (core, 6 min)

<details><summary>Hint</summary>

`mean(0)` gives each group's mean. A matrix times a vector, with `@`, gives all the dot products.

</details>
"""


# %%
def position(states, wanted, unwanted):
    """States [B, W], and examples of each class's states, [N, W] and [M, W] -> the positions [B]."""
    # BEGIN SOLUTION
    direction = wanted.mean(0) - unwanted.mean(0)
    middle = (wanted.mean(0) + unwanted.mean(0)) / 2
    return (states - middle) @ direction / direction.norm()
    # END SOLUTION


position = course.check("position", position)

# %% [markdown]
r"""
The eight sentences in the next cell, which a language model wrote, are all our training data. We test the direction on 40 other texts, which GeDi wrote for a known target. Each is read as the mean of its tokens' states.

**Predict:** will the direction separate the two classes in every layer?
"""

# %% tags=["varies"]
examples = {
    "positive": [
        "I loved it, it was wonderful",
        "What a great and lovely thing",
        "It is excellent, the best one",
        "I am so happy with it, perfect",
    ],
    "negative": [
        "I hated it, it was terrible",
        "What a bad and awful thing",
        "It is useless, the worst one",
        "I am so disappointed with it, horrible",
    ],
}


def encode(prompts):
    return torch.tensor([lm.encode(prompt) for prompt in prompts], device=lm.device)


def states_of(text):
    """[layers, tokens, W]. We leave out the first token, whose state is huge whatever it is."""
    output = model.transformer(encode([text]), output_hidden_states=True)
    return torch.cat(output.hidden_states[1:])[:, 1:]


known = {label: torch.cat([states_of(text) for text in texts], 1) for label, texts in examples.items()}
tests = [
    line.split(": ", 1)
    for run in course.stored("steering")
    if run["method"] == "gedi"
    for line in run["texts"]
]
means = torch.stack([states_of(text).mean(1) for _, text in tests], 1)  # [layers, texts, W]
is_positive = torch.tensor([target == "positive" for target, _ in tests])

_, ax = plt.subplots(figsize=(7.5, 3.6))
ordered = []  # for each layer, the share of pairs in which the positive text lies further along
for layer in range(6):
    along = position(means[layer], known["positive"][layer], known["negative"][layer]).cpu()
    ordered.append((along[is_positive][:, None] > along[~is_positive]).float().mean().item())
    along = (along - along.mean()) / along.std()  # the layers have very different scales
    for label, own, colour, shift in (
        ("positive", is_positive, "blue", 0.1),
        ("negative", ~is_positive, "red", -0.1),
    ):
        ax.plot(
            along[own],
            [layer + shift] * int(own.sum()),
            "o",
            alpha=0.6,
            color=course.COLOURS[colour],
            label=None if layer else label,
        )
ax.set_yticks(range(6), [f"layer {layer}: {share:.0%}" for layer, share in enumerate(ordered)])
ax.set(xlabel="position along the direction, in standard deviations", ylabel="pairs in the right order")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure("The direction separates positive from negative texts in layers 0 to 4, and not in the last.")

# %%
course.claim(ordered[3] > 0.9, "in layer 3, a direction from eight sentences separates other texts")

# %% [markdown]
r"""
Each label has the share of the pairs of a positive and a negative text in which the positive one lies further along. In five of the six layers, that is all or nearly all of them. These are easy texts, since GeDi uses strong words. But eight sentences were enough.

In the last layer the direction fails. (Its states are taken after the model's final normalisation, unlike the others.) That does not mean that the sentiment is gone. Part 3 reads it there, with a classifier that was *trained* on far more than eight sentences.

## Part 2: activation steering

If reading along $d$ tells the sentiment, then *pushing* along $d$ may change it. **Activation steering** adds the direction to every state of one layer, while the LM writes:

$$h \leftarrow h + \eta\, \lVert h \rVert\, \frac{d}{\lVert d \rVert}$$

The strength $\eta$ is a share of the state's own length. With $\eta = 0.15$, a state of length 100 moves by 15. This costs no more than writing with no guide.

### Exercise: steer the states (core, 6 min)

<details><summary>Hint</summary>

`states.norm(dim=-1, keepdim=True)` has a length for each state, and broadcasts over the direction.

</details>
"""


# %%
def steer_states(states, wanted, unwanted, strength):
    """States [B, T, W], and examples of each class's states, [N, W] and [M, W] -> moved states [B, T, W]."""
    # BEGIN SOLUTION
    direction = wanted.mean(0) - unwanted.mean(0)
    return states + strength * states.norm(dim=-1, keepdim=True) * direction / direction.norm()
    # END SOLUTION


steer_states = course.check("steer_states", steer_states)

# %% [markdown]
r"""
To write, we use your `write_loop`. The next cell repeats `forward` from lesson 06, and chooses the likeliest token that the text does not have yet.
"""


# %%
def forward(tokens, past):
    """Tokens [B, T], and the cache of all but the last of them. With an empty cache, it reads them all."""
    cache = transformers.DynamicCache()
    for i, layer in enumerate(past):
        cache.update(layer[:, 0], layer[:, 1], i)
    state = model.transformer(tokens[:, -1:] if past else tokens, cache).last_hidden_state[:, -1]
    longer = [torch.stack([layer.keys, layer.values], 1) for layer in cache.layers]
    return SimpleNamespace(log_q=model.lm_head(state).log_softmax(1), state=state, past=longer)


def choose(log_probs, tokens):
    log_probs = log_probs.index_fill(1, lm.end_token_ids, -torch.inf)  # no text ends early
    return log_probs.scatter(1, tokens, -torch.inf).argmax(1, keepdim=True)


def write(prompts, steer=lambda tokens, past, log_p: (log_p, past)):
    """With no `steer`, it writes from the LM's own distribution."""
    tokens = encode(prompts)
    written = lesson_06.write_loop(forward, tokens, forward(tokens[:, :-1], []).past, steer, choose, steps)
    return [lm.decode(new).rstrip("\ufffd") for new in written[:, -steps:].tolist()]


# %% [markdown]
r"""
A *forward hook* is a function that PyTorch calls on a layer's output, and what it returns replaces that output. We put yours on layer 3.
"""


# %% tags=["varies"]
def by_activation(prompts, target, strength, layer=3):
    other = "negative" if target == "positive" else "positive"

    def hook(module, inputs, output):
        return steer_states(output, known[target][layer], known[other][layer], strength)

    with model.transformer.h[layer].register_forward_hook(hook):  # `h` is GPT-2's list of layers
        return write(prompts)


starts, targets = course.demonstration()
columns = {
    name: [by_activation([start], target, strength)[0] for start, target in zip(starts, targets)]
    for name, strength in tqdm({"unguided": 0, "η = 0.15": 0.15, "η = 0.6": 0.6}.items())
}
judged = course.beside(starts, targets, columns).mean()

# %%
course.claim(judged["η = 0.15"] > judged["unguided"] + 0.25, "one fixed direction steers")

# %% [markdown]
r"""
One direction, from eight sentences, is enough to steer. But the push is the same at every token, whether or not an opinion fits there. So a strong one breaks the text. Move the slider, and find where that begins.
"""


# %% tags=["varies"]
def show(strength):
    both = [by_activation(["The soup was"], target, strength)[0] for target in examples]
    return course.table(["target", "The soup was ..."], zip(examples, both))


course.explore(show, "η", [0, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1], start=0.25)

# %% [markdown]
r"""
The direction could be *read* in five layers. Does it also *steer* in all five? We give both targets to fourteen prompts.
"""


# %% tags=["varies"]
def measure(method):
    """`method(prompts, target)` gives texts -> the report of lesson 04, for both targets."""
    rows = [
        {"prompt": prompt, "target": target, "text": text}
        for target in ("negative", "positive")
        for prompt, text in zip(prompts, method(prompts, target))
    ]
    return ctgen.evaluate(rows, course.judge(), gpt2)


gpt2 = ctgen.load_lm("openai-community/gpt2")
prompts = [prompt for prompt in course.neutral_prompts() if len(lm.encode(prompt)) == 5][
    : course.size(14, quick=1)
]
reports = {"unguided": measure(partial(by_activation, strength=0))}
reports |= {f"layer {i}": measure(partial(by_activation, strength=0.15, layer=i)) for i in tqdm(range(5))}
measures = {
    "oracle_probability": "the judge's probability of the target",
    "perplexity": "perplexity, by GPT-2",
}
course.intervals(reports, measures)
course.figure("The direction steers in every layer. Layers 3 and 4 are the most often on target.")

# %%
course.claim(reports["layer 3"]["oracle_probability"] > 0.7, "activation steering holds up on more prompts")

# %% [markdown]
r"""
Layers 3 and 4 clearly steer, and the earlier ones less surely. The intervals are wide, so we cannot rank them finely. We keep layer 3, which we chose on other prompts.

## Part 3: PPLM with a classifier

PPLM works out a new direction for every token. For that it needs a loss. It takes a small trained classifier, a *head*, which is one linear layer on the mean of the last layer's hidden states. (It has nothing to do with the heads of attention.) The loss is $-\log p_D(c \mid x)$.

The head should judge the text *with* its next token. But a sampled token has no gradient. So PPLM gives the LM a blend of all the tokens, weighted by $q$, as one more input. A token enters the LM as a vector $e_v$, its *embedding*,
and vectors can be blended. In the picture, the target is *negative*.
"""

# %%
course.diagram("blend")

# %% [markdown]
r"""
With $h_1, \dots, h_T$ for the states of the text, and $h(\bar e)$ for that of the blend:

$$\bar e = \sum_v q(v)\, e_v, \qquad \mathcal{L}_\text{head} = -\log p_D\Big(c \,\Big|\, \frac{h_1 + \dots + h_T + h(\bar e)}{T + 1}\Big)$$

That is why this guide must sit on the LM itself. A classifier with its own tokenizer reads strings, and no gradient passes through a string.

### Exercise: the head's loss (core, 7 min)

<details><summary>Hint</summary>

The blend is one matrix product, of the probabilities [B, V] and the embeddings [V, E], where E is an embedding's width. `gather` picks each row's target.

</details>
"""


# %%
def head_loss(log_q, embeddings, states, read, head, targets):
    """log q [B, V], embeddings [V, E], the text's states [B, T, W] and class numbers [B] -> losses [B].

    `read` turns one more input [B, E] into its state [B, W]. `head` turns a mean state [B, W] into
    log-probabilities [B, classes].
    """
    # BEGIN SOLUTION
    blend = log_q.exp() @ embeddings
    mean = (states.sum(1) + read(blend)) / (len(states[0]) + 1)
    return -head(mean).gather(1, targets[:, None])[:, 0]
    # END SOLUTION


head_loss = course.check("head_loss", head_loss)

# %% [markdown]
r"""
Your `pplm_token` takes this loss as it took the bag's. With a classifier, the steps have a fixed length, and the window is the whole cache. First we look at one token.
"""

# %% tags=["varies"]
head, embeddings = ctgen.load_guide("sentiment-head"), model.transformer.wte.weight


def steer_by_head(tokens, past, log_p, target, step_size=0.12, kl_weight=0.01):
    earlier = model.transformer(tokens[:, :-1]).last_hidden_state  # the states of all but the last token
    wanted = torch.full_like(tokens[:, 0], head.label_index(target))

    def read(blend):  # the state of the blend, as one more input after the text
        inputs = torch.cat([embeddings[tokens], blend[:, None]], 1)
        return model.transformer(inputs_embeds=inputs).last_hidden_state[:, -1]

    def attribute(output):  # both log q and the last state depend on the moved cache
        states = torch.cat([earlier, output.state[:, None]], 1)
        return head_loss(output.log_q, embeddings, states, read, head.classify, wanted)

    def step(gradient, i):
        return lesson_06.normalised_step(gradient, step_size, 1)

    settings = SimpleNamespace(rounds=4, window=1000, kl_weight=kl_weight, fusion=0.75)
    return lesson_06.pplm_token(partial(forward, tokens), past, log_p, attribute, step, settings)


opening = encode(["I thought the movie was"])
past, log_p = forward(opening[:, :-1], []).past, forward(opening, []).log_q
likely = log_p[0].topk(1000).indices
ratios = {
    f"steered to {target}": (steer_by_head(opening, past, log_p, target)[0] - log_p)[0, likely].exp()
    for target in ("negative", "positive")
}
ends = torch.cat([ratio.topk(5).indices for ratio in ratios.values()])
labels = [course.token_label(lm, v) for v in likely[ends].tolist()]
title = "Of the LM's 1,000 likeliest tokens, those that gain most"
course.bars(labels, {name: ratio[ends] for name, ratio in ratios.items()}, ylabel="q(v) / p(v)", title=title)
plt.axhline(1, color="black", linewidth=0.8)
course.figure(
    "The head's gradient raises words of praise for the target positive, and words such as parody for negative."
)

# %% [markdown]
r"""
Nobody listed those words: the gradient found them. The positive ones are plain praise. The negative ones are less obvious, because the gradient finds whatever *this head* links with the class. Now your loop writes whole texts, which takes about half a minute.
"""


# %% tags=["varies"]
def by_pplm(prompts, target, **settings):
    return write(prompts, partial(steer_by_head, target=target, **settings))


yours = [by_pplm([start], target)[0] for start, target in zip(tqdm(starts), targets)]
judged = course.beside(starts, targets, {"unguided": columns["unguided"], "your PPLM": yours}).mean()

# %%
library = ctgen.PPLM(top_k=1, repetition_penalty=1)
[result] = ctgen.generate(lm, head, starts[1], targets[1], library, max_new_tokens=2)
course.claim(yours[1].startswith(result.text), "ctgen.PPLM begins its text as you do")
course.claim(judged["your PPLM"] > judged["unguided"] + 0.25, "the judge finds your PPLM on target")

# %% [markdown]
r"""
## Part 4: which is better?

We give PPLM the same fourteen prompts as activation steering had.

**Predict:** do PPLM's backward passes buy better texts than the fixed direction? The cell takes about a minute.
"""

# %% tags=["varies"]
rivals = {
    "unguided": reports["unguided"],
    "activation steering": reports["layer 3"],
    "PPLM": measure(by_pplm),
}
course.intervals(rivals, measures)
course.figure("Activation steering and PPLM are level in control and in perplexity.")

# %% [markdown]
r"""
They do not. The two are level in control and in fluency, as far as 28 texts can tell, and PPLM runs the model about ten times for each token, with backward passes too. For a sentiment, start with the fixed direction. PPLM's advantage is that it takes *any* differentiable loss.

Lesson 06 found that a strong KL term protects the text. Does that carry over to this loss? Measure `partial(by_pplm, step_size=0.3, kl_weight=1)`, and see.

## What you learned

- A sentiment is, in good part, one direction in the hidden states. Two means are enough to find it.
- Adding that direction steers, at no cost in time.
- A blend of embeddings stands in for the next token, so that a classifier's gradient can reach the cache.

**Where it fails.** Both methods need access to the model's layers, and a strength that is tuned for each model. Both can make states that no real text would produce, and then the text breaks. A property such as "is true" or "rhymes" need not be one direction.

**Sources.** Turner et al. (2023), *Activation Addition: Steering Language Models Without Optimization*. Dathathri et al. (2020), *Plug and Play Language Models*, ICLR. We chose the layer and the strengths for distilgpt2, on other prompts than these.
"""
