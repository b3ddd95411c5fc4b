# %% [markdown]
r"""
# 06 · PPLM

**So far we have changed the model's output. What if we change what it remembers?**

In this lesson you steer an LM by gradient descent on its cache. You start with the plainest version, and watch it break the text. Then you write PPLM's safeguards, and measure which of them helps. It builds on the cache of lesson 01.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Moving the cache | Write a text about a topic, with a few gradient steps for each token | 45 |
| 2. Protecting the text | Write the whole of PPLM, and test its safeguards fairly | 35 |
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
lm, topics = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("topic-words")
model, steps = lm.model, course.size(12, quick=2)  # `model` is the plain transformers model, as in lesson 01

# %% [markdown]
r"""
## Part 1: moving the cache

### The cache is an input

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
In lesson 01 the cache was an object that the model changed in place. To take gradients, we want plain tensors that go in and come out. So we keep it as a list `past`, with one tensor for each layer. Its shape is
[B, 2, heads, positions, width], where B counts the texts and the 2 is for keys and values. The function `forward` runs the LM on such a list, and returns three things:

| Field | Shape | Meaning |
|---|---|---|
| `log_q` | [B, V] | The log-probabilities of the next token |
| `state` | [B, W] | The last layer's output for the last token, W numbers that are called its *hidden state* |
| `past` | as above | The cache with one more position |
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


def encode(prompts):
    """The prompts of one batch must have equally many tokens."""
    return torch.tensor([lm.encode(prompt) for prompt in prompts], device=lm.device)


opening = "On Monday I told my friends that the best thing about it is the"
past = forward(encode([opening])[:, :-1], []).past
run = partial(forward, encode([opening]))  # `run(past)` is the LM as a function of its cache alone
log_p = run(past).log_q
print(f"{len(past)} layers, each of shape {list(past[0].shape)}")

# %% [markdown]
r"""
### A loss from a bag of words

The **attribute loss** says how far $q$ is from what we want. The simplest attribute is a topic. We give it as a
list of words, which is called a *bag of words*.
"""


# %%
def bag_of(topic):
    """[V] booleans, true for the topic's words that are a single token."""
    spellings = [lm.encode(f" {word}") for word in topics.bags[topics.label_index(topic)]]  # with its space
    bag = torch.zeros(lm.vocab_size, dtype=torch.bool, device=lm.device)
    bag[[spelling[0] for spelling in spellings if len(spelling) == 1]] = True
    return bag


bag = bag_of("food")
print(*topics.bags[topics.label_index("food")][:12], "...")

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
### Where does the gradient point?

Autograd can take a gradient with respect to any tensor, and not only the weights. We mark each layer of the cache, run the LM, and ask. The picture shows the size of the gradient at each place in the cache.
"""

# %%
marked = [layer.detach().requires_grad_() for layer in past]
gradients = torch.autograd.grad(bag_loss(run(marked).log_q, bag).sum(), marked)

sizes = torch.stack([g[0].square().sum((0, 1, 3)).sqrt() for g in gradients]).cpu()
earlier = [course.token_label(lm, token) for token in lm.encode(opening)[:-1]]
_, ax = plt.subplots(figsize=(8, 3))
plt.colorbar(ax.imshow(sizes, cmap="Blues", aspect="auto", origin="lower"), label="norm of the gradient")
ax.axvline(len(earlier) - 5.5, color="black", linestyle="--")
ax.set(
    xticks=range(len(earlier)),
    xticklabels=earlier,
    ylabel="layer",
    title="Where the gradient goes",
)
course.figure("The gradient reaches every layer and position of the cache, and its size differs widely.")

# %% [markdown]
r"""
The gradient reaches the whole cache, and much of it goes to the first token. GPT-2 gives that token a large share of its attention, whatever the text says. For a bag of words, PPLM moves only a **window**, the last five positions, to the right of the dashed line. As the text grows, its older part then stays as it was.

### The step

The size of the gradient $g$ differs from layer to layer and from text to text. So PPLM does not use a learning rate. It divides by the gradient's norm, separately for each layer:

$$\Delta \leftarrow \Delta - \eta \, \frac{g}{\lVert g \rVert^{\gamma}}$$

