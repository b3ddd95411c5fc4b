# %% [markdown]
r"""
# 06 · PPLM

**So far we have changed the model's output. What if we change what it remembers?**

In this lesson you steer an LM by gradient descent on its cache. You start with the plainest version, and watch it break the text. Then you test four ways to protect the text, and find out which one works. It builds on the cache of lesson 01.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Moving the cache | Steer towards a topic with a few gradient steps | 35 |
| 2. Protecting the text | Write the whole PPLM step, and test its safeguards fairly | 35 |
| 3. A classifier as the loss | Steer the sentiment with your PPLM | 15 |
| 4. Activation steering (optional) | Steer with no gradient | 15 |
"""

# %% tags=["varies"]
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.evaluation.oracles import surprise
from ctgen.methods import pplm
from ctgen.methods.draws import draw, keys_for
from ctgen.methods.sample import keep_top_k

course.start()
lm, topics = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("topic-words")
tokens = course.size(12, quick=2)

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
In code the cache is a list `past`, with one tensor for each layer. Its shape is [B, 2, heads, positions, width], where B counts the texts and the 2 is for keys and values. Your functions will get the LM as one function,
`run(past)`. It reads each text's last token with that cache, and returns three things:

| Field | Shape | Meaning |
|---|---|---|
| `log_q` | [B, V] | The log-probabilities of the next token |
| `state` | [B, W] | The last layer's output for the last token, which is called its *hidden state* |
| `past` | as above | The cache with one more position |

The cache has one column of padding on the left, which attention ignores. The next cell builds both from the library's parts. You need not study it.
"""


# %%
def stacked(pairs):
    return [torch.stack(keys_and_values, 1) for keys_and_values in pairs]


def cache_of(texts):
    """The keys and values of all but the last token. Padding on the left lines the texts up."""
    return stacked(pplm.past_of(lm, texts))


def runner(texts):
    def run(past):
        state, longer = pplm.Step(lm, texts, None).run([layer.unbind(1) for layer in past])
        return SimpleNamespace(log_q=lm.project(state).log_softmax(1), state=state, past=stacked(longer))

    return run


opening = "On Monday I told my friends that the best thing about it is the"
text = lm.texts([opening])
run, past = runner(text), cache_of(text)
log_p = run(past).log_q
print(f"{len(past)} layers, each of shape {list(past[0].shape)}")

# %% [markdown]
r"""
### A loss from a bag of words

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
### Where does the gradient point?

Autograd can take a gradient with respect to any tensor, and not only the weights. We mark each layer of the cache, run the LM, and ask. The picture shows the size of the gradient at each place in the cache.
"""

# %%
marked = [layer.detach().requires_grad_() for layer in past]
gradients = torch.autograd.grad(bag_loss(run(marked).log_q, bag).sum(), marked)

sizes = torch.stack([g[0].square().sum((0, 1, 3)).sqrt()[1:] for g in gradients]).cpu()  # without the padding
earlier = [course.token_label(lm, token) for token in lm.encode(opening)[:-1]]
_, ax = plt.subplots(figsize=(8, 3))
plt.colorbar(ax.imshow(sizes, cmap="Blues", aspect="auto", origin="lower"), label="norm of the gradient")
ax.axvline(len(earlier) - 5.5, color="black", linestyle="--")
ax.set(
    xticks=range(len(earlier)),
    xticklabels=earlier,
    ylabel="layer",
    title="PPLM moves the last five positions",
)
course.figure("The gradient reaches every layer and position of the cache, and its size differs widely.")

# %% [markdown]
r"""
The gradient reaches the whole cache, and much of it goes to the first token, where GPT-2 puts a large share of its attention. For a bag of words, PPLM moves only a **window**, the last five positions. The older context then stays as it was.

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
Now write one round of descent. We keep the loss and the step as arguments, because both will change later.

1. Run the LM on the cache, and pass its output to `loss`. That gives one number for each text.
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

