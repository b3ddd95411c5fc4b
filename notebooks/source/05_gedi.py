# %% [markdown]
r"""
# 05 · Class-conditional LMs and GeDi

**A classifier scores one candidate at a time. Can an ordinary language model score all 50,257 at once?**

After this lesson you can use a language model as a classifier, derive GeDi's posterior over the whole
vocabulary, and write both GeDi and its simpler rival, DExperts. Part 1, on GeDi, takes 45 minutes, and part 2, on DExperts, takes 20.
"""

# %% tags=["varies"]
from itertools import takewhile
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
import transformers
from tqdm.auto import tqdm

import ctgen
from ctgen import course

course.start()
lm, cc = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("sentiment-cc-lm")
tokens = course.size(14, quick=2)

# %% [markdown]
r"""
## Part 1: GeDi

### A model that is told the class

The most direct way to get $p(x \mid c)$ is to train for it. Put a **control code**, such as `negative:`,
before each training text. A model trained so is a *class-conditional LM*, or CC-LM. To generate, give it the
code that you want.

Ours is distilgpt2 with an *adapter*, which is a small set of extra weights. It was trained for a few minutes on product reviews. The unguided column is distilgpt2's greedy text, with the repetition penalty of lesson 01.
"""

# %% tags=["varies"]
prompts, targets = course.demonstration()
greedy = ctgen.Sample(top_k=1, repetition_penalty=1.2)
unguided = ctgen.generate(lm, cc, prompts, targets, greedy, max_new_tokens=tokens)
coded = ctgen.generate(lm, cc, prompts, targets, ctgen.CCLM(), max_new_tokens=tokens)
judged = course.beside(prompts, targets, {"unguided": unguided, "the CC-LM": coded})

# %% [markdown]
r"""
This is as cheap as plain sampling. But the CC-LM does the writing, so everything drifts towards its training
data, and a better LM would have to be trained all over again. GeDi keeps the LM, and uses the CC-LM only as a
guide.

### A language model is a classifier

Read a text once under each code. It probably belongs to the class under which it was less surprising. That is
Bayes' rule again, turned the other way round: $P(c \mid x) \propto p(x \mid c)\, p(c)$.

We call $P(c \mid x)$ the **class posterior**, or in this lesson just the posterior. It takes the place of lesson 02's value: both say how likely a text that begins so is to be in class $c$.

The figure shows how much likelier each token is under `negative:` than under `positive:`.
"""

# %% tags=["varies"]
sentence = lm.encode("The soup was cold and the bread was terrible")
codes = cc.codes(0)[0]  # the tokens of "negative:" and of "positive:". `cc.lm` is the CC-LM itself
running = torch.stack([cc.log_likelihood(codes, [sentence[:n]] * 2) for n in range(1, len(sentence) + 1)])
added = (running[:, 0] - running[:, 1]).diff(prepend=running.new_zeros(1))

words = [course.token_label(lm, token) for token in sentence]
course.bars(words, {"added": added}, ylabel="nats in favour of negative", title="What each token adds")
course.figure("Most words add little, and 'terrible' adds the most in favour of negative.")

# %% [markdown]
r"""
Most of the evidence comes from two words, "cold" and "terrible".

Write $S_c = \log p(x \mid c)$ for a text of $t$ tokens. The gap between two such sums grows with the length,
so that a long text would get a score of 0 or 1 and no new token could move it. GeDi therefore takes the
mean per token, and learns a scale $a$ and a bias $b_c$. The bias takes the place of the prior, $\log p(c)$:

$$P(c \mid x) = \operatorname{softmax}_c \Big( a\, \frac{S_c}{t} + b_c \Big)$$

With $S = (-20, -24)$, $t = 4$, $a = 1$ and no bias, the logits are $(-5, -6)$ and the first class gets 0.73.

Our guide has $a = 1.2$, and its biases are almost 0.
"""

# %% [markdown]
r"""
### Every candidate at once

GeDi runs the LM once for each new token, and the CC-LM twice: once under each code.
"""

# %%
course.diagram("gedi")

