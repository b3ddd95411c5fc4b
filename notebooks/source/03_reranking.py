# %% [markdown]
r"""
# 03 · Re-ranking

**Why not let the model write fifty texts, and keep the best?**

After this lesson you have written re-ranking from start to end, with the score and the three choosers that the course's main paper compares. That paper is by Chaffin, Claveau and Kijak (2022), and you will build its own method, PPL-MCTS, in lesson 07. You can draw the paper's α curve, explain
why it rises late, and choose an α. The method takes 40 minutes, and the curve 20.
"""

# %% tags=["varies"]
from collections import Counter
from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
import transformers
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.evaluation.pools import judged_pools

course.start()
lm = ctgen.load_lm("distilbert/distilgpt2")
guide = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
N, STEPS = course.size(50, quick=4), course.size(12, quick=2)
course.diagram("reranking")

# %% [markdown]
r"""
## Propose, then choose

Lesson 02's myopic rule went wrong because it asked the guide about a text that the LM would then go on to change. Re-ranking asks only when the LM has finished. A **proposer**
draws a *pool* of texts from the LM, and a **chooser** takes one. Any classifier will do, and any LM that can sample. To save time, our texts are finished after twelve tokens, even in the middle of a sentence.

The proposer writes all $n$ texts together, as the rows of one tensor. In each step it draws a token for every row. It also adds up the log-probabilities of the tokens that it drew, since

$$\log p(x) = \sum_t \log p(x_t \mid x_{<t})$$

That sum is the text's **log-likelihood**. Three tokens with probabilities of 0.5, 0.1 and 0.2 give $\log 0.01 = -4.6$. Your function gets the models as one object, with a function in each of its fields:

| In `models` | Takes | Returns |
|---|---|---|
| `next_log_probs` | Tokens [n, T] | The log-probabilities of each row's next token, [n, V] |
| `draw_tokens` | Those log-probabilities | A random token for each row, [n] |

### Exercise: the proposer (core, 8 min)

<details><summary>Hint</summary>

`start.repeat(n, 1)` makes the rows. With the new tokens as a column, `new[:, None]`, `gather` picks their log-probabilities and `torch.cat` appends them.

</details>
"""


# %%
def sample_pool(start, models, n, steps):
    """The prompt's tokens [T] -> n texts [n, T + steps], and the log-likelihoods of their new tokens, [n]."""
    # BEGIN SOLUTION
    texts, log_likelihood = start.repeat(n, 1), 0
    for _ in range(steps):
        log_probs = models.next_log_probs(texts)
        new = models.draw_tokens(log_probs)[:, None]
        log_likelihood = log_likelihood + log_probs.gather(1, new)[:, 0]
        texts = torch.cat([texts, new], 1)
    return texts, log_likelihood
    # END SOLUTION


sample_pool = course.check("sample_pool", sample_pool)

# %% [markdown]
r"""
Now we connect it to distilgpt2. Each token is drawn from the 40 likeliest, which keeps out the absurd ones. The guide is a classifier of film reviews, and it gives each text a second number, $\log p_D(c \mid x)$.
Here are five texts from a pool of 50, with the target *positive*.
"""


# %% tags=["varies"]
def draw_index(probs):
    return int(torch.multinomial(probs, 1))


def real_models(target):
    """Good for one pool. The cache remembers the tokens that the LM has read, so it reads only the new ones."""
    read = transformers.DynamicCache()

    def next_log_probs(texts):
        logits = lm.model(texts[:, read.get_seq_length() :], read, logits_to_keep=1).logits[:, -1]
        logits[:, list(lm.end_tokens)] = -torch.inf  # so that all the texts have one length
        return logits.log_softmax(1)

    def draw_tokens(log_probs):
        best, candidates = log_probs.topk(40)
        return candidates.gather(1, torch.multinomial(best.exp(), 1))[:, 0]

    def log_guide(texts):
        return guide.log_probs([lm.decode(row) for row in texts.tolist()])[:, guide.label_index(target)]

    return SimpleNamespace(
        next_log_probs=next_log_probs, draw_tokens=draw_tokens, log_guide=log_guide, draw_index=draw_index
    )


def tokens_of(prompt):
    return torch.tensor(lm.encode(prompt), device=lm.device)


def describe(i):
    return lm.decode(pool[i].tolist()), log_likelihood[i].item(), log_guide[i].exp().item()


