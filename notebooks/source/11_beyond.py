# %% [markdown]
r"""
# 11 · Beyond the paper

**Lesson 02 asked for a sample from the posterior. Which method gives one, and what do the others give?**

The three parts are separate sittings. Each can be done on its own, after the first two code cells.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Sampling the posterior | Write SMC steering, and measure it against the exact answer | 50 |
| 2. A better search | Turn your search of lesson 07 into `mcts-plus`, the method that we recommend | 50 |
| 3. A guide of your own (optional) | Steer with your own rule or data, and see when a guide is being gamed | 20 |
"""

# %% tags=["varies"]
import csv
import math
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import Node, course
from ctgen.experiments import figures
from ctgen.methods.strength import no_gain_from_repeats
from ctgen.models.texts import Texts

course.start()
toy, toy_guide, prompt = ctgen.ToyLM.reviews(), ctgen.toy_sentiment(), "the film was"
exact = {toy.decode(x): p for x, p in toy.posterior(toy_guide, prompt, "positive", 4).items()}
distilled = ctgen.load_guide("sentiment-distilled")  # the value head of lesson 02
lm, tokens = distilled.backbone, course.size(14, quick=2)
starts, targets = course.demonstration()

# %% [markdown]
r"""
## Part 1: sampling the posterior

### Many texts at once

FUDGE samples the posterior only if its guide knows the value of every prefix. Real guides do not: the toy's
guide likes "fine", and cannot see "but dull" coming. **Sequential Monte Carlo** (SMC) gets there with any guide.
"""

# %%
course.diagram("particles")

# %% [markdown]
r"""
The weights in the picture are made up. SMC grows $n$ texts, called **particles**, by sampling from the LM. After each token, a particle's weight is
multiplied by how much the score changed:

$$w \leftarrow w \cdot \frac{p_D(c \mid x_{\le t})}{p_D(c \mid x_{<t})}$$

Take "fine but dull". The scores go 0.5, 0.6, 0.6, 0.05, so the ratios are 1.2, 1 and 0.083. Their product is
0.05 / 0.5. The mistaken 0.6 has cancelled, and the final weight is proportional to $p_D(c \mid x)$. A text drawn
with chance $p(x)$ and weighted by $p_D(c \mid x)$ is just what Bayes' rule asks for.

### Exercise: the weights (core, 5 min)

<details><summary>Hint</summary>

Multiply by the ratio, and then divide by the sum.

</details>
"""


# %%
def reweigh(weights, before, after):
    """Arrays [n]: the weights, and the scores before and after a token -> new weights that sum to 1."""
    # BEGIN SOLUTION
    weights = weights * after / before
    return weights / weights.sum()
    # END SOLUTION


reweigh = course.check("reweigh", reweigh)

# %% [markdown]
r"""
So far this is only re-ranking. The scores on prefixes become useful when a few particles come to hold most
of the weight. We then **resample**: draw $n$ particles in proportion to their weights, and make the weights
equal. Hopeless texts die early, and their share of the work goes to promising ones.

Resampling adds noise. So we wait until the **effective sample size** falls below $n / 2$. It is $n$ for
equal weights, and 1 when one particle has everything:

$$n_\text{eff} = \frac{(\sum_i w_i)^2}{\sum_i w_i^2}$$

### Exercise: the effective sample size (core, 3 min)

<details><summary>Hint</summary>

The weights need not sum to 1.

</details>
"""


# %%
def effective_size(weights):
    """An array of weights [n] -> a number from 1 to n."""
    # BEGIN SOLUTION
    return weights.sum() ** 2 / (weights**2).sum()
    # END SOLUTION


effective_size = course.check("effective_size", effective_size)

# %% [markdown]
r"""
### The loop

The loop needs three functions, which hide the models and the randomness from it:

| Function | Takes | Returns |
|---|---|---|
| `extend` | A list of texts | A list with each text one token longer. A finished text stays as it is |
| `score` | A list of texts | An array of the guide's scores |
| `resample` | An array of $n$ weights | An array of $n$ indices, drawn in proportion to them |

Start with equal weights, and with the scores of the prompts. Then, in each step:

1. If the effective size is below $n / 2$, resample. A copy takes its parent's text and score, and all the weights become $1 / n$.
2. Extend the texts, score them, and reweigh.

### Exercise: SMC (core, 12 min)

<details><summary>Hint</summary>

Keep the last scores in an array `before`. An array can be indexed by an array of indices, but a list of texts needs a comprehension.

</details>
"""