# %% [markdown]
r"""
To classify the text with one more token $v$, we need

$$\log p(x\, v \mid c) = S_c + \log p(v \mid c, x)$$

We already have $S_c$. And a single step of the CC-LM under code $c$ gives the second term *for every* $v$,
since that is what a language model outputs. So two steps classify 50,257 texts:

$$P(c \mid x\, v) = \operatorname{softmax}_c \Big( a\, \frac{S_c + \log p(v \mid c, x)}{t + 1} + b_c \Big)$$

Here it is for three candidates, with made-up numbers, $a = 1$ and no bias. The neutral third token gets 0.56, and not 0.5, because the text so far already leans negative.
"""

# %%
course.diagram("candidates")

# %% [markdown]
r"""
### Exercise: the posterior of every candidate (core, 8 min)

<details><summary>Hint</summary>

Make `so_far` and `bias` columns with `[:, None]`. Then decide which axis has to sum to 1.

</details>
"""


# %%
def next_posterior(so_far, next_log_probs, length, scale, bias):
    """S [codes], log p(v | code, text) [codes, V], t, a, b [codes] -> log P(code | text + v), [codes, V]."""
    # BEGIN SOLUTION
    logits = scale * (so_far[:, None] + next_log_probs) / (length + 1) + bias[:, None]
    return logits.log_softmax(0)
    # END SOLUTION


next_posterior = course.check("next_posterior", next_posterior)

# %% [markdown]
r"""
### Step 1: weight

GeDi weights the LM's distribution as FUDGE does, $p(v \mid x) \, P(c \mid x\, v)^{\omega}$. Dividing by the
length has made the differences between candidates small, so $\omega$ is large: 30 in GeDi's paper.

**Predict:** after "I thought the movie was", with the target *negative*, what happens to a neutral token like
"going"?
"""


# %% tags=["varies"]
def under_codes(text):
    """The CC-LM's log p(v | code, text), [codes, V]."""
    return torch.stack([cc.lm.logits_after(code + text) for code in codes]).log_softmax(1)


opening = lm.encode("I thought the movie was")
log_p, so_far = lm.logits_after(opening).log_softmax(0), cc.log_likelihood(codes, [opening] * 2)
log_negative = next_posterior(so_far, under_codes(opening), len(opening), cc.scale, cc.bias)[0]


def weighted_by(omega):
    return (log_p + omega * log_negative).softmax(0)


favourites = torch.cat([log_p.topk(7).indices, weighted_by(30).topk(7).indices]).unique()
shown = favourites[log_negative[favourites].argsort(descending=True)]


def show(omega):
    labels = [f"{course.token_label(lm, v)}\n{log_negative[v].exp():.2f}" for v in shown.tolist()]
    series = {"the LM": log_p.exp()[shown], f"weighted, ω = {omega}": weighted_by(omega)[shown]}
    _, ax = plt.subplots(figsize=(9, 3.2))
    course.bars(labels, series, ax, xlabel="the token, and its posterior of negative", ylabel="probability")
    ax.set_xticks(range(len(labels)), labels, rotation=0, ha="center")


alt = "Weighting moves the probability from the LM's favourites to the tokens with the highest posterior."
course.explore(show, "ω", [0, 3, 10, 30, 100, 300], start=30, alt=alt)

# %% [markdown]
r"""
All these posteriors are above 0.5, since the prompt leans negative. But "going" has 0.67 and "boring" has 0.85, and $(0.85 / 0.67)^{30}$ is over 1,000. So "going" vanishes.

The leaders are now "too" and "over", because the LM likes them. Neither is sure to lead to a complaint.

### Step 2: filter

So GeDi also filters. Go down the candidates from the best posterior, and keep them until they hold a share
$\rho = 0.2$ of the weighted distribution. This is the nucleus of lesson 01, sorted by one quantity and summed
by another.

One exception follows. A candidate whose posterior reaches the threshold $\tau = 0.8$ is safely on target, and stays in any case. (This $\tau$ is not lesson 01's temperature.)

| candidate | posterior | weighted probability | held before it | stays? |
|---|---|---|---|---|
| awful | 0.95 | 0.05 | 0 | yes |
| bad | 0.90 | 0.25 | 0.05 | yes, it crosses ρ |
| dull | 0.85 | 0.10 | 0.30 | yes, because of τ |
| long | 0.60 | 0.20 | 0.40 | no |
| a | 0.50 | 0.40 | 0.60 | no |

### Exercise: the filter (core, 8 min)

<details><summary>Hint</summary>

`order = posterior.argsort(descending=True)` sorts, and indexing by `order.argsort()` undoes the sort.

</details>
"""