In code we simply add each step to the cache. With $\gamma = 1$ every step has the length $\eta$, which is the *step size*. Part 2 uses another $\gamma$. If $g = (3, 4)$ and $\eta = 0.1$, the norm is 5 and the step is $(-0.06, -0.08)$.

In a batch, each text needs its own norm. With one norm for all, a text would depend on its neighbours. You may assume that no gradient is zero.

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
Here is one round of descent, with nothing hidden. We have the gradients from the picture above. We add your step to each layer, and run the LM again.
"""

# %% tags=["varies"]
moved = [
    layer + normalised_step(gradient, step_size=0.8, gamma=1) for layer, gradient in zip(past, gradients)
]
before, after = (run(each).log_q[0, bag].exp().sum() for each in (past, moved))
print(f"The bag holds {before:.1%} before the step, and {after:.1%} after it.")

# %% [markdown]
r"""
That is the whole idea. Now make a function of it, with the window. The loss and the step are its arguments, because part 2 changes both.

1. Run the LM on the cache, with `run`, and pass its output to `loss`. That gives one number for each text.
2. Take the gradient of their *sum* with respect to each layer of the cache.
3. In each layer, set the gradient to 0 at all but the last `window` positions.
4. Add `step(gradient, i)` to layer number `i`.

### Exercise: one round (core, 12 min)

<details><summary>Hint</summary>

Start as the cell with the picture does. Positions are the second axis from the end, so the older ones are `[..., :-window, :]`. Clone a gradient before you change it, and detach a layer before you add to it.

</details>
"""


# %%
def nudge(run, past, loss, step, window=5):
    """`loss(run(past))` is [B], and `step(gradient, i)` has a layer's shape -> the moved cache, a new list."""
    # BEGIN SOLUTION
    past = [layer.detach().requires_grad_() for layer in past]
    gradients = torch.autograd.grad(loss(run(past)).sum(), past)
    moved = []
    for i, gradient in enumerate(gradients):
        gradient = gradient.clone()
        gradient[..., :-window, :] = 0
        moved.append(past[i].detach() + step(gradient, i))
    return moved
    # END SOLUTION


nudge = course.check("nudge", nudge)

# %% [markdown]
r"""
That is enough to steer. We take three rounds, and look at the next token.

**Predict:** which food words will gain the most after this prompt, and which of the LM's favourites will lose?
"""


# %% tags=["varies"]
def about_food(output):
    return bag_loss(output.log_q, bag)


def fixed_steps(step_size):
    return lambda gradient, i: normalised_step(gradient, step_size, gamma=1)


def descend(run, past, step):
    """Three rounds, and then the LM's output from the moved cache."""
    for _ in range(3):
        past = nudge(run, past, about_food, step)
    return run(past)


def show(step_size):
    p, q = log_p[0].exp(), descend(run, past, fixed_steps(step_size)).log_q[0].exp()
    shown = list(dict.fromkeys(p.topk(6).indices.tolist() + (q * bag).topk(6).indices.tolist()))
    title = f"The bag holds {p[bag].sum():.1%} before, and {q[bag].sum():.1%} after"
    series = {"the LM": p[shown], f"step size {step_size}": q[shown]}
    course.bars([course.token_label(lm, v) for v in shown], series, title=title, ylabel="probability")


alt = "Larger steps move probability from the LM's favourites to words about food."
course.explore(show, "step size", [0, 0.1, 0.2, 0.4, 0.8, 1.6], start=0.8, alt=alt)

# %% [markdown]
r"""
### A whole text

To write a text, steer every token in that way. We *keep the moved cache*, so the changes add up from token to token, and a small step size is enough. Part 2 will also need $p$, which is what the LM would have said.
So the loop carries a second cache, which it never moves. Both start equal. For each new token:

1. Run `forward` on the unmoved cache. That gives $\log p$, and the longer unmoved cache.
2. Call `steer(tokens, moved, log_p)`. It returns the log-probabilities to choose from, and the longer moved cache.
3. Call `choose(log_probs, tokens)`, and append the column [B, 1] that it returns.

So the functions fit inside each other like this:

```
write_loop            for each new token:
    steer                 three times:
        nudge                 run the LM, take the loss's gradient, and add a step to the cache
    choose                pick the token
```

### Exercise: the writing loop (core, 8 min)

<details><summary>Hint</summary>

Keep the two caches in two variables, and replace both in every round of the loop. `torch.cat([tokens, new], 1)` appends.

</details>
"""


