# %% [markdown]
r"""
# 06b · Steering the hidden states

**An LM's hidden states know whether a text is a complaint. Can we use that to write one?**

This notebook goes on from lesson 06.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. A direction | Read the layers with hooks, and find the direction of a sentiment in them | 30 |
| 2. Activation steering | Steer by adding that direction, with no gradient | 15 |
| 3. PPLM with a classifier | Pass a gradient through a token that has not been chosen yet | 25 |
| 4. Which is better? | Weigh the two by control and fluency | 10 |
"""

# %% tags=["varies"]
import time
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
### Getting at the states

The transformers library can return the states, but we will also want to change them. PyTorch's tool for both is a **forward hook**, a function that it calls after a layer has run:

```python
handle = layer.register_forward_hook(lambda layer, inputs, output: 2 * output)
...  # the layer now gives twice its output, because what a hook returns replaces that output
handle.remove()
```

A hook stays until it is removed, and a forgotten one silently changes every later result. So write one function that adds hooks, runs the model, and removes them, even after an error. We will use it both to read and to steer. GPT-2 keeps its layers in the list `transformer.h`.

### Exercise: run with hooks (core, 10 min)

<details><summary>Hint</summary>

Keep the handles in a list, and remove them in a `finally` block. A lambda in a loop sees the *last* value of `i`, unless you give it a default argument `i=i`.

</details>
"""


# %%
def hooked(transformer, change, *inputs):
    """-> `transformer(*inputs)`, run with the output of each layer i replaced by `change(i, output)`."""
    # BEGIN SOLUTION
    handles = [
        layer.register_forward_hook(lambda layer, given, output, i=i: change(i, output))
        for i, layer in enumerate(transformer.h)
    ]
    try:
        return transformer(*inputs)
    finally:
        for handle in handles:
            handle.remove()
    # END SOLUTION


hooked = course.check("hooked", hooked)

# %% [markdown]
r"""
### Exercise: read the states (core, 5 min)

<details><summary>Hint</summary>

Give your `hooked` a `change` that appends the output to a list, and returns it as it is.

</details>
"""


# %%
def all_states(transformer, tokens):
    """Tokens [B, T] -> the outputs of all the layers, [layers, B, T, W]."""
    # BEGIN SOLUTION
    states = []

    def keep(i, output):
        states.append(output)
        return output

    hooked(transformer, keep, tokens)
    return torch.stack(states)
    # END SOLUTION


all_states = course.check("all_states", all_states)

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
    """[layers, tokens, W]. GPT-2 makes the first token's state huge, whatever the token, so we drop it."""
    return all_states(model.transformer, encode([text]))[:, 0, 1:]


known = {label: torch.cat([states_of(text) for text in texts], 1) for label, texts in examples.items()}
tests = [
    line.split(": ", 1)
    for run in course.stored("steering")
    if run["method"] == "gedi"
    for line in run["texts"]
]
means = torch.stack([states_of(text).mean(1) for _, text in tests], 1)  # [layers, texts, W]
is_positive = torch.tensor([target == "positive" for target, _ in tests])


def accuracy(along):
    """The share of the test texts that lie on their own side of the middle."""
    return ((along.cpu() > 0) == is_positive).float().mean().item()


_, ax = plt.subplots(figsize=(7.5, 3.6))
right = []
for layer in range(6):
    along = position(means[layer], known["positive"][layer], known["negative"][layer]).cpu()
    right.append(accuracy(along))
    scaled = along / along.std()  # the layers have very different scales
    for label, own, colour in (("positive", is_positive, "blue"), ("negative", ~is_positive, "red")):
        height = [layer + (0.1 if label == "positive" else -0.1)] * int(own.sum())
        ax.plot(scaled[own], height, "o", alpha=0.6, color=course.COLOURS[colour], label=label)
ax.axvline(0, color="black", linestyle=":")
ax.set_yticks(range(6), [f"layer {layer}: {share:.0%} right" for layer, share in enumerate(right)])
ax.set_xlabel("your position, in standard deviations")
ax.legend(handles=ax.lines[:2], loc="center left", bbox_to_anchor=(1, 0.5))
course.figure("In every layer, nearly all the texts lie on their own side of the middle.")

middle = (known["positive"][3].mean(0) + known["negative"][3].mean(0)) / 2
by_chance = torch.tensor([accuracy((means[3] - middle).cpu() @ torch.randn(768)) for _ in range(200)])
print(f"In layer 3, 95% of random directions get at most {by_chance.quantile(0.95):.0%} right.")

# %%
course.claim(
    right[3] > by_chance.quantile(0.95), "in layer 3, your direction classifies better than random ones"
)