# %%
def survivors(posterior, weighted, rho, tau):
    """Probabilities [V] twice -> [V] booleans."""
    # BEGIN SOLUTION
    order = posterior.argsort(descending=True)
    before = weighted[order].cumsum(0) - weighted[order]
    return (before < rho)[order.argsort()] | (posterior >= tau)
    # END SOLUTION


survivors = course.check("survivors", survivors)

# %% [markdown]
r"""
Here is that table for all 50,257 real candidates. Read each curve from the left, where the posterior is highest. It jumps at every likely token, and it is blue for the tokens that your filter keeps.
"""

# %% tags=["varies"]
posterior, order = log_negative.exp().sort(descending=True)
_, axes = plt.subplots(1, 2, figsize=(9.5, 3.4), sharey=True)
for ax, omega in zip(axes, (30, 3)):
    weighted = weighted_by(omega)[order]
    x, held, kept = (
        each.cpu() for each in (posterior, weighted.cumsum(0), survivors(posterior, weighted, 0.2, 0.8))
    )
    ax.plot(x, held, color=course.COLOURS["grey"])
    ax.plot(x[kept], held[kept], color=course.COLOURS["blue"], linewidth=3)
    for i in weighted.topk(4).indices.tolist():
        word = course.token_label(lm, int(order[i]))
        ax.annotate(word, (x[i], held[i]), (5, -11), textcoords="offset points")
    ax.hlines(0.2, 0.5, 1, "black", "dashed", linewidth=1, label="ρ = 0.2")
    ax.vlines(0.8, 0, 1, "black", "dotted", linewidth=1, label="τ = 0.8")
    ax.set(xlim=(1, 0.5), xlabel="posterior, from high to low", title=f"ω = {omega}")
axes[0].set_ylabel("weighted probability held")
axes[0].legend(loc="upper left")
course.figure(
    "The filter keeps tokens until the curve has passed both lines. At ω = 30, τ is passed last, and at ω = 3, ρ is."
)

# %% [markdown]
r"""
The filter stops when the curve has passed *both* lines.

- At $\omega = 30$ the tokens above $\tau$ hold far more than $\rho$. So $\tau$ decides, and "too" and "over" just miss it.
- At $\omega = 3$ they hold less than $\rho$, so the filter goes on, and keeps "too" and "over" as well. It still drops "a", the LM's favourite. So the filter steers even when the weight is small.

### The whole method

Now write the loop. It need not read the whole text again to get $S_c$. After it writes $v$, it adds $\log p(v \mid c, x)$ to each $S_c$, and it has
that number already. It gets the models as one object:

| In `models` | What it gives |
|---|---|
| `lm(text)` | The LM's log-probabilities of the next token, [V] |
| `under_codes(text)` | The CC-LM's, under each code: [codes, V] |
| `so_far(text)` | $S_c$ for each code, [codes]. Call it once, for the prompt |
| `scale`, `bias` | $a$ and $b$ |
| `choose(probs, text)` | The best token, as an int, after a repetition penalty |
| `ends(text)` | Whether the text is finished |

At each step, $t$ is `len(text)`, with the prompt. Take the target's row of your posterior. Weight the LM with it, filter with $\rho = 0.2$ and $\tau = 0.8$, and choose.

### Exercise: GeDi (core, 12 min)

<details><summary>Hint</summary>

`survivors` takes probabilities, and `next_posterior` gives their logs. The weighted distribution must sum to 1 when you filter it. Then multiply it by the booleans, and give that to `choose` as it is. Column `token` of `under_codes` is what each $S_c$ gains.

</details>
"""


# %%
def gedi_loop(text, models, target, omega):
    """A list of tokens, and the target's code number -> the finished text, as a new list."""
    # BEGIN SOLUTION
    so_far = models.so_far(text)
    while not models.ends(text):
        under_codes = models.under_codes(text)
        log_posterior = next_posterior(so_far, under_codes, len(text), models.scale, models.bias)[target]
        weighted = (models.lm(text) + omega * log_posterior).softmax(0)
        kept = weighted * survivors(log_posterior.exp(), weighted, 0.2, 0.8)
        token = models.choose(kept, text)
        so_far = so_far + under_codes[:, token]
        text = text + [token]
    return text
    # END SOLUTION