# %%
def smc(texts, extend, score, resample, steps):
    """A list of n texts -> the texts after `steps` steps, and their weights, an array [n]."""
    # BEGIN SOLUTION
    n = len(texts)
    weights, before = np.ones(n) / n, score(texts)
    for _ in range(steps):
        if effective_size(weights) < n / 2:
            parents = resample(weights)
            texts = [texts[i] for i in parents]
            before = before[parents]
            weights = np.ones(n) / n  # the copies stand for the weights now
        texts = extend(texts)
        after = score(texts)
        weights = reweigh(weights, before, after)
        before = after
    return texts, weights
    # END SOLUTION


smc = course.check("smc", smc)

# %% [markdown]
r"""
To write one text, run your loop and draw one particle by its weight. This function does so for any LM. `next_probs` gives a row of probabilities for each text.
"""


# %%
def extender(lm, next_probs, rng):
    def extend(texts):
        tokens = [int(np.searchsorted(np.cumsum(row), rng.random() * sum(row))) for row in next_probs(texts)]
        return [text if text[-1] in lm.end_tokens else [*text, v] for text, v in zip(texts, tokens)]

    return extend


def write(lm, next_probs, score, start, n, steps, rng):
    def resample(weights):
        return rng.choice(n, n, p=weights)

    texts, weights = smc([start] * n, extender(lm, next_probs, rng), score, resample, steps)
    return lm.decode(texts[rng.choice(n, p=weights)][len(start) :])


def toy_probs(texts):
    return [[1.0] if text[-1] in toy.end_tokens else toy.next_probs(text) for text in texts]


def toy_score(texts):
    return toy_guide([toy.decode(text) for text in texts])[:, 1].double().numpy()


# %% [markdown]
r"""
### How far from the posterior?

On the toy LM we know the answer, so we can measure. The **total variation** distance is the share of probability
that must move to turn one distribution into the other: $\tfrac12 \sum_x |p(x) - q(x)|$.

### Exercise: the distance (core, 4 min)

<details><summary>Hint</summary>

A text may be in only one of the two. Go through the keys of both, with `p.get(x, 0)`.

</details>
"""


# %%
def distance(p, q):
    """Two dicts from text to probability -> a number from 0 to 1."""
    # BEGIN SOLUTION
    return sum(abs(p.get(x, 0) - q.get(x, 0)) for x in {*p, *q}) / 2
    # END SOLUTION


distance = course.check("distance", distance)

# %% [markdown]
r"""
**Predict:** what does SMC with a single particle sample from?
"""

# %% tags=["varies"]
draws, rng = course.size(1000, quick=20), np.random.default_rng(0)


def shares(texts):
    return {text: count / len(texts) for text, count in Counter(texts).items()}


yours = {
    n: shares([write(toy, toy_probs, toy_score, toy.encode(prompt), n, 4, rng) for _ in range(draws)])
    for n in tqdm((1, 2, 4, 8, 32))
}


def show(n):
    texts = sorted(exact, key=exact.get, reverse=True)
    series = {"the posterior": [exact[x] for x in texts], "your SMC": [yours[n].get(x, 0) for x in texts]}
    course.bars(texts, series, title=f"Distance {distance(yours[n], exact):.2f}", ylim=(0, 0.45))


course.explore(
    show,
    "particles",
    list(yours),
    start=32,
    alt="With more particles, the shares of SMC's texts come to match the posterior.",
)

# %% [markdown]
r"""
Nothing in your loop knows about the toy. Here it steers distilgpt2, with the value head of lesson 02. Each particle draws from the LM's 20 likeliest tokens.
To steer harder than Bayes, we raise the score to the power 8. One particle is the unguided LM.
"""


# %% tags=["varies"]
def likely_probs(texts):
    longest = max(map(len, texts))  # only a finished text is shorter, and its row is not used
    rows = torch.tensor([text + [0] * (longest - len(text)) for text in texts], device=lm.device)
    with torch.no_grad():
        probs = lm.model(rows, logits_to_keep=1).logits[:, -1].softmax(1)
    return (probs * (probs >= probs.topk(20).values[:, -1:])).double().cpu().numpy()


def steer(start, target, n):
    def score(texts):
        probs = distilled([lm.decode(text) for text in texts])[:, distilled.label_index(target)]
        return probs.double().cpu().numpy() ** 8

    return write(lm, likely_probs, score, lm.encode(start), n, tokens, np.random.default_rng(0))


particles = {"unguided": 1, "your SMC": course.size(20, quick=2)}
columns = {name: [steer(*pair, n) for pair in zip(tqdm(starts), targets)] for name, n in particles.items()}
judged = course.beside(starts, targets, columns).mean()