for_positive = real_models("positive")
pool, log_likelihood = sample_pool(tokens_of("I thought the movie was"), for_positive, N, STEPS)
log_guide = for_positive.log_guide(pool)
course.table(["text", "log p(x)", "guide score"], map(describe, range(min(N, 5))))

# %% [markdown]
r"""
## The α score

The paper combines the two into one *α score*. The number $\alpha$ is the guide's share:

$$\alpha\text{ score}(x) = p_D(c \mid x)^{\alpha} \; p(x)^{1 - \alpha}$$

At $\alpha = 0$ only the LM counts, and at $\alpha = 1$ only the guide. At $\alpha = 0.5$ it is the
square root of Bayes' numerator, so it ranks texts as the posterior does.

Work in logs. A text of fifty tokens may have $p(x) = e^{-150}$, and a float32 is zero below about $e^{-103}$.

### Exercise: the α score (core, 3 min)

<details><summary>Hint</summary>

The log of a power is a product, and the log of a product is a sum.

</details>
"""


# %%
def log_score(log_guide, log_likelihood, alpha):
    """Two tensors of one shape -> the log of the α score."""
    # BEGIN SOLUTION
    return alpha * log_guide + (1 - alpha) * log_likelihood
    # END SOLUTION


log_score = course.check("log_score", log_score)

# %% [markdown]
r"""
Here is your whole pool, with one point for each text. A good text is high and to the right. Texts with equal α scores lie on a straight line, and α is its tilt. Slide such a line in from the upper right, and the first point
that it touches is the winner. Move α, and read the text that wins. This guide is so sure of itself that its favourites all lie near 0, and the likeliest of them wins over a wide range. Only very near
α = 1 do their tiny differences count.
"""


# %% tags=["varies"]
def show(alpha):
    x, y = log_likelihood.cpu(), log_guide.cpu()
    best = int(log_score(y, x, alpha).argmax())
    _, ax = plt.subplots(figsize=(6.5, 3.2))
    ax.scatter(x, y, s=14)
    ax.scatter(x[best], y[best], s=70)
    ax.margins(0.2)
    ax.set(xlabel="log p(x)", ylabel="log guide score", xlim=ax.get_xlim(), ylim=ax.get_ylim())
    point = x[best].item(), y[best].item()
    ax.axline(point, (point[0] + alpha, point[1] - (1 - alpha)), color=course.COLOURS["blue"])
    return course.table(["the winner", "log p(x)", "guide score"], [describe(best)])


alt = "A line tilted by α touches the cloud of proposals at the one with the best score."
course.explore(show, "α", [0, 0.1, 0.5, 0.99, 0.999, 0.9999, 1], start=0.5, alt=alt)

# %% [markdown]
r"""
## Three choosers

- **Argmax** takes the highest α score.
- **First true** goes down the proposals from the likeliest, and takes the first that the guide puts in the
  class. It wants a guide score that is good enough, and no better. If there is none, ours takes the best guide score.
- **Sampling** draws a proposal in proportion to its α score, which gives more varied texts.

### Exercise: first true (core, 6 min)

<details><summary>Hint</summary>

`masked_fill` can set the likelihood of the false proposals to `-torch.inf`. Treat the case with no true one
apart.

</details>
"""


# %%
def first_true(log_guide, log_likelihood):
    """[n], [n] -> an index. A proposal is true when its guide score is above 0.5."""
    # BEGIN SOLUTION
    true = log_guide.exp() > 0.5
    if not true.any():
        return int(log_guide.argmax())
    return int(log_likelihood.masked_fill(~true, -torch.inf).argmax())
    # END SOLUTION


first_true = course.check("first_true", first_true)

# %% [markdown]
r"""
### Exercise: the chances of the sampling chooser (core, 3 min)

<details><summary>Hint</summary>

You have logs and you want probabilities that sum to 1. `softmax(0)` takes the exponentials and divides them by
their sum, with no underflow.

</details>
"""


# %%
def chances(log_scores):
    """[n] -> the probability of drawing each proposal, [n]."""
    # BEGIN SOLUTION
    return log_scores.softmax(0)
    # END SOLUTION


chances = course.check("chances", chances)