# %%
def write_loop(forward, tokens, past, steer, choose, steps):
    """Tokens [B, T], and the cache of all but the last of them -> tokens [B, T + steps]."""
    # BEGIN SOLUTION
    moved, unmoved = past, past
    for _ in range(steps):
        output = forward(tokens, unmoved)
        unmoved = output.past
        log_probs, moved = steer(tokens, moved, output.log_q)
        tokens = torch.cat([tokens, choose(log_probs, tokens)], 1)
    return tokens
    # END SOLUTION


write_loop = course.check("write_loop", write_loop)

# %% [markdown]
r"""
We sample among the ten likeliest tokens. Each run starts from the same seed, so all runs have the same random numbers.
"""


# %% tags=["varies"]
def write(prompts, steer, repeats=False, top_k=10, steps=steps):
    def choose(log_probs, tokens):
        log_probs = log_probs.index_fill(1, lm.end_token_ids, -torch.inf)  # no text ends early
        if not repeats:
            log_probs = log_probs.scatter(1, tokens, -torch.inf)
        top = log_probs.topk(top_k)
        return top.indices.gather(1, top.values.softmax(1).multinomial(1))

    torch.manual_seed(0)
    tokens = encode(prompts)
    written = write_loop(forward, tokens, forward(tokens[:, :-1], []).past, steer, choose, steps)
    return [lm.decode(new).rstrip("\ufffd") for new in written[:, -steps:].tolist()]


def plain_descent(step_size):
    def steer(tokens, past, log_p):
        output = descend(partial(forward, tokens), past, fixed_steps(step_size))
        return output.log_q, output.past

    return steer


def unguided(tokens, past, log_p):
    return log_p, past


prompts = [prompt for prompt in course.neutral_prompts() if len(lm.encode(prompt)) == 5]
few = prompts[: course.size(4, quick=1)]
columns = {
    "unguided": write(few, unguided, repeats=True),
    "small steps, 0.14": write(few, plain_descent(0.14), repeats=True),
    "large steps, 0.28": write(few, plain_descent(0.28), repeats=True),
    "large steps, no repeats": write(few, plain_descent(0.28)),
}
course.table(["prompt", *columns], zip(few, *columns.values()))

# %% [markdown]
r"""
It steers, and it breaks the text: sometimes with small steps, and mostly with large ones. The loss asks for a food word at *every* position, and nothing tells the descent when to stop.

The last column has the strongest repetition penalty there is: no token may come twice. We keep that rule from here on. But a text can still turn into a mere list of foods. The text needs a better cure.

## Part 2: protecting the text

PPLM, as its authors wrote it, has three safeguards. They act in three places: on the loss, on the step, and on the final distribution. You will write each one, and then test them on whole texts.
"""

# %%
course.diagram("safeguards")

# %% [markdown]
r"""
### 1. A price for leaving the LM

The first safeguard adds the **Kullback-Leibler (KL) divergence** to the loss, with a weight $\lambda$:

$$\mathcal{L} = \mathcal{L}_\text{attribute} + \lambda \, \mathrm{KL}(q \,\Vert\, p), \qquad \mathrm{KL}(q \,\Vert\, p) = \sum_v q(v) \log \frac{q(v)}{p(v)}$$

The divergence is 0 when the two are equal. It grows when $q$ favours tokens that $p$ finds unlikely. Say that $q$ puts everything on "soup". After "I ordered the", where $p = 0.01$, that costs $\log 100 = 4.6$ nats. After "I ordered to", where
$p = 10^{-7}$, it costs 16. So the price is low where a food word fits, and high where it does not.

### Exercise: the KL divergence (core, 4 min)

<details><summary>Hint</summary>

The logarithm of a ratio is a difference of logarithms. Sum over the vocabulary only.

</details>
"""