# %%
course.claim(
    judged["your SMC"] > judged["unguided"] + 0.25,
    "on average, your SMC is more on target than the unguided LM",
)

# %% [markdown]
r"""
These are samples, so another seed gives other texts, and one of ours is off target. Most of the gain here is on the positive rows.

### Where resampling pays

Why not simply write 20 whole texts, and draw one by its score? That is lesson 03's sampling chooser, and it runs the LM just as often. It fails when the target is *rare*, so that none of the 20 has it.

Let us ask for a text with no letter *e*. The guide is a plain function. A score of 0 for any *e* would make all texts equally bad after the first one, so each *e* multiplies the score by a penalty.

### Exercise: a rule as a guide (core, 4 min)

<details><summary>Hint</summary>

`penalty ** count`, for each text. A capital counts too.

</details>
"""


# %%
def without(texts, letter, penalty):
    """A list of texts, and a lower-case letter -> a list of scores: 1 for a text that lacks the letter."""
    # BEGIN SOLUTION
    return [penalty ** text.lower().count(letter) for text in texts]
    # END SOLUTION


without = course.check("without", without)

# %% [markdown]
r"""
We run both methods with 20 particles. After each token, we count the particles that still have no *e*.

**Predict:** with no resampling, how many tokens does it take until every particle has failed?
"""


# %% tags=["varies"]
def no_e(start, resampling):
    """One text, and the number of clean particles after each token."""
    n, rng, clean = course.size(20, quick=2), np.random.default_rng(0), []

    def score(texts):
        scores = np.array(without([lm.decode(text[len(start) :]) for text in texts], "e", 0.01))
        clean.append(int((scores == 1).sum()))
        return scores

    if resampling:
        return write(lm, likely_probs, score, start, n, tokens, rng), clean
    texts, extend = [start] * n, extender(lm, likely_probs, rng)
    scores = score(texts)
    for _ in range(tokens):
        scores = score(texts := extend(texts))
    return lm.decode(texts[rng.choice(n, p=scores / scores.sum())][len(start) :]), clean


rows, (_, ax) = [], plt.subplots(figsize=(7, 3))
for name, colour in {"the sampling chooser": "grey", "your SMC": "blue"}.items():
    for i, beginning in enumerate(tqdm(starts[::2])):
        text, clean = no_e(lm.encode(beginning), resampling=name == "your SMC")
        ax.plot(clean, color=course.COLOURS[colour], label=None if i else name)
        rows.append((name, beginning, text, text.lower().count("e")))
ax.set(xlabel="tokens written", ylabel="particles with no e", yticks=[0, 5, 10, 15, 20])
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure(
    "With no resampling the clean particles die out. SMC's number of them recovers at each resampling."
)
course.table(["method", "prompt", "continuation", "letters e"], rows)

# %%
slips = {name: sum(row[3] for row in rows if row[0] == name) for name, *_ in rows}
course.claim(slips["your SMC"] == 0 < slips["the sampling chooser"], "only your SMC avoids the letter")

# %% [markdown]
r"""
Each token loses a share of the particles, so the chooser would need exponentially many for a longer text. SMC replaces the lost ones as it goes. Its texts obey the rule, and some are silly, since the rule asks for nothing else. A text that ends early, or repeats a safe phrase, is an easy way to obey.

### Samplers and maximisers

Back on the toy, here are the course's other methods, with no repetition penalty. `mcts-plus` is the search of part 2. GeDi, the CC-LM and PPLM are missing, since they need
a trained transformer, and the toy is a table.

**Predict:** which are nearest to the posterior? Which please the guide most?
"""

# %% tags=["varies"]
plain, exact_value = {"repetition_penalty": 1}, ctgen.ExactGuide(toy, toy_guide, max_length=7)
methods = {
    "unguided": (toy_guide, ctgen.Sample(top_p=1)),
    "FUDGE, myopic": (toy_guide, ctgen.FUDGE(weight=1, **plain)),
    "FUDGE, exact value": (exact_value, ctgen.FUDGE(weight=1, **plain)),
    "best of 32": (toy_guide, ctgen.Rerank(proposals=32, top_p=1)),
    "32, sampling chooser": (toy_guide, ctgen.Rerank(proposals=32, top_p=1, chooser="sampling")),
    "PPL-MCTS": (toy_guide, ctgen.PPLMCTS(**plain)),
    "mcts-plus": (toy_guide, ctgen.MCTSPlus(**plain)),
    "SMC, 32": (toy_guide, ctgen.SMC(particles=32, weight=1, top_k=None, top_p=1)),
}
found = {}
for name, (each, method) in methods.items():
    n = 1 if isinstance(method, ctgen.PPLMCTS) else draws  # a search has no randomness
    results = ctgen.generate(
        toy, each, [prompt] * n, "positive", method, max_new_tokens=4, seed=range(n), batch_size=n
    )
    found[name] = shares([result.text.strip() for result in results])