# %% [markdown]
r"""
Eight sentences were enough, in every layer, and a random direction does far worse. But these are easy texts, because GeDi uses strong words. Even layer 0 gets them all, so the direction may only have found those words. The harder test is whether it can *cause* a sentiment.

## Part 2: activation steering

If reading along $d$ tells the sentiment, then *pushing* along $d$ may change it. The states are also called *activations*. **Activation steering** adds the direction to every state of one layer, while the LM writes:

$$h \leftarrow h + \eta\, \lVert h \rVert\, \frac{d}{\lVert d \rVert}$$

The strength $\eta$ is a share of the state's own length. With $\eta = 0.15$, a state of length 100 moves by 15. It needs no extra run of the model.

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
To write, we use your `write_loop`. The next cell has `forward` from lesson 06, now with your hooks. It chooses the likeliest token that the text does not have yet.
"""


# %%
def forward(tokens, past, change=lambda i, output: output):
    """Tokens [B, T], and the cache of all but the last of them. With an empty cache, it reads them all."""
    cache = transformers.DynamicCache()
    for i, layer in enumerate(past):
        cache.update(layer[:, 0], layer[:, 1], i)
    state = hooked(model.transformer, change, tokens[:, -1:] if past else tokens, cache).last_hidden_state[
        :, -1
    ]
    longer = [torch.stack([layer.keys, layer.values], 1) for layer in cache.layers]
    return SimpleNamespace(log_q=model.lm_head(state).log_softmax(1), state=state, past=longer)


def choose(log_probs, tokens):
    log_probs = log_probs.index_fill(1, lm.end_token_ids, -torch.inf)  # no text ends early
    return log_probs.scatter(1, tokens, -torch.inf).argmax(1, keepdim=True)


def write(prompts, steer=lambda tokens, past, log_p: (log_p, past), forward=forward):
    """With no `steer`, it writes from the LM's own distribution."""
    tokens = encode(prompts)
    written = lesson_06.write_loop(forward, tokens, forward(tokens[:, :-1], []).past, steer, choose, steps)
    return [lm.decode(new).rstrip("\ufffd") for new in written[:, -steps:].tolist()]


# %% [markdown]
r"""
Activation steering is now just a `change` that calls your `steer_states` in one layer. We take layer 3.
"""


# %% tags=["varies"]
def by_activation(prompts, target, strength, layer=3, states=known):
    other = "negative" if target == "positive" else "positive"

    def change(i, output):
        return steer_states(output, states[target][i], states[other][i], strength) if i == layer else output

    return write(prompts, forward=partial(forward, change=change))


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
One direction, from eight sentences, is enough to steer. But the push is the same at every token, whether or not an opinion fits there. And a strong one breaks the text. Move the slider, and find where that begins.
"""


# %% tags=["varies"]
def show(strength):
    both = [by_activation(["The soup was"], target, strength)[0] for target in examples]
    return course.table(["target", "The soup was ..."], zip(examples, both))


course.explore(show, "η", [0, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1], start=0.25)

# %% [markdown]
r"""
Does the layer matter? And would *any* push of that size do? We give both targets to fourteen prompts, and try one random direction for comparison.
"""


# %% tags=["varies"]
def measure(method):
    """`method(prompts, target)` gives texts -> the report of lesson 04, for both targets, and the time."""
    began = time.perf_counter()
    rows = [
        {"prompt": prompt, "target": target, "text": text}
        for target in ("negative", "positive")
        for prompt, text in zip(prompts, method(prompts, target))
    ]
    return {"seconds": time.perf_counter() - began, **ctgen.evaluate(rows, course.judge(), gpt2)}


gpt2 = ctgen.load_lm("openai-community/gpt2")
prompts = [prompt for prompt in course.neutral_prompts() if len(lm.encode(prompt)) == 5][
    : course.size(14, quick=1)
]
reports = {"unguided": measure(partial(by_activation, strength=0))}
noise = {label: torch.randn(6, 1, 768).to(lm.device) for label in known}
reports["layer 3, at random"] = measure(partial(by_activation, strength=0.15, states=noise))
reports |= {f"layer {i}": measure(partial(by_activation, strength=0.15, layer=i)) for i in tqdm((0, 2, 3, 4))}
measures = {
    "oracle_probability": "the judge's probability of the target",
    "perplexity": "perplexity, by GPT-2",
}
course.intervals(reports, measures)
course.figure(
    "A random direction does not steer. The sentiment's direction does, most clearly in layers 3 and 4."
)

# %%
course.claim(reports["layer 3"]["oracle_probability"] > 0.7, "activation steering holds up on more prompts")

# %% [markdown]
r"""
This random direction does not steer. Layers 3 and 4 clearly do. So does layer 0, whose states are still close to the words themselves: a direction of strong words may be all that it takes. Layer 2 classified almost perfectly, and here it seems to steer the least, so reading well may not be enough. Layer 4 even looks the more fluent, but the intervals are wide. We keep layer 3, which we chose on other prompts.