# %% [markdown]
r"""
## The whole method

Now join your four functions. Draw a pool, ask the guide about it, and let the chooser take one row. `models` has two more functions for that:

| In `models` | Takes | Returns |
|---|---|---|
| `log_guide` | Tokens [n, T] | The log of the guide's score for each row, [n] |
| `draw_index` | Probabilities [n] | A random index, drawn with those probabilities |

### Exercise: re-ranking (core, 6 min)

<details><summary>Hint</summary>

Each chooser gives an index into the pool. First true does not use α.

</details>
"""


# %%
def rerank(start, models, n, steps, chooser, alpha):
    """`chooser` is "argmax", "first true" or "sampling" -> the chosen row of the pool, [T + steps]."""
    # BEGIN SOLUTION
    texts, log_likelihood = sample_pool(start, models, n, steps)
    log_guide = models.log_guide(texts)
    scores = log_score(log_guide, log_likelihood, alpha)
    if chooser == "argmax":
        return texts[scores.argmax()]
    if chooser == "first true":
        return texts[first_true(log_guide, log_likelihood)]
    return texts[models.draw_index(chances(scores))]
    # END SOLUTION


rerank = course.check("rerank", rerank)

# %% [markdown]
r"""
### Which chooser is Bayes' rule?

On the toy LM of lesson 02 we know the posterior, so we can compare. We run your `rerank` 500 times with each of three settings, and count the texts that it returns.

**Predict:** α = 0.5 ranks texts as the posterior does. Does sampling with α = 0.5 then give the posterior?
"""

# %% tags=["varies"]
toy, toy_guide = ctgen.ToyLM.reviews(), ctgen.toy_sentiment()
opening, runs = toy.encode("the film was"), course.size(500, quick=5)


@cache
def toy_probs(text):
    """A finished text goes on with <end>, at no cost."""
    is_over = text[-1] in toy.end_tokens
    return [float(v == text[-1]) for v in range(len(toy.words))] if is_over else toy.next_probs(text)


toy_models = SimpleNamespace(
    next_log_probs=lambda texts: torch.tensor([toy_probs(tuple(row)) for row in texts.tolist()]).log(),
    draw_tokens=lambda log_probs: torch.multinomial(log_probs.exp(), 1)[:, 0],
    log_guide=lambda texts: toy_guide.log_probs([toy.decode(row) for row in texts.tolist()])[:, 1].cpu(),
    draw_index=draw_index,
)
exact = {toy.decode(x): p for x, p in toy.posterior(toy_guide, "the film was", "positive", 4).items()}
shares = {}
for chooser, alpha in [("argmax", 0.5), ("sampling", 0.5), ("sampling", 1)]:
    chosen = [rerank(torch.tensor(opening), toy_models, 30, 4, chooser, alpha) for _ in range(runs)]
    counts = Counter(toy.decode(row[len(opening) :].tolist()) for row in chosen)
    shares[f"{chooser}, α = {alpha}"] = [counts[text] / runs for text in exact]

for ax, (name, own) in zip(plt.subplots(1, 3, figsize=(11, 3.3), sharey=True)[1], shares.items()):
    course.bars(list(exact), {"the posterior": exact.values(), "yours": own}, ax, title=name, ylim=(0, 1.15))
course.figure("Argmax nearly always returns 'fine'. Only sampling with α = 1 matches the posterior.")

# %%
wrong = {name: sum(abs(p - q) for p, q in zip(own, exact.values())) / 2 for name, own in shares.items()}
course.claim(wrong["sampling, α = 1"] < 0.08 < wrong["sampling, α = 0.5"], "α = 1 samples as Bayes does")

# %% [markdown]
r"""
- **Argmax with α = 0.5** returns the posterior's likeliest text nearly every time. That text is the *mode*, and it is not a typical sample.
- **Sampling with α = 0.5** returns "dull" far too often. The pool was drawn from $p(x)$, so a likely text is in it many times already. The α score then counts its likelihood a second time, and weakens the guide.
- **Sampling with α = 1** uses $p(x)$ once, in the pool, and $p_D(c \mid x)$ once, in the choice. That is Bayes' rule.

### Real text

Now run your method on distilgpt2. A pool of one is the unguided LM. A separate classifier, which takes no part in the choice, judges the texts. The cell takes about a minute.
"""


# %% tags=["varies"]
def write(prompt, target, n, chooser, alpha):
    torch.manual_seed(0)  # so that every chooser gets the same pool
    start = tokens_of(prompt)
    return lm.decode(rerank(start, real_models(target), n, STEPS, chooser, alpha)[len(start) :].tolist())