**Predict:** how much of the probability is in the bag before the three rounds, and how much after them?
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

To write a text, steer each token in that way, and draw one of the ten likeliest. We *keep the moved cache*, so the changes add up from token to token, and a small step size is enough. `draw` samples with noise that
depends only on a seed and the text. So all our runs have the same random numbers. The cell takes about half a minute.
"""


# %% tags=["varies"]
def write(prompts, steer, steps=tokens):
    """`steer(texts, past, log_p)` gives the log-probabilities to draw from, and the longer cache."""
    texts = lm.texts(prompts, room=steps)  # the prompts' tokens as one batch, with room to grow
    past = cache_of(texts)  # the cache that we move
    unmoved = lm.open(texts.slots.numel())  # the LM with a second cache, which we never move. It gives p
    for _ in range(steps):
        log_p = unmoved.next_logits(texts).log_softmax(1)
        log_probs, past = steer(texts, past, log_p)

        log_probs = log_probs.index_fill(1, lm.end_token_ids, -torch.inf)  # no text ends early
        noise = keys_for(texts, torch.zeros_like(texts.lengths))  # every text has the seed 0
        texts = texts.append(draw(keep_top_k(log_probs, 10), noise))
    return [lm.decode(row[-steps:]).rstrip("\ufffd") for row in texts.tolist()]


def plain_descent(step_size):
    def steer(texts, past, log_p):
        output = descend(runner(texts), past, fixed_steps(step_size))
        return output.log_q, output.past

    return steer


def unguided(texts, past, log_p):
    return log_p, past


prompts = course.neutral_prompts()[: course.size(16, quick=2)]
step_sizes, free = course.size([0.1, 0.2, 0.4], quick=[0.2]), write(prompts, unguided)
plain = {size: write(prompts, plain_descent(size)) for size in tqdm(step_sizes)}
header = ["prompt", "unguided", *(f"step size {size}" for size in step_sizes)]
course.table(header, list(zip(prompts, free, *plain.values()))[:4])

# %% [markdown]
r"""
It steers, and with larger steps it breaks the text. The loss asks for a food word at *every* position, and nothing tells the descent when to stop.

## Part 2: protecting the text

The PPLM paper has three safeguards. You will write each one, and see what it does to one token. Then we test them on whole texts, beside a fourth that is much simpler.

### Steps that shrink

As the bag gains probability, the gradient becomes weaker. A step of fixed length ignores that, and pushes as hard as before. So for a bag of words, the authors divide by the **largest norm so far** in
that layer and text, which we call $m$. The power 1.5 is their choice of $\gamma$.

$$m \leftarrow \max(m, \lVert g \rVert), \qquad \Delta \leftarrow \Delta - \eta \, \frac{g}{m^{1.5}}$$

If the norms are 4 and then 1, the first step has the length $\eta / 2$, and the second $\eta / 8$. **After a strong gradient, a weak one makes a short step.**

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
### Staying near the LM

The other two safeguards both hold $q$ near $p$. One acts during the descent. It adds the **Kullback-Leibler (KL) divergence** to the loss, with a weight $\lambda$:

$$\mathcal{L} = \mathcal{L}_\text{attribute} + \lambda \, \mathrm{KL}(q \,\Vert\, p), \qquad \mathrm{KL}(q \,\Vert\, p) = \sum_v q(v) \log \frac{q(v)}{p(v)}$$

The divergence is 0 when the two are equal. It grows when $q$ favours tokens that $p$ finds unlikely. If $q$ puts everything on a token of $p = 0.01$, it is $\log 100 = 4.6$ nats.

The other acts afterwards, and is called **fusion**. PPLM samples from a geometric mean of the two distributions:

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

1. Call your `nudge` once for each round. Each text's loss is `attribute(output)`, plus `kl_weight` times its KL divergence.
2. Run the LM once more, on the moved cache.
3. Fuse that $\log q$ with $\log p$.

### Exercise: one token of PPLM (core, 10 min)