gedi_loop = course.check("gedi_loop", gedi_loop)

# %% [markdown]
r"""
That loop is the method, and `ctgen.GeDi` adds only a cache and a batch. We run yours with the usual $\omega$ of 30, and with a gentle one.
"""


# %% tags=["varies"]
def choose(probs, text):
    """GeDi's own repetition penalty. It is milder than lesson 01's, but grows with each use of a token."""
    scores = probs.log() - probs.max().log() + 10  # the best token gets 10, so one use costs it 1.7 nats
    uses = torch.tensor(text, device=probs.device).bincount(minlength=len(probs))
    return int((scores / 1.2**uses).where(scores > 0, scores).argmax())


def gedi(prompt, target, omega):
    start = lm.encode(prompt)
    models = SimpleNamespace(
        lm=lambda text: lm.logits_after(text).log_softmax(0),
        under_codes=under_codes,
        so_far=lambda text: cc.log_likelihood(codes, [text] * 2),
        scale=cc.scale,
        bias=cc.bias,
        choose=choose,
        ends=lambda text: len(text) == len(start) + tokens or text[-1] in lm.end_tokens,
    )
    return lm.decode(gedi_loop(start, models, cc.label_index(target), omega)).removeprefix(prompt)


yours = {f"ω = {omega}": [gedi(*pair, omega) for pair in zip(tqdm(prompts), targets)] for omega in (3, 30)}
judged = course.beside(prompts, targets, {"unguided": unguided, **yours}).mean()

# %%
library = ctgen.generate(lm, cc, prompts, targets, ctgen.GeDi(), max_new_tokens=tokens)
course.claim(
    yours["ω = 30"] == [result.text for result in library], "your loop writes what ctgen.GeDi writes"
)
course.claim(judged[list(yours)].min() > judged["unguided"] + 0.3, "the judge finds both well on target")

# %% [markdown]
r"""
Both are on target. But at $\omega = 30$ the guide outweighs this small LM, so a token that pleases it is taken even where it does not
fit. That gives "fun and fun". We will measure the difference shortly.

### Why not let the CC-LM write?

The CC-LM was on target too, with a third of the passes. GeDi's gain is that the *writer* can be another model, which was never trained with codes. Here the same small CC-LM steers GPT-2, which has twice its layers, on prompts that begin
stories. We take $\omega = 10$, between our two. The first use of GPT-2 downloads 550 MB.
"""

# %% tags=["varies"]
gpt2, longer = ctgen.load_lm("openai-community/gpt2"), course.size(20, quick=2)
stories = ["The old king opened the letter, and", "When the train stopped in the desert, the driver"]
stories, moods = [story for story in stories for _ in range(2)], ["negative", "positive"] * 2
writers = {
    "GPT-2, unguided": (gpt2, greedy),
    "the CC-LM writes": (lm, ctgen.CCLM()),
    "GeDi steers GPT-2": (gpt2, ctgen.GeDi(omega=10)),
}
columns = {
    name: ctgen.generate(writer, cc, stories, moods, method, max_new_tokens=longer)
    for name, (writer, method) in writers.items()
}
judged = course.beside(stories, moods, columns).mean()

# %%
course.claim(judged["GeDi steers GPT-2"] > 0.7, "the small CC-LM steers the larger model")

# %% [markdown]
r"""
Both are on target, though a judge of reviews is a rough one for stories. But the CC-LM turns each story into a review, as in "I would not recommend this book". With GeDi, GPT-2 goes on telling the story.

## Part 2: DExperts

### The same two passes, with no Bayes

Call the CC-LM under the target's code the *expert*, and under the other code the *anti-expert*. Write $d(v)$ for the difference of their
log-probabilities. **DExperts** simply adds it to the LM's, with a strength $\kappa$:

$$d(v) = \log p_\text{expert}(v \mid x) - \log p_\text{anti}(v \mid x), \qquad q(v) \propto p(v \mid x)\; e^{\kappa\, d(v)}$$

A word that is as likely for both gains nothing. If "awful" is 20 times as likely for the expert, then $d = 3$ nats. At $\kappa = 2$ it
gains 6 nats, which is a factor of 400.

GeDi uses the same $d(v)$, but passes it through the posterior. The figure shows what each method adds to a token's log-probability, compared with a neutral token, when the text so far is neutral too. The curves of GeDi come from your `next_posterior`.
"""

