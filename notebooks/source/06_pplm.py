# %% [markdown]
r"""
# 06 · PPLM

**So far we have changed the model's output. What if we change what it remembers?**

After this lesson you can steer an LM by gradient descent on its cache, and say how the step size trades
control for fluency. You write the whole PPLM step. The core takes 50 minutes. It builds on the cache of lesson 01.
"""

# %% tags=["varies"]
import matplotlib.pyplot as plt
import torch

import ctgen
from ctgen import course
from ctgen.evaluation.oracles import surprise
from ctgen.methods import pplm
from ctgen.methods.draws import draw, keys_for
from ctgen.methods.sample import keep_top_k

course.start()
lm, topics = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("topic-words")

# %% [markdown]
r"""
## The cache is an input

The next-token distribution is a function of two things: the last token, and the keys and values $H$ of all
the earlier ones. $H$ is a tensor of real numbers, and the function is differentiable.

So we can ask in which direction $H$ should move to make the output more to our liking, and move it a little.
The **plug and play language model**, PPLM, does that before every token. No weight changes. We write $p$ for
the LM's own next-token distribution, and $q$ for the one that comes from the moved cache $H + \Delta$.
"""

# %%
course.diagram("pplm")

# %% [markdown]
r"""
## A loss from a bag of words

The **attribute loss** says how far $q$ is from what we want. The simplest attribute is a topic. We give it as a
list of words, which is called a *bag of words*.
"""

# %%
words = topics.bags[topics.label_index("food")]
bag = torch.zeros(lm.vocab_size, dtype=torch.bool, device=lm.device)
spellings = [lm.encode(f" {word}") for word in words]  # in mid-sentence, a word's token starts with a space
bag[[spelling[0] for spelling in spellings if len(spelling) == 1]] = True
print(*words[:12], "...")

# %% [markdown]
r"""
We want the next token to be *any* of them, so the loss is the negative log-probability of the whole bag:

$$\mathcal{L}_\text{bag} = -\log \sum_{v \in \text{bag}} q(v)$$

If the bag holds 0.1% of the probability, the loss is 6.9. At 10% it is 2.3.

### Exercise: the bag-of-words loss (core, 4 min)

<details><summary>Hint</summary>

`log_q[:, bag]` picks the columns, and `logsumexp` adds probabilities that are given as logs.

</details>
"""


# %%
def bag_loss(log_q, bag):
    """log q [B, V] and [V] booleans -> the loss of each of the B texts, [B]."""
    # BEGIN SOLUTION
    return -log_q[:, bag].logsumexp(1)
    # END SOLUTION


bag_loss = course.check("bag_loss", bag_loss)

# %% [markdown]
r"""
With this loss alone, gradient descent would give the bag all the probability, and ruin the grammar. A second term holds $q$ near
$p$. It is the Kullback-Leibler (KL) divergence, which is 0 when they are equal:

$$\mathcal{L} = \mathcal{L}_\text{bag} + 0.01 \sum_v q(v) \log \frac{q(v)}{p(v)}$$

## The step

The gradient $g$ varies hugely in size from layer to layer and from token to token, so no one learning rate
would suit. PPLM divides by its norm, separately for each layer:

$$\Delta \leftarrow \Delta - \eta \, \frac{g}{\lVert g \rVert^{\gamma}}$$

With $\gamma = 1$ every step has length $\eta$, the *step size*. With $\gamma = 1.5$, as for bags of words, a
weak gradient makes a longer step than a strong one.

In a batch, each text needs its own norm. With one norm for all, a text would depend on its neighbours.
You may assume that no gradient is zero. The library adds a tiny number to the norm for that case.

### Exercise: the normalised step (core, 7 min)

<details><summary>Hint</summary>

`gradient.flatten(1).norm(dim=1)` is [B]. To divide by it, flatten, divide by a column, and `view_as` the
gradient.

</details>
"""


# %%
def normalised_step(gradient, step_size, gamma):
    """One layer's gradient [B, ...] -> what to add to its cache, in the same shape."""
    # BEGIN SOLUTION
    flat = gradient.flatten(1)
    norms = flat.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return (-step_size * flat / norms**gamma).view_as(gradient)
    # END SOLUTION


normalised_step = course.check("normalised_step", normalised_step)

# %% [markdown]
r"""
## Fusion

One more safeguard. PPLM samples from a geometric mean of the moved distribution and the original:

$$q(v)^{\beta}\; p(v)^{1 - \beta}, \text{ renormalised}$$

A geometric mean is small if either side is small. With $\beta = 0.9$, a token with $q = 0.5$ and $p = 10^{-10}$ gets
0.05 before renormalising, where an ordinary mean would leave it 0.45.

### Exercise: fusion (core, 4 min)

<details><summary>Hint</summary>

It has the form of the α score in lesson 03. `log_softmax` renormalises logs.

</details>
"""