<details><summary>Hint</summary>

Define `loss(output)` inside your function, so that it can see `log_p`. The divergence is a sum over the vocabulary only, and has the shape [B].

</details>
"""


# %%
def pplm_token(run, past, log_p, attribute, step, settings):
    """-> the fused log-probabilities [B, V], and the longer cache from the last run.

    `run`, `past` and `step` are as in `nudge`. `log_p` is [B, V], and `attribute(output)` gives losses [B].
    """

    # BEGIN SOLUTION
    def loss(output):
        kl = (output.log_q.exp() * (output.log_q - log_p)).sum(1)
        return attribute(output) + settings.kl_weight * kl

    for _ in range(settings.rounds):
        past = nudge(run, past, loss, step, settings.window)
    output = run(past)
    return fuse(output.log_q, log_p, settings.fusion), output.past
    # END SOLUTION


pplm_token = course.check("pplm_token", pplm_token)

# %% [markdown]
r"""
What does each of the two do? We look at one token, where no sampling adds noise. The steps are large, so that there is something to hold back.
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
    [log_q], _ = pplm_token(run, past, log_p, about_food, fixed_steps(1.6), settings)
    effects[name] = log_q[bag].exp().sum().item(), (log_q.exp() * (log_q - log_p[0])).sum().item()
course.table(["safeguard", "probability in the bag", "KL from the LM"], [(n, *e) for n, e in effects.items()])

# %% [markdown]
r"""
A large $\lambda$ and fusion both give up some of the topic, and stay nearer to the LM in return. The paper's $\lambda$ is 0.01, which does almost nothing here. So in PPLM, fusion does this work.

### The whole method

Give your step to `write`, and it is PPLM. We compare it with the plain descent of part 1, on 16 prompts. For a third curve, we add a repetition penalty to your PPLM. It takes 8 from the log-probability of each token that
the text already has.

To keep this quick, we take two shortcuts that lesson 04 would not allow in a report. A text is *on topic* if it has a word from the guide's own bag. Its perplexity comes from the unmoved LM itself. Repetition can fool
perplexity, so we also count repeated words.

The safeguards weaken each step, so we give those two runs steps that are twice as large. To be fair, we then compare the methods where they are equally often on topic.

**Predict:** can any of the three put every text on topic, and not repeat itself? The cell takes about a minute.
"""


# %% tags=["varies"]
def your_pplm(step_size):
    step, settings = (
        shrinking_steps(step_size),
        SimpleNamespace(rounds=3, window=5, kl_weight=0.01, fusion=0.85),
    )
    return lambda texts, past, log_p: pplm_token(runner(texts), past, log_p, about_food, step, settings)


def penalised(steer):
    def steer_and_penalise(texts, past, log_p):
        log_probs, past = steer(texts, past, log_p)
        for row, used in enumerate(texts.tolist()):
            log_probs[row, used] -= 8
        return log_probs, past

    return steer_and_penalise


def measure(texts):
    total, counts = surprise(lm, prompts, texts)  # each text's -log p, and its number of tokens
    on_topic = [bag[lm.encode(text)].any().item() for text in texts]
    repeats = [1 - len(set(text.split())) / max(1, len(text.split())) for text in texts]
    return sum(on_topic) / len(texts), sum(repeats) / len(texts), (total / counts).nanmean().exp().item()


written = {
    "plain descent": plain,
    "your PPLM": {size: write(prompts, your_pplm(2 * size)) for size in tqdm(step_sizes)},
    "yours, with a penalty": {
        size: write(prompts, penalised(your_pplm(2 * size))) for size in tqdm(step_sizes)
    },
}
measured = {name: [measure(texts) for texts in (free, *runs.values())] for name, runs in written.items()}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.4))
for name, rows in measured.items():
    on_topic, *prices = zip(*rows)
    for ax, price in zip(axes, prices):
        ax.plot(on_topic, price, "o-", label=name if ax is axes[0] else None)