## Part 3: PPLM with a classifier

PPLM works out a new direction for every token. For that it needs a loss. It takes a small trained classifier, a *head*, which is one linear layer on the mean of the last layer's hidden states, trained on labelled reviews. (It has nothing to do with the heads of attention.) The loss is $-\log p_D(c \mid x)$.

The head should judge the text *with* its next token. But a sampled token has no gradient. So PPLM gives the LM a blend of all the tokens, weighted by $q$, as one more input. A token enters the LM as a vector $e_v$, its *embedding*,
and vectors can be blended. In the picture, the target is *negative*.
"""

# %%
course.diagram("blend")

# %% [markdown]
r"""
The gradient reaches $q$, and goes on from there into the cache, as in lesson 06. With $h_1, \dots, h_T$ for the states of the text, and $h(\bar e)$ for that of the blend:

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
Your `pplm_token` takes this loss as it took the bag's. The gradient now has two routes to the cache: through the blend, and through the last token's own state. With a classifier, the steps have a fixed length, and the window is the whole cache. First we look at one token.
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
Nobody listed those words: the gradient found them. The positive ones are plain praise. The negative ones are less obvious. The gradient follows *this head*, and not our own idea of the class. Now your loop writes whole texts, which takes about half a minute.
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

Either method can buy control with fluency, so we try two or three strengths of each, on the same fourteen prompts. A better method has a curve that lies higher and further to the left.

**Predict:** do PPLM's backward passes buy better texts than the fixed direction? The cell takes one or two minutes.
"""

# %% tags=["varies"]
sweeps = {
    "activation steering": {eta: partial(by_activation, strength=eta) for eta in (0.08, 0.15, 0.25)},
    "PPLM": {eta: partial(by_pplm, step_size=eta) for eta in (0.06, 0.12)},
}
_, ax = plt.subplots(figsize=(7, 3.8))
for (name, methods), colour, shift in zip(sweeps.items(), ("blue", "orange"), ((5, -12), (-26, 6))):
    curve = [reports["unguided"], *map(measure, tqdm(methods.values()))]
    x, y = ([report[key] for report in curve] for key in ("perplexity", "oracle_probability"))
    ax.plot(x, y, "o-", color=course.COLOURS[colour], label=name)
    for eta, report, point in zip(methods, curve[1:], zip(x[1:], y[1:])):
        ax.vlines(point[0], *report["intervals"]["oracle_probability"], course.COLOURS[colour], alpha=0.4)
        ax.annotate(eta, point, shift, textcoords="offset points", color=course.COLOURS[colour])
    slowdown = curve[-1]["seconds"] / reports["unguided"]["seconds"]
    print(f"Here {name} takes {slowdown:.1f} times as long as writing with no guide.")
ax.set(xlabel=measures["perplexity"], ylabel=measures["oracle_probability"])
ax.set_title("Each point has its strength, and a 95% interval")
ax.legend(loc="lower right")
course.figure(
    "The curves of activation steering and PPLM lie on top of each other. A strength of 0.25 only raises the perplexity."
)

# %% [markdown]
r"""
As far as 28 texts can tell, they do not. The two curves lie on top of each other, and PPLM takes dozens of times as long. The fixed direction's extra time is too small to measure here. For a sentiment, start with the fixed direction, and keep it gentle: beyond 0.15, it only costs fluency. PPLM's advantage is that it takes *any* differentiable loss.

Lesson 06 found that a strong KL term protects the text. Does that carry over to this loss? Measure `partial(by_pplm, step_size=0.3, kl_weight=1)`, and see.

<details><summary>Answer</summary>

It does not. With that weight PPLM hardly steers the sentiment, so the weight must be tuned again for each loss.

</details>

## What you learned

- Hooks let you read and change any layer.
- The difference of two means gives a direction that can classify a sentiment. Adding it steers, at almost no cost in time.
- A blend of embeddings stands in for the next token, so that a classifier's gradient can reach the cache.

**Where it fails.** Both methods need access to the model's layers, and a strength that is tuned for each model. Too strong a push makes states that no real text would produce. A property such as "is true" or "rhymes" need not be one direction.

**Sources.** Turner et al. (2023), *Activation Addition: Steering Language Models Without Optimization*. Dathathri et al. (2020), *Plug and Play Language Models*, ICLR. We chose the layer and the strengths for distilgpt2, on other prompts than these.
"""