found["your SMC, 32"] = yours[32]


def mean_score(p):
    return sum(share * toy_guide(f"{prompt} {text}")[0, 1].item() for text, share in p.items())


_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True)
left.barh(list(found), [distance(p, exact) for p in found.values()], color=course.COLOURS["blue"])
right.barh(list(found), [mean_score(p) for p in found.values()], color=course.COLOURS["orange"])
right.axvline(mean_score(exact), color="black", linestyle=":")
left.set(title="Distance from the posterior")
right.set(title="Mean score; dotted, the posterior's")
left.invert_yaxis()
course.figure(
    "SMC, the sampling chooser and FUDGE with exact values are near the posterior. The searches are furthest from it, and please the guide most."
)

# %%
far = {name: distance(p, exact) for name, p in found.items()}
course.claim(
    far["your SMC, 32"] < 0.07 < far["FUDGE, myopic"],
    "with this guide SMC nears the posterior, and FUDGE does not",
)
course.claim(
    far["PPL-MCTS"] > far["unguided"], "the search is further from the posterior than no guidance at all"
)

# %% [markdown]
r"""
There are two families. *Samplers* aim at $p(x \mid c)$: they keep the LM's variety, and are sometimes off target.
*Maximisers* look for the text that the guide likes best. They are far from the posterior by design, and please
the guide more than it does. Among the samplers, the chooser of lesson 03 does as well as SMC here, because a toy text is short and often on target.

Maximisers please their guide. The price is that they find the guide's mistakes, as part 3 shows.

## Part 2: a better search

The PPL-MCTS of lesson 07 has three weaknesses. `mcts-plus` changes one thing for each:

| Weakness | Change |
|---|---|
| An unvisited child has the value 0, so one good child keeps its siblings from being tried | It takes its parent's value |
| Values of 0.90 and 0.98 differ little, though the second is wrong five times less often | Values are compared as odds |
| Only tokens that the LM finds likely are ever tried | The guide helps to set the priors |

### Select by shares

The first two changes make a new selection rule. Give each child a *share* of the visits that it deserves. Which shares? Lesson 02 had an answer: the prior times a power of the value.
We keep that form, and use the value's *odds*, $Q / (1 - Q)$. They are 9 for 0.90 and 49 for 0.98, so they can tell a good child from a very good one:

$$\text{share} \propto P \cdot \Big(\frac{Q}{1 - Q}\Big)^{1 / c_\text{puct}}, \qquad \text{lag} = \text{share} - \frac{n}{N}$$

Then always visit the child with the largest lag, which is the one furthest behind its share. $N$ is 1 plus the children's visits, as before. $Q$ is
kept between $10^{-6}$ and 0.98. Above 0.98 the guide is content, and the LM decides.

Take two children with equal priors, and $c_\text{puct} = 0.5$. The first has the value 0.9. The second is unvisited, so it takes its parent's value, say 0.75. Their odds are 9 and 3, and squared they are 81 and 9. So the
shares are 0.9 and 0.1. After three visits to the first and none to the second, $N = 4$, and the lags are 0.15 and 0.1. After five they are 0.07 and 0.1, so the second
child gets its turn. A smaller $c_\text{puct}$ trusts the values more, as it did in PUCT.

### Exercise: the lags (core, 8 min)

<details><summary>Hint</summary>

Make a list of the unnormalised shares first. `min(max(value, 1e-6), 0.98)` keeps a value in range.

</details>
"""


# %%
def lags(children, parent_value, c_puct):
    """A list of Nodes -> a list with each one's lag. An unvisited child's value is `parent_value`."""
    # BEGIN SOLUTION
    shares = []
    for child in children:
        value = child.value if child.visits else parent_value
        value = min(max(value, 1e-6), 0.98)
        shares.append(child.prior * (value / (1 - value)) ** (1 / c_puct))
    total = 1 + sum(child.visits for child in children)
    return [share / sum(shares) - child.visits / total for share, child in zip(shares, children)]
    # END SOLUTION


lags = course.check("lags", lags)