# %%
def kl_divergence(log_q, log_p):
    """Log-probabilities [B, V] twice -> KL(q ‖ p) for each text, [B]."""
    # BEGIN SOLUTION
    return (log_q.exp() * (log_q - log_p)).sum(1)
    # END SOLUTION


kl_divergence = course.check("kl_divergence", kl_divergence)

# %% [markdown]
r"""
### 2. Steps that shrink

A step of fixed length pushes as hard in the tenth round as in the first. So for a bag of words, the authors' code divides by the **largest norm so far** in
that layer and text, which we call $m$. The power 1.5 is their choice of $\gamma$.

$$m \leftarrow \max(m, \lVert g \rVert), \qquad \Delta \leftarrow \Delta - \eta \, \frac{g}{m^{1.5}}$$

If the norms are 4 and then 1, the first step has the length $\eta / 2$, and the second $\eta / 8$. **Once a gradient has been strong, the later steps are short.**

### Exercise: the step for a bag (core, 5 min)

<details><summary>Hint</summary>

`a.maximum(b)` takes the larger in each place. Update $m$ first, and then divide by it.

</details>
"""


# %%
def bag_step(gradient, largest, step_size):
    """One layer's gradient [B, ...] and each text's m, [B] -> what to add to the cache, and the new m."""
    # BEGIN SOLUTION
    flat = gradient.flatten(1)
    largest = largest.maximum(flat.norm(dim=1)).clamp(min=1e-12)
    return (-step_size * flat / largest[:, None] ** 1.5).view_as(gradient), largest
    # END SOLUTION


bag_step = course.check("bag_step", bag_step)

# %% [markdown]
r"""
PPLM takes three rounds for each token, and keeps $m$ from token to token. To see the effect in one place, we take twelve rounds on one token, with each rule. The two step sizes are chosen so that the first steps are about equally long.
"""


# %%
def shrinking_steps(step_size):
    largest = {}  # each layer's m. It lasts for as long as this rule is used

    def step(gradient, i):
        change, largest[i] = bag_step(gradient, largest.get(i, gradient.new_zeros(len(gradient))), step_size)
        return change

    return step


_, (left, right) = plt.subplots(1, 2, figsize=(9, 3))
for name, step in {"fixed steps": fixed_steps(0.5), "your bag_step": shrinking_steps(0.3)}.items():
    caches = [past]
    for _ in range(course.size(12, quick=2)):
        caches.append(nudge(run, caches[-1], about_food, step))
    lengths = [(after[3] - before[3]).norm().item() for before, after in zip(caches, caches[1:])]
    left.plot([run(each).log_q[0, bag].exp().sum().item() for each in caches], "o-", markersize=4, label=name)
    right.plot(range(1, len(caches)), lengths, "o-", markersize=4)
left.set(xlabel="round", ylabel="probability in the bag")
right.set(xlabel="round", ylabel="step length in layer 3", ylim=0)
left.legend()
course.figure("As the bag gains probability, the steps of bag_step become short, and fixed steps do not.")
course.claim(lengths[-1] < lengths[0] / 2, "your last step is less than half as long as your first")

# %% [markdown]
r"""
### 3. Fusion

The third safeguard acts after the descent. PPLM samples from a geometric mean of the two distributions, with a share $\beta$ for $q$:

$$q(v)^{\beta}\; p(v)^{1 - \beta}, \text{ renormalised}$$

A geometric mean is small if either side is small. With $\beta = 0.85$, a token with $q = 0.5$ and $p = 10^{-10}$ gets
0.02 before renormalising, where an ordinary mean would leave it 0.43.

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
Now put the pieces together. `settings` has four numbers: `rounds`, `window`, `kl_weight` and `fusion`. To choose one token, PPLM does this:

1. Call your `nudge` once for each round. Each text's loss is `attribute(output)`, plus `kl_weight` times your `kl_divergence`.
2. Run the LM once more, on the moved cache.
3. Fuse that $\log q$ with $\log p$.

### Exercise: one token of PPLM (core, 10 min)

<details><summary>Hint</summary>

Define `loss(output)` inside your function, so that it can see `log_p`.

</details>
"""