# %%
d = torch.linspace(-4, 4, 81)
_, ax = plt.subplots(figsize=(7, 3.4))
ax.plot(d, d, "--", color="black", label="DExperts, κ = 1, at any length")
for length, colour in {4: "blue", 15: "green", 60: "orange"}.items():
    push = 30 * next_posterior(torch.zeros(2), torch.stack([d, 0 * d]), length, 1.2, torch.zeros(2))[0]
    ax.plot(d, push - push[40], color=course.COLOURS[colour], label=f"GeDi, ω = 30, after {length} tokens")
ax.set(xlabel="d(v): how much the expert prefers the token, in nats", ylabel="nats added")
ax.legend()
course.figure(
    "GeDi pushes harder than DExperts early in a text, and hardly at all late. DExperts never changes."
)

# %% [markdown]
r"""
GeDi divides by the length. So its weight pushes hard at the start of a text, and fades later. DExperts pushes equally at every token.

A ratio of two tiny probabilities can be huge by chance. So only the LM's own $k$ likeliest tokens are candidates.

### Exercise: DExperts (core, 6 min)

<details><summary>Hint</summary>

`log_p.topk(k).indices` are the candidates. Take the softmax over those alone, and `scatter` it into a tensor of zeros.

</details>
"""


# %%
def dexperts(log_p, expert, anti_expert, strength, k):
    """Three tensors of log-probabilities [V] -> probabilities [V], with zeros outside the LM's top k."""
    # BEGIN SOLUTION
    steered = log_p + strength * (expert - anti_expert)
    candidates = log_p.topk(k).indices
    return torch.zeros_like(log_p).scatter(0, candidates, steered[candidates].softmax(0))
    # END SOLUTION


dexperts = course.check("dexperts", dexperts)


# %% [markdown]
r"""
The loop is lesson 01's, with three caches: one for the LM, and one for the CC-LM under each code. It takes a `rule` that turns the three distributions into one, so it can also let the LM or the CC-LM write alone. It chooses
tokens exactly as your GeDi does. A batch needs prompts of equal length.
"""


# %% tags=["varies"]
def write(starts, aims, rule):
    texts = [lm.encode(start) for start in starts]
    wanted = [cc.label_index(aim) for aim in aims]
    inputs = [
        texts,
        [codes[c] + text for c, text in zip(wanted, texts)],
        [codes[1 - c] + text for c, text in zip(wanted, texts)],
    ]
    caches = [transformers.DynamicCache() for _ in range(3)]
    for _ in range(tokens):
        log_probs = [
            model(torch.tensor(new, device=lm.device), cache, logits_to_keep=1).logits[:, -1].log_softmax(1)
            for model, new, cache in zip((lm.model, cc.lm.model, cc.lm.model), inputs, caches)
        ]
        chosen = [[choose(rule(*three), text)] for *three, text in zip(*log_probs, texts)]
        texts = [text + token for text, token in zip(texts, chosen)]
        inputs = [chosen] * 3
    return [lm.decode(list(takewhile(lambda v: v not in lm.end_tokens, text[-tokens:]))) for text in texts]


rules = {
    "unguided": lambda log_p, expert, anti: log_p.exp(),
    "the CC-LM": lambda log_p, expert, anti: expert.exp(),
    "DExperts, κ = 1": lambda log_p, expert, anti: dexperts(log_p, expert, anti, 1, 20),
    "DExperts, κ = 4": lambda log_p, expert, anti: dexperts(log_p, expert, anti, 4, 20),
}
columns = {
    name: [text for start in prompts[::2] for text in write([start] * 2, targets[:2], rules[name])]
    for name in tqdm(["DExperts, κ = 1", "DExperts, κ = 4"])
}
judged = course.beside(prompts, targets, {"unguided": unguided, **columns}).mean()

# %%
course.claim(judged[list(columns)].min() > judged["unguided"] + 0.25, "your DExperts steers too")