for ax, price in zip(axes, ("share of repeated words", "perplexity")):
    ax.set(xlabel="share of texts on topic, as the steps grow", ylabel=price, ylim=0)
figure.legend(loc="outside lower center", ncols=3)
course.figure(
    "Control costs perplexity for all three. With the repetition penalty, it costs far fewer repeated words."
)
middle = [runs[0.2] for runs in written.values()]
course.table(["prompt, with the middle step size", *written], list(zip(prompts, *middle))[:4])

# %%
four = {"max_new_tokens": 4, "min_new_tokens": 4}
[library] = ctgen.generate(
    lm, topics, opening, "food", ctgen.PPLM(step_size=0.1, repetition_penalty=1), **four
)
course.claim(
    write([opening], your_pplm(0.1), 4) == [library.text], "with no penalty, ctgen.PPLM writes what you write"
)
on_topic, repeats, _ = zip(*(rows[-1] for rows in measured.values()))
course.claim(min(on_topic) > 0.7, "with their largest steps, all three are mostly on topic")
course.claim(repeats[2] < min(repeats[:2]) / 2, "and the penalty removes more than half of the repeats")

# %% [markdown]
r"""
Only the one with the penalty can, and it pays with a very high perplexity. So full control breaks the text in all three. At equal control, the three safeguards do no better here than plain descent with a smaller step, and they repeat a little more. With 16 prompts, we could see only a large
difference. The one that we do see comes from the simplest safeguard. The penalty removes most repeats, and at the middle step size its texts read well.

This is a common finding, so remember the test. A change that weakens the steering always makes the text look better. It has earned its place only if the text is better *at the same control*.

## Part 3: a classifier as the loss

For sentiment, a list of words is too crude. PPLM trains a linear layer, called a *head*, that reads the mean of the text's hidden states. Its loss is $-\log p_D(c \mid x)$.

The head should judge the text *with* its next token. But a sampled token has no gradient. So PPLM gives the LM a blend of all the tokens, weighted by $q$, as one more input. A token enters the LM as a vector $e_v$, its *embedding*,
and vectors can be blended.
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

The blend is one matrix product, of the probabilities [B, V] and the embeddings [V, E]. `gather` picks each row's target.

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
Your `pplm_token` takes this loss as it took the bag's. With a classifier, the steps have a fixed length, and the window is the whole cache. We keep the repetition penalty. Each batch here is one prompt with both targets, and the cell takes about half a minute.
"""

# %% tags=["varies"]
head, embeddings = ctgen.load_guide("sentiment-head"), lm.embeddings()
both = torch.tensor([head.label_index(label) for label in ("negative", "positive")], device=lm.device)
for_heads = SimpleNamespace(rounds=4, window=1000, kl_weight=0.01, fusion=0.75)


def by_sentiment(texts, past, log_p):
    inputs = embeddings[texts.tokens[:, : texts.lengths[0]]]
    earlier = lm.body(inputs_embeds=inputs[:, :-1]).last_hidden_state  # `lm.body` is the LM's layers

    def read(blend):
        return lm.body(inputs_embeds=torch.cat([inputs, blend[:, None]], 1)).last_hidden_state[:, -1]

    def attribute(output):
        states = torch.cat([earlier, output.state[:, None]], 1)  # the last one depends on the moved cache
        return head_loss(output.log_q, embeddings, states, read, head.classify, both)

    return pplm_token(runner(texts), past, log_p, attribute, fixed_steps(0.12), for_heads)


starts, targets = course.demonstration()
columns = {
    "unguided": write(starts, penalised(unguided)),
    "your PPLM": [new for start in tqdm(starts[::2]) for new in write([start] * 2, penalised(by_sentiment))],
}
judged = course.beside(starts, targets, columns).mean()