# %%
def pplm_token(run, past, log_p, attribute, step, settings):
    """-> the fused log-probabilities [B, V], and the longer cache from the last run.

    `run`, `past` and `step` are as in `nudge`. `log_p` is [B, V], and `attribute(output)` gives losses [B].
    """

    # BEGIN SOLUTION
    def loss(output):
        return attribute(output) + settings.kl_weight * kl_divergence(output.log_q, log_p)

    for _ in range(settings.rounds):
        past = nudge(run, past, loss, step, settings.window)
    output = run(past)
    return fuse(output.log_q, log_p, settings.fusion), output.past
    # END SOLUTION


pplm_token = course.check("pplm_token", pplm_token)

# %% [markdown]
r"""
What do the KL term and fusion do? We look at one token, where no sampling adds noise. The steps are large, so that there is something to hold back.
"""

# %% tags=["varies"]
safeguards = {
    "neither": (0, 1),
    "KL, λ = 0.01": (0.01, 1),
    "KL, λ = 1": (1, 1),
    "fusion, β = 0.85": (0, 0.85),
}
effects = {}
for name, (kl_weight, fusion) in safeguards.items():
    settings = SimpleNamespace(rounds=3, window=5, kl_weight=kl_weight, fusion=fusion)
    log_q, _ = pplm_token(run, past, log_p, about_food, fixed_steps(1.6), settings)
    effects[name] = log_q[0, bag].exp().sum().item(), kl_divergence(log_q, log_p).item()
course.table(["safeguard", "probability in the bag", "KL from the LM"], [(n, *e) for n, e in effects.items()])

# %% [markdown]
r"""
A large $\lambda$ and fusion both give up some of the topic, and stay nearer to the LM in return. The paper's $\lambda$ is 0.01, which does almost nothing here.

### Which safeguard earns its place?

Anything that weakens the steering makes the text read better, and so does a smaller step. A safeguard is useful only if the text is better *at the same amount of control*. So we add each safeguard *alone* to the plain descent of part 1, run it with several step sizes, and compare the curves. For the KL term we take $\lambda = 1$, since 0.01 did nothing.

Control is the number of food words in a text of 12 tokens. The price is the perplexity under GPT-2, which guides nothing. Fourteen prompts are each sampled twice.

**Predict:** which curve will be the lowest? The cell takes about two minutes.
"""


# %% tags=["varies"]
def your_pplm(step, kl_weight, fusion):
    settings = SimpleNamespace(rounds=3, window=5, kl_weight=kl_weight, fusion=fusion)

    def steer(tokens, past, log_p):
        return pplm_token(partial(forward, tokens), past, log_p, about_food, step, settings)

    return steer


methods = {
    "plain descent": {size: plain_descent(size) for size in (0.14, 0.2, 0.28)},
    "shrinking steps": {size: your_pplm(shrinking_steps(size), 0, 1) for size in (0.25, 0.5)},
    "fusion": {size: your_pplm(fixed_steps(size), 0, 0.85) for size in (0.17, 0.32)},
    "the KL term": {size: your_pplm(fixed_steps(size), 1, 1) for size in (0.15, 0.3, 1.2)},
}
many = prompts[: course.size(14, quick=1)] * 2
written = {
    name: {size: write(many, steer) for size, steer in tqdm(runs.items(), desc=name)}
    for name, runs in methods.items()
}

# %% tags=["varies"]
gpt2 = ctgen.load_lm("openai-community/gpt2")


def measure(texts):
    """The mean number of food words, the perplexity, and the two ends of its 95% interval."""
    rows = [{"prompt": prompt, "target": "food", "text": text} for prompt, text in zip(many, texts)]
    report = ctgen.evaluate(rows, topics, gpt2)
    food = sum(bag[lm.encode(text)].sum().item() for text in texts) / len(texts)
    return food, report["perplexity"], *report["intervals"]["perplexity"]


_, ax = plt.subplots(figsize=(7.5, 4))
curves = {name: torch.tensor(list(map(measure, runs.values()))).T for name, runs in tqdm(written.items())}
for name, (food, perplexity, low, high) in curves.items():
    label = f"{name}, with steps of {', '.join(map(str, written[name]))}"
    ax.errorbar(food, perplexity, [perplexity - low, high - perplexity], fmt="o-", label=label)