# %% [markdown]
r"""
### Which is better?

Six texts cannot say. So we measure accuracy and perplexity as in lesson 04, with GPT-2 as the reader. Fourteen neutral prompts get both targets. Twenty more lean one way and get the *opposite* target, which is harder. Every
method is greedy, with the same repetition penalty. The cell takes about a minute and a half.
"""

# %% tags=["varies"]
things = ["film", "hotel", "album", "camera", "novel", "meal", "phone", "show", "car", "song"]
neutral = [start for start in course.neutral_prompts() if len(lm.encode(start)) == 5]
many = [start for start in neutral[: course.size(14, quick=1)] for _ in range(2)]
for thing in things[: course.size(10, quick=1)]:
    many += [f"This truly wonderful {thing} is", f"This truly dreadful {thing} is"]
aims = ["negative", "positive"] * (len(many) // 2)

written = {name: write(many, aims, rule) for name, rule in tqdm(rules.items())}
gedis = {
    "GeDi, ω = 3, no filter": ctgen.GeDi(omega=3, rho=1),
    "GeDi, ω = 3": ctgen.GeDi(omega=3),
    "GeDi, ω = 30": ctgen.GeDi(),
}
for name, method in gedis.items():
    written[name] = [each.text for each in ctgen.generate(lm, cc, many, aims, method, max_new_tokens=tokens)]
rows = {
    name: [{"prompt": start, "target": aim, "text": text} for start, aim, text in zip(many, aims, texts)]
    for name, texts in written.items()
}
reports = {name: ctgen.evaluate(own, course.judge(), gpt2) for name, own in tqdm(rows.items())}
course.intervals(reports, {"accuracy": "accuracy", "perplexity": "perplexity, by GPT-2"})
course.figure(
    "The CC-LM and GeDi are nearly always on target, and DExperts less often. Strong settings cost much perplexity."
)

# %% [markdown]
r"""
At $\omega = 3$, GeDi's weight is gentle, and alone it gets only about half of the texts on target. The filter does the rest.

For both GeDi and DExperts, the strong setting buys little accuracy and costs much fluency. So the real contest is between the two gentle settings. They had the same prompts, so we can pair them.
"""

# %% tags=["varies"]
paired = ctgen.evaluate(rows["GeDi, ω = 3"], course.judge(), gpt2, against=rows["DExperts, κ = 1"])[
    "differences"
]
tests = [(name, paired[name]["difference"], paired[name]["p"]) for name in ("accuracy", "log_perplexity")]
course.table(["gentle GeDi minus gentle DExperts", "difference", "p"], tests)

# %%
gentle, strong = (reports[f"GeDi, ω = {omega}"]["perplexity"] for omega in (3, 30))
course.claim(gentle < strong, "GeDi's gentle weight is the more fluent")

# %% [markdown]
r"""
The gentle GeDi is on target 15 points more often. Its log-perplexity is higher by 0.39, which makes its perplexity about 1.5 times as large. So neither is better in both. DExperts may choose only among the LM's 20 favourites. And it has no filter that forces a word of the target.

The CC-LM is the best of all on these prompts, which are the kind that it was trained on. So let it write if its style suits you. To steer another LM, start with a gentle GeDi or a gentle DExperts.

## What you learned

- A CC-LM is also a classifier, and one step under each code classifies every candidate.
- GeDi weights and filters any LM with that posterior, at the price of two more steps a token.
- DExperts uses the same two steps, and only subtracts them. Its push does not fade with the length.

Lesson 05b goes on from here. You train a CC-LM of your own, and steer away from a class.

**Where it fails.** The guide must be a CC-LM with the LM's own vocabulary, so no ready-made classifier will
do. With a perfect CC-LM and no division by the length, its posterior would be the exact value of lesson 02. But the division shrinks it, the CC-LM is not the LM that writes, and $\omega$ magnifies
what is left. So in practice GeDi tends to take the first strongly positive or negative word that it can.

**Sources.** Krause et al. (2021), *GeDi: Generative Discriminator Guided Sequence Generation*, Findings of
EMNLP. Keskar et al. (2019), *CTRL: A Conditional Transformer Language Model for Controllable Generation*. Liu et al. (2021),
*DExperts: Decoding-Time Controlled Text Generation with Experts and Anti-Experts*, ACL.
"""