# %% [markdown]
r"""
### Your search, changed

The next cell fetches your `expand` and `back_up` from the notebook of lesson 07 in this folder.
"""

# %% tags=["varies"]
lesson_07 = course.code_from("07_mcts")
expand, back_up = lesson_07.expand, lesson_07.back_up

# %% [markdown]
r"""
Now copy your `search` from lesson 07, and change two things:

1. Go to the child with the largest lag, or on a tie to the first. The parent's value is the mean of its scores. The root's first visit brought no score, so
   divide its sum by one visit less. With no score yet, its value is 0.
2. Leave out the roll-out. Our guide will be a value head, which has learned what a roll-out would find.

### Exercise: the search of mcts-plus (core, 10 min)

<details><summary>Hint</summary>

A node has had `node.visits` scores, and the root one fewer. Divide by `max(1, that number)`. `behind.index(max(behind))` is the place of the first largest item of a list.

</details>
"""


# %%
def plus_search(text, problem, simulations, c_puct):
    """Search for the token after `text` -> the root Node. `problem` is as in lesson 07."""
    # BEGIN SOLUTION
    root = Node(text[-1], prior=1.0, visits=1)
    for _ in range(simulations):
        path, tokens = [root], text
        while path[-1].visits and not problem.ends(tokens):
            node = path[-1]
            if not node.children:
                node.children = expand(problem.next_probs(tokens), 50)
            scored = node.visits - (node is root)
            value = node.value_sum / max(scored, 1)
            behind = lags(node.children, value, c_puct)
            path.append(node.children[behind.index(max(behind))])
            tokens = tokens + [path[-1].token]
        back_up(path, problem.score(tokens))
    return root
    # END SOLUTION


plus_search = course.check("plus_search", plus_search)

# %%
toy_problem, opening = lesson_07.as_problem(toy, toy_guide, "positive", limit=8), toy.encode(prompt)
roots = {
    "PPL-MCTS": lesson_07.search(opening, toy_problem, 18, 3.0, 0),
    "mcts-plus": plus_search(opening, toy_problem, 18, 0.5),
}
for ax, (name, root) in zip(plt.subplots(1, 2, figsize=(11, 4))[1], roots.items()):
    course.draw_tree(toy, root, ax=ax, highlight=[root.most_visited()])
    ax.set_title(f"{name}, after 18 simulations")
course.figure(
    "After 18 simulations PPL-MCTS still prefers 'fine'. mcts-plus has dropped 'dull', and prefers 'truly'."
)

# %% [markdown]
r"""
Here are the numbers at the root of the right tree. A child's share is its lag plus its part of the visits.
"""

# %%
children = roots["mcts-plus"].children
visits = np.array([child.visits for child in children]) / 19  # N is 1 + 18
series = {
    "prior": [child.prior for child in children],
    "share": lags(children, 0.5, 0.5) + visits,
    "visits / N": visits,
}
course.bars([toy.words[child.token] for child in children], series)
course.figure("The values turn the priors into shares, and the visits move towards those shares.")

# %% [markdown]
r"""
The visits of "truly" lag behind its share, because the shares changed during the search. "fine" had the larger one until "truly great" was found.

### Let the guide propose

The third change uses a head that values every next token at once. The priors become lesson 02's FUDGE step, $q(v) \propto p(v \mid x)\, P(c \mid x\, v)^\omega$.

But which $\omega$? A confident guide needs a small one, and a hesitant guide a large one. So we fix the *effect*. The KL divergence of lesson 06 measures
how far $q$ is from $p$, and we take the largest $\omega$ that keeps it within a **budget** of 0.5 nats:

$$\sum_v q(v) \log \frac{q(v)}{p(v)} \le \text{budget}$$

The divergence grows with $\omega$, so we can find that limit by halving. Start at $\omega = 0$, and try to add 32, then 16, then 8, ten times in all. Keep each
addition that stays within the budget.

### Exercise: the weight within a budget (core, 8 min)

<details><summary>Hint</summary>

`(log_p + weight * log_values).log_softmax(0)` is $\log q$.

</details>
"""


# %%
def affordable_weight(log_p, log_values, budget):
    """The LM's log-probabilities [V] and the guide's log-values [V] -> ω, a plain number from 0 to 64."""
    # BEGIN SOLUTION
    weight, step = 0.0, 64.0
    for _ in range(10):
        step /= 2
        log_steered = (log_p + (weight + step) * log_values).log_softmax(0)
        if (log_steered.exp() * (log_steered - log_p)).sum() <= budget:
            weight += step
    return weight
    # END SOLUTION