# %%
def fuse(log_q, log_p, fusion):
    """Log-probabilities [B, V] twice, and β -> log-probabilities [B, V]."""
    # BEGIN SOLUTION
    return (fusion * log_q + (1 - fusion) * log_p).log_softmax(1)
    # END SOLUTION


fuse = course.check("fuse", fuse)

# %% [markdown]
r"""
## The whole step

The cache is a list `past` with one tensor for each layer, of shape [B, 2, heads, positions, width]. The 2 is for
keys and values. `run(past)` runs the LM on the last token with that cache. It returns $\log q$, [B, V], and the
cache with one more position.

To choose one token, PPLM does this:

1. Repeat three times:
   - Run the LM, and compute each text's loss: the bag's loss + 0.01 · KL. Ignore the longer cache in these runs.
   - Take the gradient of the *sum* of the losses with respect to each layer of the cache.
   - Set the gradient to 0 at all but the last five positions. That keeps the older context as it was.
   - Add your normalised step, with $\gamma = 1.5$, to each layer.
2. Run the LM once more, on the moved cache.
3. Fuse that $\log q$ with $\log p$, with $\beta = 0.85$. Return the result, and the longer cache of that last run.

### Exercise: one token of PPLM (core, 18 min)

<details><summary>Hint</summary>

Begin each round with `past = [layer.detach().requires_grad_() for layer in past]`. Then
`torch.autograd.grad(loss.sum(), past)` gives a gradient for each layer. Positions are the second axis from the end.
Detach the layers again before you add the step.

</details>
"""


# %%
def pplm_step(run, past, log_p, bag, step_size):
    """-> the fused log-probabilities [B, V], and the longer cache from the last run."""
    # BEGIN SOLUTION
    for _ in range(3):
        past = [layer.detach().requires_grad_() for layer in past]
        log_q, _ = run(past)
        kl = (log_q.exp() * (log_q - log_p)).sum(1)
        loss = bag_loss(log_q, bag) + 0.01 * kl
        moved = []
        for layer, gradient in zip(past, torch.autograd.grad(loss.sum(), past)):
            gradient = gradient.clone()
            gradient[..., :-5, :] = 0
            moved.append(layer.detach() + normalised_step(gradient, step_size, 1.5))
        past = moved
    log_q, past = run(past)
    return fuse(log_q, log_p, 0.85), past
    # END SOLUTION


pplm_step = course.check("pplm_step", pplm_step)

# %% [markdown]
r"""
The next cell connects your step to distilgpt2. `pplm.Step` runs the LM's layers on the last token of each text.

**Predict:** after "The best thing about it is the", how much of the probability is in the bag before your step,
and after it?
"""


# %%
def stacked(pairs):
    return [torch.stack(keys_and_values, 1) for keys_and_values in pairs]


def next_token(texts, past, log_p, step_size):
    def run(past):
        state, longer = pplm.Step(lm, texts, log_p).run([layer.unbind(1) for layer in past])
        return lm.project(state).log_softmax(1), stacked(longer)

    return pplm_step(run, past, log_p, bag, step_size)


text = lm.texts(["The best thing about it is the"])
past, log_p = stacked(pplm.past_of(lm, text)), lm.next_logits(text).log_softmax(1)
sizes = course.size([0, 0.03, 0.1, 0.3, 0.5, 1], quick=[0, 0.3])
moved = {size: next_token(text, past, log_p, size)[0][0].detach().exp() for size in sizes}


def show(size):
    p, q = moved[0], moved[size]
    shown = list(dict.fromkeys(p.topk(6).indices.tolist() + (q * bag).topk(6).indices.tolist()))
    title = f"The bag holds {p[bag].sum():.1%} before, and {q[bag].sum():.1%} after"
    series = {"the LM": p[shown], f"your PPLM, step size {size}": q[shown]}
    course.bars([course.token_label(lm, v) for v in shown], series, title=title, ylabel="probability")


course.claim(moved[0.3][bag].sum() > 2 * moved[0][bag].sum(), "steps of 0.3 more than double the bag's share")

# %% [markdown]
r"""
Move the step size, and watch what becomes of the LM's own favourites, on the left.
"""

# %% tags=["varies"]
course.explore(show, "step size", sizes, start=0.3)