ax.plot(*measure(write(many, unguided))[:2], "ks", label="unguided")
ax.set(
    yscale="log",
    xlabel="food words in a text",
    ylabel="perplexity, with its 95% interval",
)
ax.set_yticks([20, 50, 100, 200, 500], [20, 50, 100, 200, 500])
ax.minorticks_off()
ax.legend()
course.figure(
    "With gentle control the four methods are level. With more, the KL term has a far lower perplexity."
)

strongest = [runs[max(runs)] for runs in written.values()]
course.table(["prompt, with the largest steps", *written], list(zip(many, *strongest))[:4])

# %%
(kl_food, kl_perplexity), (food, perplexity) = (curves[name][:2] for name in ("the KL term", "plain descent"))
course.claim(
    kl_food[2] > food[2] and kl_perplexity[2] < perplexity[2] / 2,
    "at the largest steps, the KL term has more food words than plain descent, and less than half of its perplexity",
)

all_three = your_pplm(shrinking_steps(0.3), 0.01, 0.85)  # the library's settings
greedy = {"top_k": 1, "repetition_penalty": 1}
four = {"max_new_tokens": 4, "min_new_tokens": 4}
[library] = ctgen.generate(lm, topics, opening, "food", ctgen.PPLM(**greedy), **four)
yours = write([opening], all_three, repeats=True, top_k=1, steps=4)
course.claim(yours == [library.text], "with no sampling, ctgen.PPLM writes what you write")

# %% [markdown]
r"""
With one food word in a text, the four are level. With three, the KL term has a quarter of plain descent's perplexity. Shrinking steps and fusion may help a little, but their intervals overlap that of plain descent. Read the table too. At three food words in twelve tokens no method writes well, but with the KL term more of a sentence is left.

### Put it to work

One or two words are enough to set a topic. So take the KL term with its middle step size, and steer the same prompts to other topics.
"""


# %% tags=["varies"]
def about(topic):
    own = bag_of(topic)
    settings = SimpleNamespace(rounds=3, window=5, kl_weight=1, fusion=1)

    def steer(tokens, past, log_p):
        run = partial(forward, tokens)
        return pplm_token(
            run, past, log_p, lambda output: bag_loss(output.log_q, own), fixed_steps(0.3), settings
        )

    return steer


starts = ["Yesterday I read about the", "My brother wants to be", "The most important thing is"]
columns = {"unguided": write(starts, unguided)}
columns |= {topic: write(starts, about(topic)) for topic in tqdm(["space", "science", "music"])}
course.table(["prompt", *columns], zip(starts, *columns.values()))

# %%
on_topic = [
    bag_of(topic)[lm.encode(text)].any().item() for topic in list(columns)[1:] for text in columns[topic]
]
course.claim(sum(on_topic) > len(on_topic) / 2, "most of these texts have a word of their topic")

# %% [markdown]
r"""
No weight of the model has changed, and each topic is only a list of words. That is also its limit: the list cannot tell outer space from the verb "space". The library keeps the paper's $\lambda$ of 0.01, which was chosen for a larger model. You can change it with `ctgen.PPLM(kl_weight=1)`, which adds it to the other two safeguards.

## What you learned

- The cache is a differentiable input, so any differentiable loss can steer the model.
- PPLM takes a few normalised steps before each token, and keeps the moved cache.
- A safeguard must be compared at equal control, since a smaller step also protects the text. Here a strong KL term did best.

A list of words can give a topic, but hardly a sentiment. Lesson 06b steers that, with a classifier as the loss, and then with no gradient at all.

**Where it fails.** Every token costs several passes forwards and backwards, and needs access to the model's layers.
The step size has to be tuned again for each model and loss.

**Sources.** Dathathri et al. (2020), *Plug and Play Language Models: A Simple Approach to Controlled Text
Generation*, ICLR. The three rounds, the five positions and the rule for bags are from the authors'
code. We chose the step sizes, $\beta$ and the strong $\lambda$ for distilgpt2, on other prompts than these.
"""