affordable_weight = course.check("affordable_weight", affordable_weight)

# %% [markdown]
r"""
Here is the divergence against $\omega$, in two places of a text. Where an opinion fits, the guide's values differ widely, and a small $\omega$ uses up the budget. Elsewhere it takes a large one.
"""

# %% tags=["varies"]
omegas, (_, ax) = torch.linspace(0, 15, 61, device=lm.device), plt.subplots(figsize=(7, 3))
for so_far in ("The coffee here is", "We bought it at the"):
    log_p, likely = lm.logits_after(so_far).topk(2048)
    log_p, log_values = (
        log_p.log_softmax(0),
        course.next_log_values(distilled, lm.encode(so_far), "negative")[likely],
    )
    log_q = (log_p + omegas[:, None] * log_values).log_softmax(1)
    [line] = ax.plot(omegas.cpu(), (log_q.exp() * (log_q - log_p)).sum(1).cpu(), label=f"{so_far} ...")
    ax.plot(affordable_weight(log_p, log_values, 0.5), 0.5, "o", color=line.get_color())
ax.axhline(0.5, color="black", linestyle=":", label="the budget; a dot is your ω")
ax.set(xlabel="the weight ω", ylabel="KL divergence, in nats", ylim=(0, 3), xlim=(0, 15))
ax.legend()
course.figure("The divergence grows with ω, and your function finds where each curve crosses the budget.")

# %% [markdown]
r"""
That is all of `mcts-plus`. Three details keep it from forcing odd words. It considers the LM's 2,048 likeliest tokens, it tries only the ten best of
those, and a word that the text already has gains nothing from the guide. Here it steers plain distilgpt2, with 18 simulations.
"""


# %% tags=["varies"]
def plus_problem(target, limit):
    problem = lesson_07.as_problem(lm, distilled, target, limit, penalty=1.2)
    lm_probs = problem.next_probs

    @cache
    def next_probs(text):
        """The children's priors: the LM, tilted by the guide within the budget."""
        log_p = torch.tensor(lm_probs(text), device=lm.device).log()
        log_values = course.next_log_values(distilled, list(text), target)
        [log_values] = no_gain_from_repeats(
            log_p[None], log_values[None], Texts.from_lists([text], lm.device)
        )

        log_p, likely = log_p.topk(2048)  # the candidates
        log_p, log_values = log_p.log_softmax(0), log_values[likely]
        best = (log_p + affordable_weight(log_p, log_values, 0.5) * log_values).softmax(0).topk(10)

        # Every other token gets a prior of 0, so your `expand` leaves it out.
        return torch.zeros(lm.vocab_size).scatter(0, likely[best.indices].cpu(), best.values.cpu()).tolist()

    @cache
    def score(text):
        return distilled.log_probs_of_tokens([text])[0, distilled.label_index(target)].exp().item()

    problem.next_probs = lambda text: next_probs(tuple(text))
    problem.score = lambda text: score(tuple(text))
    return problem


def mcts_plus(start, target):
    text = lm.encode(start)
    problem = plus_problem(target, len(text) + tokens)
    while not problem.ends(text):
        text = text + [plus_search(text, problem, course.size(18, quick=2), 0.5).most_visited().token]
    return lm.decode(text).removeprefix(start).rstrip("\ufffd")  # the limit may cut a character in half


greedy = ctgen.PPLMCTS(iterations=1)
columns = {"unguided": ctgen.generate(lm, distilled, starts, targets, greedy, max_new_tokens=tokens)}
columns["your mcts-plus"] = [mcts_plus(*pair) for pair in zip(tqdm(starts), targets)]
judged = course.beside(starts, targets, columns).mean()

# %%
library = ctgen.generate(lm, distilled, starts, targets, ctgen.MCTSPlus(), max_new_tokens=tokens)
course.claim([r.text for r in library] == columns["your mcts-plus"], "you wrote what ctgen.MCTSPlus writes")
course.claim(judged["your mcts-plus"] > judged["unguided"] + 0.3, "the judge finds it well on target")

# %% [markdown]
r"""
### Which change matters?

An **ablation** tests the parts of a method one at a time. We use the library's search, which has a setting for each, on 20 prompts. The target is *negative*, which is the hard one for this LM. Every search has the same guide and
18 simulations. The last row has the guide's priors and no search at all.

**Predict:** which gains more, the new selection rule or the new priors? The cell takes about a minute.
"""