# %% [markdown]
r"""
## The whole method

Take your step, draw one of the ten likeliest tokens, and *keep the moved cache*. The changes add up, so the text
stays on its topic. `draw` samples with noise that depends only on a seed and the text, so we can compare with
the library.
"""


# %%
def write(prompts, step_size, steps):
    texts = lm.texts(prompts, room=steps)
    unmoved, past = lm.open(texts.slots.numel()), stacked(pplm.past_of(lm, texts))
    for _ in range(steps):
        fused, past = next_token(texts, past, unmoved.next_logits(texts).log_softmax(1), step_size)
        texts = texts.append(draw(keep_top_k(fused, 10), keys_for(texts, torch.zeros_like(texts.lengths))))
    return [lm.decode(row[-steps:]) for row in texts.tolist()]


method = ctgen.PPLM(step_size=0.1, repetition_penalty=1)
[library] = ctgen.generate(lm, topics, "The best thing about it is the", "food", method, max_new_tokens=4)
course.claim(write([library.prompt], 0.1, 4) == [library.text], "your loop writes what ctgen.PPLM writes")

# %% [markdown]
r"""
Now vary the step size, on eight prompts. Control is the share of texts with a word from the bag. Fluency is
perplexity under the unmoved LM. Lesson 04 warned that repetition can fool perplexity, so we also count
repeated words.

**Predict:** sketch the three curves.
"""

# %%
prompts = course.neutral_prompts(validation=True)[: course.size(8, quick=2)]
sizes = course.size([0, 0.03, 0.15, 0.5], quick=[0, 0.5])
written = {size: write(prompts, size, course.size(12, quick=2)) for size in sizes}


def measure(texts):
    total, tokens = surprise(lm, prompts, texts)
    on_topic = [bag[lm.encode(text)].any().item() for text in texts]
    repeats = [1 - len(set(text.split())) / max(1, len(text.split())) for text in texts]
    return sum(on_topic) / len(texts), (total / tokens).nanmean().exp().item(), sum(repeats) / len(texts)


control, perplexity, repeats = zip(*map(measure, written.values()))
curves = {"texts on topic": control, "perplexity": perplexity, "repeated words": repeats}
for ax, (name, values) in zip(plt.subplots(1, 3, figsize=(9, 2.8))[1], curves.items()):
    ax.plot([str(size) for size in sizes], values, "o-", color=course.COLOURS["blue"])
    ax.set(xlabel="step size", title=name, yscale="log" if name == "perplexity" else "linear")
plt.show()
course.claim(control[-1] > control[0], "the largest step puts more texts on topic than no step does")
course.claim(perplexity[-1] > perplexity[0], "and its texts are less fluent")

# %% tags=["varies"]
course.table(["step size", "text"], [(str(size), prompts[0] + texts[0]) for size, texts in written.items()])

# %% [markdown]
r"""
With eight texts for each step size, the curves are rough. But their shape is the usual one: too small a step does
little, and too large a step breaks the text.

## A classifier as the loss

For sentiment, a list of words is too crude. PPLM trains a linear *head* on the mean of the LM's last-layer
states, and uses $-\log p_D(c \mid x)$ as the loss.

The head should judge the text *with* its next token, and a sampled token has no gradient. So PPLM feeds the
LM the expected embedding under $q$, a blend of all tokens, as one more input. That is why the guide must sit
on the LM itself. A classifier with its own tokenizer reads strings, and no gradient passes through a string.
"""

# %% tags=["varies"]
head, tokens = ctgen.load_guide("sentiment-head"), course.size(12, quick=1)
method = ctgen.PPLM(step_size=0.2, fusion=0.9, top_k=3, repetition_penalty=1.2)
targets = ["negative", "positive"] * 2
prompts = ["I thought the movie was"] * 2 + ["The coffee here is"] * 2
results = ctgen.generate(lm, head, prompts, targets, method, max_new_tokens=tokens, min_new_tokens=tokens)
results

# %%
course.claim(sum(result.score for result in results) / 4 > 0.65, "on average, the head is well on target")

# %% [markdown]
r"""
## What you learned

- The cache is a differentiable input, so any differentiable loss can steer the model.
- A normalised step, a KL term and fusion keep the text readable, within a narrow range of step sizes.

**Where it fails.** Every token costs several passes forwards and backwards, and needs access to the model's layers.
The step size has to be tuned again for each model and loss. And descent may fool the head with a state that
no real text would produce.

**Source.** Dathathri et al. (2020), *Plug and Play Language Models: A Simple Approach to Controlled Text
Generation*, ICLR. The three steps, the five positions and $\gamma = 1.5$ are from the README of the authors'
code. We chose the step sizes and $\beta$ for distilgpt2, on validation prompts.
"""