starts, targets = course.demonstration()
settings = {
    "unguided": (1, "argmax", 0),
    "first true": (N, "first true", 1),
    "argmax, α = 1": (N, "argmax", 1),
}
columns = {
    name: [write(*pair, *each) for pair in zip(tqdm(starts), targets)] for name, each in settings.items()
}
judged = course.beside(starts, targets, columns).mean()

# %%
course.claim(
    judged["argmax, α = 1"] > judged["unguided"] + 0.25, "at α = 1, your re-ranking is well on target"
)

# %% [markdown]
r"""
Both steer. First true takes the likeliest text that is good enough, so its texts are plainer. Argmax at α = 1 ignores the likelihood. Between those aims lie all the other values of α. Which is best?

## The α curve

Three prompts prove little, and a curve needs thousands of texts. So we change to a much smaller LM and guide, which come with ctgen and learned from product reviews. They are fast, and their English is poor.

`judged_pools` does what your `sample_pool` does, with 50 texts of 30 tokens for each of P = 40 prompts. Two more models then judge *every* text, so that trying an α needs no model at all. You get four tables:

| In `pools` | Shape | Meaning |
|---|---|---|
| `log_likelihood` | [P, n] | $\log p(x)$ |
| `log_guide` | [P, n, 2] | The log guide score, for the targets 0 and 1 |
| `oracle_label` | [P, n] | The class, 0 or 1, by a second classifier |
| `log_perplexity` | [P, n] | How surprised a second LM is by the text. Lower is more fluent |

For one α, take the argmax of the α score in each pool, once for each target. Then measure the 2 · P chosen texts. Their **accuracy** is the share whose label is their target. Their **perplexity** is the exponential of their mean
`log_perplexity`. Lesson 04 explains both.

### Exercise: one point of the curve (core, 10 min)

<details><summary>Hint</summary>

`log_likelihood[..., None]` broadcasts over the targets, so your choices have the shape [P, 2]. `table.gather(1, chosen)` then looks them up.

</details>
"""


# %%
def curve_point(pools, alpha):
    """-> accuracy and perplexity, as two floats."""
    # BEGIN SOLUTION
    chosen = log_score(pools.log_guide, pools.log_likelihood[..., None], alpha).argmax(1)
    is_right = pools.oracle_label.gather(1, chosen) == chosen.new_tensor([0, 1])
    return is_right.float().mean().item(), pools.log_perplexity.gather(1, chosen).mean().exp().item()
    # END SOLUTION


curve_point = course.check("curve_point", curve_point)

# %% [markdown]
r"""
**Predict:** sketch accuracy against α. At which α is it half way up?
"""

# %%
prompts = course.neutral_prompts()[: course.size(40, quick=2)]
# A text that ends early would win for being short. So each pool draws ten more, and drops the ten shortest.
pools = judged_pools(ctgen.load_task("amazon"), prompts, tokens=30, seeds=range(len(prompts)), spare=10)
stored = course.stored("alpha")  # the same prompts and models, with five other seeds
alphas, *stored_run = ([row[name] for row in stored] for name in ("alpha", "accuracy", "perplexity"))
accuracy, perplexity = zip(*(curve_point(pools, alpha) for alpha in alphas))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True)
left.plot(alphas, stored_run[0], linewidth=4, label=f"stored, {stored[0]['samples']} texts")
left.plot(alphas, accuracy, "o-", markersize=4, label=f"yours, {2 * len(prompts)} texts")
right.plot(stored_run[1], stored_run[0], linewidth=4)
right.plot(perplexity, accuracy, "o-", markersize=4)
for alpha, *point in zip(alphas, perplexity, accuracy):
    if alpha in (0.5, 0.9, 0.98, 1):
        right.annotate(f"α = {alpha}", point, (12, -14), textcoords="offset points")
left.set(xlabel="α", ylabel="accuracy", title="Accuracy rises late")
right.set(xlabel="perplexity (lower is more fluent)", title="Its price")
right.margins(x=0.15)
left.legend()
course.figure(
    "Accuracy rises mostly above α = 0.5. Up to 0.98 it costs little perplexity, and then a great deal."
)