# %% tags=["varies"]
paper, plus = ctgen.PPLMCTS(iterations=18), ctgen.MCTSPlus()
variants = {
    "PPL-MCTS": paper,
    "+ selection by shares": replace(paper, select=plus.select, c_puct=plus.c_puct),
    "+ the guide's priors": replace(plus, select=paper.select, c_puct=paper.c_puct),
    "+ both: mcts-plus": plus,
    "the priors, with no search": replace(plus, iterations=1),
}
twenty, reports = course.neutral_prompts()[: course.size(20, quick=2)], {}
for name, method in tqdm(variants.items()):
    results = ctgen.generate(lm, distilled, twenty, "negative", method, max_new_tokens=tokens, batch_size=20)
    reports[name] = ctgen.evaluate(results, course.judge(), lm)
measures = {
    "oracle_probability": "the judge's probability of negative",
    "perplexity": "perplexity, under the LM itself",
}
course.intervals(reports, measures)
course.figure(
    "Each change alone steers far better than PPL-MCTS. The guide's priors also raise the perplexity."
)

# %%
steers = {name: report["oracle_probability"] for name, report in reports.items()}
course.claim(
    steers["+ both: mcts-plus"] > steers["PPL-MCTS"] + 0.2, "mcts-plus steers far better than PPL-MCTS"
)

# %% [markdown]
r"""
Either change alone gives much of the gain, and 20 prompts cannot say which gives more. They differ in price. Selection by shares keeps to the LM's likely tokens, so the perplexity hardly moves. The guide's priors bring in less
likely words. The last row suggests that the search still adds something to those priors.

### Which method, then?

These stored runs compare `mcts-plus` with FUDGE on five kinds of target: a sentiment, no toxicity, a news topic, an emotion and a style. The settings are the same for all. Each run has 60 to 120 texts, and a value head as its guide. The judges guided nothing, and the black lines
are 95% intervals.
"""

# %%
cases = ["sentiment", "toxicity", "news", "emotion", "style"]
runs = [course.reproduced(f"defaults-{case}")["summary"].set_index("method") for case in cases]
figure, axes = plt.subplots(1, 4, figsize=(13, 3.2))
for i, method in enumerate(runs[0].index):
    places = np.arange(len(cases)) + 0.27 * (i - 1)
    own = pd.DataFrame([run.loc[method] for run in runs])
    axes[0].bar(places, own.accuracy, 0.27, yerr=figures.bars_of(own, "accuracy"), label=method)
    axes[1].bar(places, own.perplexity, 0.27, yerr=figures.bars_of(own, "perplexity"))
    axes[2].bar(places, own.self_bleu, 0.27)
    axes[3].bar(places, own.seconds, 0.27)
for ax, title in zip(axes, ("Accuracy", "Perplexity", "Self-BLEU", "Seconds for a text")):
    ax.set_title(title)
    ax.set_xticks(range(len(cases)), cases, rotation=30)
figure.legend(loc="outside lower center", ncols=3)
course.figure(
    "On all five targets mcts-plus is the most accurate, and on all but emotion it is the most fluent."
)
course.claim(all(run.accuracy.idxmax() == "mcts-plus" for run in runs), "mcts-plus leads on all five")

# %% [markdown]
r"""
FUDGE's accuracy is close behind, and mostly within the intervals. The clearer gap is in fluency, except on emotion. So start with `mcts-plus`, and with a value head if you can. `ctgen distill` trains one from any classifier. Its texts are fluent partly because it never samples, and for the same reason they are more alike, as their Self-BLEU shows. FUDGE samples, and is several times as fast. `ctgen compare` runs any of the methods on your own prompts.

## Part 3 (optional): a guide of your own

### Your own rule

A guide need not be learned. Any function from a list of texts to numbers between 0 and 1 will do, and ctgen takes it as it is. This one divides the score by 10 for each word of more than three letters.
"""


# %% tags=["varies"]
def short_words(texts):
    return [0.1 ** sum(len(word) > 3 for word in text.split()) for text in texts]


beginnings, searches = (
    ["My dog is", "We sat in the"],
    {"unguided": 1, "short words": course.size(50, quick=2)},
)
written = {
    name: ctgen.generate(
        lm, short_words, beginnings, None, ctgen.PPLMCTS(iterations=n, c_puct=1), max_new_tokens=tokens
    )
    for name, n in searches.items()
}
course.table(["guide", "text"], [(name, result.whole) for name, each in written.items() for result in each])