# %%
[library] = ctgen.generate(lm, head, starts[0], "positive", ctgen.PPLM(repetition_penalty=1), **four)
course.claim(
    write(starts[:2], by_sentiment, 4)[1] == library.text, "here too, ctgen.PPLM writes what you write"
)
course.claim(
    judged["your PPLM"] > judged["unguided"] + 0.25, "on average, the judge finds your PPLM on target"
)

# %% [markdown]
r"""
These are samples, and some are only weakly on target.

## Part 4 (optional): activation steering

PPLM works out a new direction for every token, and pays for backward passes. But the direction "more positive" is much the same each time. So find it
*once*, with no gradient. Run the LM on a few texts of each class, and subtract the means of one layer's states:

$$d = \text{mean}(h_\text{wanted}) - \text{mean}(h_\text{unwanted}), \qquad h \leftarrow h + \eta\, \lVert h \rVert\, \frac{d}{\lVert d \rVert}$$

While the LM writes, add it to every state $h$ of that layer. Here $\eta$ is a share of the state's own length. This costs no more than sampling.

### Exercise: steer the states (stretch, 6 min)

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
A *forward hook* is a function that PyTorch calls on a layer's output, and what it returns replaces that output. We put yours on the fourth of
distilgpt2's six layers. The eight sentences in the cell, which a language model wrote, are all the training data.
"""

# %% tags=["varies"]
examples = {
    "positive": "I loved it, it was wonderful|What a great and lovely thing|It is excellent, the best one|I am so happy with it, perfect",
    "negative": "I hated it, it was terrible|What a bad and awful thing|It is useless, the worst one|I am so disappointed with it, horrible",
}
LAYER = 3


def states_of(text):
    output = lm.body(torch.tensor([lm.encode(text)], device=lm.device), output_hidden_states=True)
    return output.hidden_states[LAYER + 1][0, 1:]  # GPT-2's first state is huge, whatever the token


pools = {label: torch.cat([states_of(text) for text in line.split("|")]) for label, line in examples.items()}


def write_steered(prompt, target, strength):
    def hook(layer, inputs, output):
        return steer_states(
            output, pools[target], pools["negative" if target == "positive" else "positive"], strength
        )

    input_ids = torch.tensor([lm.encode(prompt)], device=lm.device)
    options = {"max_new_tokens": tokens, "repetition_penalty": 1.2, "pad_token_id": lm.end_tokens[0]}
    with lm.body.h[LAYER].register_forward_hook(hook):  # `h` is GPT-2's list of layers
        output = lm.model.generate(input_ids, attention_mask=torch.ones_like(input_ids), **options)
    return lm.decode(output[0, input_ids.shape[1] :].tolist())


strengths = {"unguided": 0, "your activation steering": 0.15, "four times as strong": 0.6}
columns = {
    name: [write_steered(*pair, each) for pair in zip(starts, targets)] for name, each in strengths.items()
}
judged = course.beside(starts, targets, columns).mean()

# %%
course.claim(judged["your activation steering"] > judged["unguided"] + 0.2, "one fixed direction steers too")

# %% [markdown]
r"""
One direction, from eight sentences, is enough to steer. But the push is the same at every token, whether
or not an opinion fits there. So a strong one breaks the text.

## What you learned

- The cache is a differentiable input, so any differentiable loss can steer the model.
- Shrinking steps, a KL term and fusion each hold the descent back. Compare such changes at equal control, since a smaller step does that too.
- A fixed direction in the states does much of the same work, with no backward pass.

**Where it fails.** Every token costs several passes forwards and backwards, and needs access to the model's layers.
The step size has to be tuned again for each model and loss. And descent may fool the head with a state that
no real text would produce.

**Sources.** Dathathri et al. (2020), *Plug and Play Language Models: A Simple Approach to Controlled Text
Generation*, ICLR. The three steps, the five positions and the rule for bags are from the authors'
code. Turner et al. (2023), *Activation Addition: Steering Language Models Without Optimization*. We chose the step sizes, $\beta$ and the layer for
distilgpt2, on validation prompts.
"""