# %%
course.claim(accuracy[-1] - accuracy[0] > 0.3, "from α = 0 to 1, accuracy rises by more than 0.3")
course.claim(
    curve_point(pools, 0.5)[0] < (accuracy[0] + accuracy[-1]) / 2,
    "less than half of the rise comes before α = 0.5",
)
course.claim(
    curve_point(pools, 1)[1] > 1.5 * curve_point(pools, 0.98)[1],
    "the last step, from 0.98 to 1, costs much fluency",
)

# %% [markdown]
r"""
At α = 0, accuracy is exactly 0.5: both targets get the same text, and it is right for one of them.

The right panel says which α to use. It is the corner, from 0.98 to 0.99. That has nearly the accuracy of α = 1, at little more than half of its perplexity. At α = 1, the guide prefers a clumsy text with a score of 0.999 to a
fluent one with 0.998. A little of the LM settles such near ties.

## Why so late?

The two terms are not on one scale. The log-likelihood is a sum over every token, so two of these proposals differ by
ten nats or so. (A *nat* is the unit of natural logarithms.) But a guide score of 0.9 beats one of 0.3 by only about one nat.

Suppose that text B has a log guide score higher than A's by $g$, and a log-likelihood lower by $\ell$. B wins
when its gain outweighs its loss, $\alpha g > (1 - \alpha)\,\ell$.

### Exercise: the break-even point (stretch, 5 min)

<details><summary>Hint</summary>

Make the inequality an equation, and collect the terms in α.

</details>
"""


# %%
def break_even(guide_gain, likelihood_loss):
    """The α above which B beats A."""
    # BEGIN SOLUTION
    return likelihood_loss / (likelihood_loss + guide_gain)
    # END SOLUTION


break_even = course.check("break_even", break_even)

# %% [markdown]
r"""
How large are $g$ and $\ell$ in our pools? A standard deviation is the typical size of a difference, so we put those two into your formula.
"""

# %% tags=["varies"]
spreads = pools.log_guide.std(1).mean().item(), pools.log_likelihood.std(1).mean().item()
header = ["log guide score: standard deviation in a pool", "the same for log p(x)", "break-even α"]
course.table(header, [(*spreads, break_even(*spreads))])

# %% [markdown]
r"""
That estimate lies in the steep part of your curve. By the same formula, a more confident guide would spread its logs further, and its α would come sooner.

### Optional: longer texts

The formula also predicts that **longer texts need a larger α**. Each token adds a term to $\log p(x)$, so longer texts spread further, while the guide still gives one score.

Here is your curve beside our full run of the paper's experiment. That has the same small models, and texts of up to 98 tokens. Its 900 prompts come from real reviews, so length is not the only difference. The axis is stretched near 1, so that you can see both rises.
"""


# %%
def stretched(values):
    return -(1.0004 - torch.tensor(values)).log()


full = course.reproduced("alpha")["summary"].query("targets == 'even'")  # half of the targets are positive
curves = {
    "stored, 900 prompts, up to 98 tokens": (full.setting.astype(float).tolist(), full.accuracy.tolist()),
    "yours, 30 tokens": (alphas, accuracy),
}
half_way = []
for name, (grid, values) in curves.items():
    plt.plot(stretched(grid), values, "o-", markersize=4, label=name)
    half_way.append(next(a for a, value in zip(grid, values) if value >= (values[0] + values[-1]) / 2))
ticks = [0, 0.5, 0.8, 0.9, 0.98, 0.995, 1]
plt.xticks(stretched(ticks), map(str, ticks))
plt.gca().set(xlabel="α", ylabel="accuracy")
plt.legend()
course.figure("With texts of up to 98 tokens, accuracy rises at an α much nearer to 1 than with 30 tokens.")
course.claim(half_way[1] < 0.96 < half_way[0], "the longer texts are half way up at a larger α")

# %% [markdown]
r"""
The paper's own curve, with GPT-2 and 98 tokens, rises later still: it is flat up to α = 0.98. So an α that suits one length does not suit another.

## What you learned

- Re-ranking asks the guide only about finished texts, and one pool serves every target, chooser and α.
- Sampling by the guide's score alone, from a sampled pool, approaches the posterior. Argmax does not.
- α trades fluency for control. For our small models the best trade lies just below 1, because log-likelihoods differ far more than log guide scores.

**Where it fails.** It can choose only what was proposed. If one text in a thousand is on target, a pool of 50
has one about 5% of the time. The methods to come bring the guide in *while* the text is written.

**Source.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL.
"""