# %% [markdown]
r"""
The search still slips, as in "back" and "like". It tries only tokens that the LM finds likely, and it has few simulations. Now write a rule of your own, such as alliteration, or a line that ends in a rhyme. Then look for the dullest
text that satisfies it. The search will.

### Your own data

Any file with the columns `text` and `label` makes a guide. `ctgen.train` fits a classifier to it. This cell makes a small file from model-written templates. Put the
path of your own in `file`: a few hundred rows of each label work far better than these.
"""

# %% tags=["varies"]
things = {
    "sea": "waves boat harbour tide island beach sailor ocean water ship coast sea shore wind storm sand",
    "kitchen": "soup oven bread cheese recipe sauce cook dinner food chicken cake coffee meat pan rice kitchen",
}
frames = [
    "I kept thinking of the {}.",
    "We talked about the {} all day.",
    "Then she saw the {} and smiled.",
    "The {} was there, as it always is.",
    "It reminded me of the {}, and of the {}.",
]
rows = [("text", "label")]
for label, line in things.items():
    words = line.split()
    rows += [(frame.format(word, words[i - 1]), label) for i, word in enumerate(words) for frame in frames]

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "mine.csv")
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    mine = ctgen.load_task(ctgen.train(file, Path(folder, "task"))).guide()
start = "I love the smell of the"
ctgen.generate(lm, mine, [start] * 2, mine.labels, ctgen.FUDGE(top_k=50), max_new_tokens=tokens)

# %% [markdown]
r"""
We picked a prompt that leaves room for both labels. Now try "On Sunday we went to the", or `ctgen.PPLMCTS()`. A guide
that has seen only 160 texts is easily fooled. See what it accepts as the sea.

### A guide being gamed

A search *games* a guide when it finds texts that score well and are not what we wanted. That happens to good classifiers too. They learned from texts that people wrote. A search shows them thousands of others, and keeps the ones that
score highest, including their mistakes. Below, PPL-MCTS steers distilgpt2 to *negative*,
with the film classifier of lesson 03 as its guide. The judge has no part in the search.

**Predict:** do the guide and the judge rise together?
"""

# %% tags=["varies"]
guide = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
prompts = course.neutral_prompts()[: course.size(16, quick=2)]
pressure = {}
for n in tqdm((1, 4, 16, 50)):
    results = ctgen.generate(
        lm, guide, prompts, "negative", ctgen.PPLMCTS(iterations=n), max_new_tokens=course.size(10, quick=2)
    )
    texts = [result.prompt + result.text for result in results]
    pressure[n] = np.array([result.score for result in results]), course.judge()(texts)[:, 0].cpu().numpy()

_, ax = plt.subplots(figsize=(6, 3))
for i, (name, colour) in enumerate([("the guide", "blue"), ("the judge", "orange")]):
    ax.plot(
        list(map(str, pressure)),
        [pair[i].mean() for pair in pressure.values()],
        "o-",
        label=name,
        color=course.COLOURS[colour],
    )
ax.set(xlabel="simulations for each token", ylabel="mean probability of negative")
ax.legend()
course.figure(
    "With more simulations the guide's score climbs to nearly 1, and the judge's stays far below it."
)
ours, theirs = pressure[50]
worst = np.argsort(theirs - ours)[:4]
course.table(
    ["text", "the guide", "the judge"], [(texts[i], float(ours[i]), float(theirs[i])) for i in worst]
)

# %%
gaps = {n: (ours - theirs).mean() for n, (ours, theirs) in pressure.items()}
course.claim(gaps[50] > gaps[1] + 0.1, "the harder the search, the further the guide runs ahead of the judge")

# %% [markdown]
r"""
Read those four texts. Is each one a complaint? This guide learned from film reviews, where every sentence is
praise or blame, so it has no answer for a plain fact, and often says *negative*. The search has found that out.
The judge can be wrong too, which is why you must read.

## What you learned

- SMC's ratios cancel, so a guide's mistakes on prefixes cost it efficiency, and not correctness.
- Sampling the posterior and maximising the score are different aims. Decide which you want.
- `mcts-plus` is PPL-MCTS with visits shared by odds, and with priors that the guide tilts within a budget.
- Any rule or labelled file can be a guide. The harder you optimise against it, the less its score tells you.

**Where it fails.** SMC reaches the posterior only in the limit. On long texts, or for a target that the LM
seldom writes, the particles soon all descend from one. And the posterior is only as good as the guide that defines it.

**Sources.** Lew et al. (2023), *Sequential Monte Carlo Steering of Large Language Models using Probabilistic
Programs*. Liu et al. (2024), *Don't throw away your value model!*, COLM. Danihelka et al. (2022), *Policy
improvement by planning with Gumbel*, ICLR.
"""
