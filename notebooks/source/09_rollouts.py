# %% [markdown]
r"""
# 09 · Roll-outs and the paper's table

**The paper finds that looking ten tokens ahead raises accuracy from 0.89 to 0.95. Why, and does it always?**

| Part | After it, you can | Minutes |
|---|---|---|
| 1. The roll-out curve | Draw it with your own search, test whether a gain is real, and say which errors a roll-out removes | 50 |
| 2. Calibration | Measure a guide's confidence, correct it, and get much of a roll-out's gain for free | 35 |
| 3. The paper's results (a separate sitting) | Compare methods on more than accuracy, and rate their texts | 45 |

The lesson uses three sets of models. We read the texts of the first, run experiments with the second, and study stored results of the third.

| Set | LM | Guide | Judge | Used in |
|---|---|---|---|---|
| Readable | distilgpt2, adapted to reviews | That of lesson 07 | The lessons' usual judge | The first example |
| Quick | A small LM for English reviews | The *weak* guide and the *full* guide | Its *oracle*, a word counter | Parts 1 and 2 |
| French | A small LM for French reviews | A *plain* guide and a *full* guide | Its oracle | Part 3 |
"""

# %% tags=["varies"]
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import torch
from IPython.display import display
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.experiments import curves, figures
from ctgen.guides.head import HeadGuide
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts

course.start()

# %% [markdown]
r"""
## Part 1: the roll-out curve

### What a roll-out is for

The search needs to know how each new node will *turn out*. Without a roll-out it asks the guide how the text looks
*so far*. That is little help if the word that decides has not been written. A roll-out writes a few more tokens, and asks the guide then.
"""

# %%
course.diagram("lookahead")

# %% [markdown]
r"""
Let us watch that happen with the real models of lesson 07. The search is yours, from the notebook of lesson 08 in this folder. The cell says which of your
functions it found. Each of those runs, even where a reference solution stands in for another.

We have a stored run on 200 prompts. We pick the first three that failed with no roll-out and succeeded with ten tokens, and your search writes
them again. These are chosen successes, so the cell also counts the opposite cases.
"""

# %% tags=["varies"]
lesson_08, reviews = course.code_from("08_batched"), ctgen.load_guide("reviews")


def your_search(lm, guide, prompts, targets, tokens, **settings):
    """The continuations that your batched search writes, with all its savings."""
    method = ctgen.PPLMCTS(**{"iterations": course.size(50, quick=2), **settings})
    job = lm, guide, prompts, targets, course.size(tokens, quick=2), method
    written, _ = lesson_08.batched_search(*job, cache=True, keep=True, early=True)
    return [lm.decode(new) for new in written]


right = course.reproduced("readable-test")["rows"].pivot(index="sample", columns="method", values="accuracy")
gain = right["fixed 10"] - right["fixed 0"]
print(f"Of {len(gain)} texts, ten tokens of roll-out fixed {(gain > 0).sum()} and broke {(gain < 0).sum()}.")

asked, helped = (
    project.bench("test", len(gain)),
    gain.index[gain > 0][: course.size(3, quick=1)],
)  # the run's prompts
starts, wanted = [asked.prompts[i] for i in helped], [asked.targets[i] for i in helped]
searches = {"unguided": {"iterations": 1}, "no roll-out": {"rollout": 0}, "10 tokens": {"rollout": 10}}
columns = {
    name: your_search(reviews.backbone, reviews, starts, wanted, 20, **settings)
    for name, settings in tqdm(searches.items())
}
examples = course.beside(starts, wanted, columns)

# %%
course.claim(
    (examples["no roll-out"] < 0.5).all() and (examples["10 tokens"] > 0.5).all(),
    "your roll-outs fix all three",
)

# %% [markdown]
r"""
Why did the search with no roll-out fail? To see, we follow some of the root's children into the future. Write a roll-out that asks the guide before its first token, and again after each one. It is greedy, and it runs on a batch. The
models are as in lesson 03: `models.next_log_probs(texts)` gives [K, V], and `models.log_guide(texts)` gives [K].

### Exercise: the score along a roll-out (core, 8 min)

<details><summary>Hint</summary>

Collect the scores in a list, and `torch.stack` them on axis 1. `argmax(1, keepdim=True)` gives a column that `torch.cat` can append.

</details>
"""


# %%
def look_ahead(texts, models, steps):
    """Tokens [K, T] -> the guide's probabilities after 0, 1, ... `steps` greedy tokens, [K, steps + 1]."""
    # BEGIN SOLUTION
    scores = [models.log_guide(texts).exp()]
    for _ in range(steps):
        new = models.next_log_probs(texts).argmax(1, keepdim=True)
        texts = torch.cat([texts, new], 1)
        scores.append(models.log_guide(texts).exp())
    return torch.stack(scores, 1)
    # END SOLUTION


look_ahead = course.check("look_ahead", look_ahead)

# %% tags=["varies"]
writer, aim = reviews.backbone, reviews.label_index(wanted[0])
readable = SimpleNamespace(
    # The search's own priors, which include its repetition penalty:
    next_log_probs=lambda texts: ctgen.PPLMCTS().log_prior(
        Reader(writer, 0), Texts.from_lists(texts.tolist(), writer.device)
    ),
    log_guide=lambda texts: reviews.log_probs_of_tokens(texts.tolist())[:, aim],
)
root = torch.tensor([writer.encode(starts[0])], device=writer.device)
children = readable.next_log_probs(root)[0].topk(6).indices
trails = look_ahead(torch.cat([root.expand(6, -1), children[:, None]], 1), readable, course.size(10, quick=2))

_, ax = plt.subplots(figsize=(7.5, 3.3))
for child, trail in zip(children.tolist(), trails.cpu()):
    ax.plot(trail, "o-", markersize=3, label=course.token_label(writer, child))
ax.set(xlabel="tokens of roll-out", ylabel=f"probability of {wanted[0]}", title=f"{starts[0]} ...")
ax.legend(title="first word,\nlikeliest first", loc="center left", bbox_to_anchor=(1, 0.5))
course.figure("All six first words score low at first. After a roll-out, 'did' scores far higher than 'was'.")

# %% [markdown]
r"""
Before the roll-out, all six words have low scores, and so the search follows the LM's favourite, "was". A few tokens later, "did" is far ahead of the other five. With no roll-out, the search would have to grow
its tree several levels deeper to see that.

### The experiment

Three chosen texts prove nothing. A curve needs hundreds, so from here on we use the course's small, quick LM for product reviews. Its English is poor, and so
we measure its texts and do not read them. The judge is the task's *oracle*, which counts words and pairs of words. We compare two guides:

| Guide | What it is | Why |
|---|---|---|
| The **full guide** | A small transformer, helped by a table of word counts | It is the task's usual guide |
| The **weak guide** | The same transformer alone | We **weaken it on purpose**, because the full guide leaves almost nothing to gain |

The full guide and the oracle both count words, so they may share mistakes, and that may flatter the full guide. Part 3 has a second judge.
"""

# %% tags=["varies"]
task = ctgen.load_task("amazon")
lm, full_guide, oracle = task.lm(), task.guide(), task.guide("oracle")
# The full guide's transformer and last layer, without its table of word counts:
weak_guide = HeadGuide(full_guide.backbone, full_guide.weight, full_guide.bias, full_guide.labels)

# %% [markdown]
r"""
We run roll-outs of 0, 3 and 10 tokens. Every run gets the same prompts and targets. Some prompts are hard for all of them. So we look at each prompt's own
*gain* over no roll-out, and the differences between prompts cancel. Such a comparison is called **paired**.

### Exercise: paired gains (core, 5 min)

<details><summary>Hint</summary>

Stack the outcomes into a NumPy array with a row for each length. Subtracting the first row broadcasts.

</details>
"""


# %%
def gains(outcomes, lengths):
    """`outcomes(length)` is a NumPy array [prompts] -> their gains over `lengths[0]`, [lengths, prompts]."""
    # BEGIN SOLUTION
    rows = np.array([outcomes(length) for length in lengths])
    return rows - rows[0]
    # END SOLUTION


gains = course.check("gains", gains)

# %% [markdown]
r"""
**Predict:** sketch accuracy against the length of the roll-out. The next cell takes one or two minutes.
"""


# %% tags=["varies"]
def judge(prompts, targets, written):
    """The oracle's probability of each text's target, as an array."""
    probs = oracle([prompt + new for prompt, new in zip(prompts, written)]).cpu().numpy()
    return probs[np.arange(len(prompts)), targets]


prompts = course.openings()[: course.size(40, quick=2)]
targets, lengths = [0, 1] * (len(prompts) // 2), [0, 3, 10]
judged = {
    length: judge(prompts, targets, your_search(lm, weak_guide, prompts, targets, 15, rollout=length))
    for length in tqdm(lengths)
}

# %% [markdown]
r"""
The lines with bands are stored runs of the library's search, with the same models and lengths. They have 400 prompts, and yours are
the first of them. The bands are 95% intervals.
"""

# %%
english = course.reproduced("rollout-english")
stored_curves = {  # the stored files call the two guides by how they were built
    "the weak guide": english["summary"].query("guide == 'transformer'"),
    "the full guide": english["summary"].query("guide == 'calibrated'"),
}
colours = {"the weak guide": course.COLOURS["blue"], "the full guide": course.COLOURS["red"]}
_, ax = plt.subplots(figsize=(7, 3.8))
for name, cells in stored_curves.items():
    figures.curve(ax, cells.setting.astype(int), cells, "accuracy", color=colours[name], label=name)
accuracy = [(judged[length] > 0.5).mean() for length in lengths]
ax.plot(lengths, accuracy, "s--", color="black", label=f"your search: the weak guide, {len(prompts)} prompts")
ax.set(xlabel="roll-out length, in tokens", ylabel="accuracy")
ax.set_title("Roll-outs help the weak guide, and the full one has nothing left to gain")
ax.legend(loc="lower right")
course.figure(
    "With the weak guide, accuracy rises from 0.77 to 0.93 over ten tokens of roll-out. With the full guide it is level at 0.99."
)

rows = english["rows"].query("guide == 'transformer'")
stored = {length: rows[rows.setting == str(length)].oracle_probability.to_numpy() for length in lengths}
same = np.mean([abs(judged[length] - stored[length][: len(prompts)]) < 0.002 for length in lengths])
course.claim(same > 0.9, "on those prompts, your search repeats the stored run")

# %% [markdown]
r"""
### Is the gain real?

Suppose that roll-outs made no difference. Then each prompt's gain would be as likely to have the opposite sign.
So flip the signs at random, many times, and count how often the mean lands at least as far from zero as ours
did. That share is the $p$-value of a **sign-flipping test**. It assumes nothing about the shape of the gains.

Say that three prompts gain 1, and the others gain 0. The three signs can fall in 8 ways, and only +++ and −−− are as far from zero as
our result. So $p = 2/8$, and three wins with no loss are not yet evidence. Six wins would give $2/64$.

### Exercise: the paired test (core, 6 min)

<details><summary>Hint</summary>

`(signs * differences).mean(1)` has one mean for each flip. Compare absolute values.

</details>
"""


# %%
def flip_test(differences, signs):
    """NumPy arrays of paired differences [n] and of random signs, ±1, [R, n] -> a two-sided p-value."""
    # BEGIN SOLUTION
    flipped = (signs * differences).mean(1)
    return (abs(flipped) >= abs(differences.mean())).mean()
    # END SOLUTION


flip_test = course.check("flip_test", flip_test)

# %% [markdown]
r"""
Here is the test on your 40 prompts. The histogram has the mean gain under 5,000 random flips, and the line is the mean that you measured. The $p$-value is the share of the histogram that lies as far out as the line, on either side.
"""


# %% tags=["varies"]
def random_signs(n):
    return np.random.default_rng(0).choice([-1, 1], (5000, n))


def as_text(p):
    return f"{p:.4f}" if p else "under 1 in 5,000"


yours = gains(judged.get, lengths)[-1]
_, ax = plt.subplots(figsize=(6.5, 2.6))
ax.hist((random_signs(len(yours)) * yours).mean(1), bins=40, label="with random signs")
ax.axvline(yours.mean(), color=course.COLOURS["blue"], linewidth=3, label="measured")
ax.set(xlabel="mean gain in the oracle's probability, from ten tokens", ylabel="flips")
ax.legend(loc="upper left")
course.figure("The measured gain lies beyond nearly all of the gains that random signs give.")

table, p_values = [], {}
for run, outcomes in {"yours": judged, "stored": stored}.items():
    measures = {
        "accuracy": gains(lambda length: 1.0 * (outcomes[length] > 0.5), lengths)[-1],
        "the oracle's probability": gains(outcomes.get, lengths)[-1],
    }
    for name, gain in measures.items():
        p_values[run, name] = flip_test(gain, random_signs(len(gain)))
        table.append([run, len(gain), name, f"{gain.mean():+.3f}", as_text(p_values[run, name])])
course.table(["run", "prompts", "measure", "gain at 10 tokens", "p"], table)

# %%
course.claim(p_values["stored", "accuracy"] < 0.01, "on 400 prompts, the gain is real")

# %% [markdown]
r"""
Accuracy moves only when a text crosses 0.5, so a small run has few pairs that differ at all. The oracle's
probability uses every pair, and usually shows an effect with fewer prompts.

### Which errors do roll-outs remove?

A text that the oracle rejects can be wrong in two ways:

| | The guide's score | What went wrong |
|---|---|---|
| A **search error** | 0.5 or less | The search found nothing that the guide likes |
| A **guide error** | Above 0.5 | The search did its job, and the guide was fooled |

### Exercise: two kinds of error (core, 4 min)

<details><summary>Hint</summary>

Combine the comparisons with `&`. The mean of an array of booleans is a share.

</details>
"""


# %%
def error_shares(guide_scores, oracle_scores):
    """Arrays [texts] of probabilities of the target -> the shares of all texts that are (search, guide) errors.

    The oracle rejects a text whose probability is 0.5 or less.
    """
    # BEGIN SOLUTION
    wrong = oracle_scores <= 0.5
    return (wrong & (guide_scores <= 0.5)).mean(), (wrong & (guide_scores > 0.5)).mean()
    # END SOLUTION


error_shares = course.check("error_shares", error_shares)

# %% [markdown]
r"""
**Predict:** in the weak guide's stored run, which kind of error do roll-outs remove more of?
"""


# %%
def plot_errors(rows):
    shares = {
        length: error_shares(own.guide_probability.to_numpy(), own.oracle_probability.to_numpy())
        for length, own in rows.groupby("setting", sort=False)
    }
    of_search, of_guide = zip(*shares.values())
    _, ax = plt.subplots(figsize=(6, 3))
    ax.bar(list(shares), of_guide, color=course.COLOURS["orange"], label="guide errors")
    ax.bar(list(shares), of_search, bottom=of_guide, color=course.COLOURS["blue"], label="search errors")
    ax.set(xlabel="roll-out length, in tokens", ylabel="share of all texts")
    ax.margins(y=0.3)
    ax.legend(reverse=True)


plot_errors(rows)
course.figure(
    "Most of the weak guide's errors are search errors, and five tokens of roll-out remove most of those."
)

# %% [markdown]
r"""
This guide's errors are mostly search errors, and those give three quarters of the gain: a roll-out shows the search a branch that it would have missed. Guide errors fall too, because the search
ends with texts that the guide likes *more*, and the oracle rejects those less often. Ten tokens add little to five. These texts have only 15 tokens, so the limit cuts many long roll-outs short.

## Part 2: calibration

### Does the guide mean what it says?

Why does the weak guide have so many search errors? One reason is its **confidence**. A guide is **calibrated** if about nine in ten of the texts to which it gives 0.9
are really in that class.

To check that, we need texts whose class we know. We let the small LM write 1,000 with no guide, and take the oracle's verdict on each as its class. These texts have other prompts than our searches do.
"""

# %% tags=["varies"]
guides = {"the weak guide": weak_guide, "the full guide": full_guide}
beginnings = course.neutral_prompts(validation=True) * course.size(20, quick=1)
sizes = {"seed": range(len(beginnings)), "max_new_tokens": 15, "batch_size": 200}
samples = [result.whole for result in ctgen.generate(lm, None, beginnings, method=ctgen.Sample(), **sizes)]
classes = oracle(samples).argmax(1).cpu()  # 0 for negative, 1 for positive
opinions = {name: guide(samples).cpu() for name, guide in guides.items()}

# %% [markdown]
r"""
Sort the texts by the guide's probability of *positive*, and cut them into groups of equal size. In each group, compare the mean probability with the share that really is positive. Here are six texts in two groups:

| Group | The guide's probabilities | Their classes | Mean probability | Share of positive |
|---|---|---|---|---|
| Lower | 0.3, 0.4, 0.5 | 0, 0, 0 | 0.4 | 0 |
| Upper | 0.5, 0.6, 0.7 | 1, 1, 1 | 0.6 | 1 |

This guide is always right, and yet it is never sure. It *hesitates*. A plot of the last two columns is called a **reliability diagram**.

### Exercise: a reliability diagram (core, 8 min)

<details><summary>Hint</summary>

`positive.argsort()` gives the texts' indices in order, and `.view(groups, -1)` makes a row for each group.

</details>
"""


# %%
def reliability(positive, classes, groups):
    """Probabilities [n] and classes, 0 or 1, [n] -> the mean probabilities and the shares, each [groups].

    The lowest group comes first. n is a multiple of `groups`.
    """
    # BEGIN SOLUTION
    members = positive.argsort().view(groups, -1)
    return positive[members].mean(1), classes[members].float().mean(1)
    # END SOLUTION


reliability = course.check("reliability", reliability)

# %% [markdown]
r"""
### Changing the confidence

We can change a guide's confidence by multiplying its logits by a factor $f$:

$$p_f(c \mid x) = \frac{p_D(c \mid x)^f}{\sum_{c'} p_D(c' \mid x)^f}$$

At $f = 4$, a score of 0.75 becomes 0.988. The likeliest class never changes, so as a *classifier* the sharpened guide is exactly as accurate as before. This is lesson 01's temperature, with $f = 1 / \tau$.

### Exercise: sharpen a guide (core, 4 min)

<details><summary>Hint</summary>

Multiply the log-probabilities by the factor, and take a softmax over each row.

</details>
"""


# %%
def sharpen(probs, factor):
    """Probabilities [n, classes] -> those of a guide whose logits are `factor` times as large."""
    # BEGIN SOLUTION
    return (probs.log() * factor).softmax(1)
    # END SOLUTION


sharpen = course.check("sharpen", sharpen)

# %% [markdown]
r"""
Here are your diagrams for both guides. A calibrated guide lies on the diagonal. Move the slider, and look for the factor that puts the weak guide there.
"""


# %% tags=["varies"]
def plot_reliability(factors):
    _, ax = plt.subplots(figsize=(5.5, 3.8))
    ax.plot([0, 1], [0, 1], ":", color="black")
    for name, probs in opinions.items():
        points = reliability(sharpen(probs, factors[name])[:, 1], classes, 10)
        ax.plot(*points, "o-", color=colours[name], label=f"{name}, f = {factors[name]:g}")
    ax.set(xlabel="the guide's probability of positive", ylabel="share that is positive")
    ax.legend(loc="lower right")


def show(factor):
    plot_reliability(dict.fromkeys(opinions, factor))


alt = "The weak guide's probabilities crowd near 0.5, and its curve is much steeper than the diagonal."
course.explore(show, "factor", [1, 2, 3, 4, 8, 16], start=1, alt=alt)

# %% [markdown]
r"""
The weak guide hesitates. Its probabilities stay near 0.5, though it knows much more than that.

We need not find the factor by eye. The best one gives the true classes the highest probability, so it has the lowest **cross-entropy**:

$$\text{loss}(f) = -\frac1n \sum_i \log p_f(c_i \mid x_i)$$

A factor that is too small loses a little on every text. One that is too large loses a great deal on each text where the guide is wrong. There is only one number to fit, so we can simply try a list.

### Exercise: fit the factor (core, 8 min)

<details><summary>Hint</summary>

Use your `sharpen`. `gather(1, classes[:, None])` picks each text's true class. `min(factors, key=loss)` finds the best factor.

</details>
"""


# %%
def fit_factor(probs, classes, factors):
    """Probabilities [n, classes], true classes [n], and a list of numbers -> the one with the lowest loss."""

    # BEGIN SOLUTION
    def loss(factor):
        return -sharpen(probs, factor).gather(1, classes[:, None]).log().mean()

    return min(factors, key=loss)
    # END SOLUTION


fit_factor = course.check("fit_factor", fit_factor)

# %%
fitted = {name: fit_factor(probs, classes, [n / 4 for n in range(2, 33)]) for name, probs in opinions.items()}
plot_reliability(fitted)
course.figure("With its fitted factor, each guide's curve has the slope of the diagonal.")
course.claim(
    fitted["the weak guide"] > 2 > fitted["the full guide"], "only the weak guide needs a large factor"
)

# %% [markdown]
r"""
Both curves now have the slope of the diagonal. The weak guide's still lies above it, by up to 0.2, because that guide leans to *negative* on these texts. A factor cannot mend that. It would take a second number, added to one logit.

### Does the search care?

It does. PUCT adds a node's value to a bonus of a few tenths. Values that hardly differ cannot change its choice, and then it follows the LM. A hesitant guide crowds its scores near 0.5. An overconfident one
crowds them near 0 and 1, so that it cannot tell a bad branch from a slightly better one.

We try that with the library's search and no roll-out. Its setting `value` takes a function, which may change each node's score before the back-up. Ours applies your `sharpen`. Each guide runs as it is, with your fitted factor, and with
a factor that is too small or too large by four times.

**Predict:** is the factor that calibrates a guide also a good one for the search? The cell takes about a minute.
"""


# %% tags=["varies"]
def with_factor(guide, factor):
    """For a search with a sharpened guide: each text's probability of its target, by the guide and the oracle."""

    def value(nodes):
        score = nodes.scores[:, -1]  # the guide's probability of the target, for each new node
        return sharpen(torch.stack([1 - score, score], 1), factor)[:, 1]

    many = course.openings()[: course.size(80, quick=2)]
    aims, method = [0, 1] * (len(many) // 2), ctgen.PPLMCTS(value=value)
    results = ctgen.generate(
        lm, guide, many, aims, method, max_new_tokens=course.size(15, quick=2), batch_size=80
    )
    return np.array([r.score for r in results]), judge(many, aims, [r.text for r in results])


_, ax = plt.subplots(figsize=(6.5, 3.3))
table, effects = [], {}
for name, best in fitted.items():
    runs = {f: with_factor(guides[name], f) for f in tqdm(sorted({best / 4, 1, best, best * 4}))}
    tried = {f: by_oracle for f, (_, by_oracle) in runs.items()}
    means, margins = zip(*((each.mean(), 1.96 * each.std() / len(each) ** 0.5) for each in tried.values()))
    ax.errorbar(list(tried), means, margins, fmt="o-", color=colours[name], label=name)
    ax.plot(best, tried[best].mean(), "*", markersize=16, color=colours[name])
    effects[name] = tried[best] - tried[1]
    p = flip_test(effects[name], random_signs(len(effects[name])))
    search_errors = " → ".join(f"{error_shares(*runs[f])[0]:.2f}" for f in (1, best))
    table.append([name, f"{best:g}", f"{effects[name].mean():+.2f}", as_text(p), search_errors])
ax.set(xscale="log", xlabel="factor f; a star is your fitted one", ylabel="the oracle's probability, ± 95%")
ax.set_xticks([0.25, 0.5, 1, 2, 4, 8, 16], ["0.25", "0.5", "1", "2", "4", "8", "16"])
ax.minorticks_off()
ax.legend()
course.figure(
    "The weak guide does best at its fitted factor. The full guide gains nothing, and both lose at a large one."
)
course.table(["guide", "fitted f", "gain over f = 1", "p, by your test", "search errors"], table)

# %%
course.claim(effects["the weak guide"].mean() > 0.05, "calibration helps the weak guide's search")

# %% [markdown]
r"""
For the weak guide, the fitted factor is the best that we tried. It gains 0.10 and costs nothing. In part 1, on other numbers of prompts, ten tokens of roll-out gained 0.14 to 0.18. Like a roll-out, it removes search errors. The full guide was nearly calibrated, so it gains nothing, and it does as well or better when we soften it.
Both curves fall again at the largest factor. So calibration is a good first choice of the factor, though not always the best one.

We fitted the factor to the oracle's verdicts, and the oracle also judges the search. For one number that matters little. In real work, fit it to labelled texts that the judge has not seen.

## Part 3: the paper's results

If you are starting afresh, run the cells of part 1 first.

### The curve on the paper's task

Does part 1's story hold where the paper told it? Its curve is for **CLS**, a data set of French product reviews, with texts of at most 137 tokens. Here is our stored run, with French models.

The *full* guide is built as before. The *plain* guide is an ordinary classifier, which has learned only from finished reviews, as the paper's did. The left panel is judged by the task's oracle, and the right one by the lessons' usual judge, which
rates reviews in stars. GeDi has no roll-outs, so it is a horizontal line. The diamonds are the paper's own results. It prints no number for five tokens, and only says that its search is level with GeDi there.
"""

# %%
names = {"guide": {"finished-text": "plain", "guide": "full"}}  # the stored files use other names
french = {part: table.replace(names) for part, table in course.reproduced("rollout-cls").items()}
curves.rollout(plt.figure(), {"summary": french["summary"].query("guide != 'prefixes'")})
course.figure(
    "On CLS, ten tokens raise the plain guide's accuracy by both judges, and twenty add nothing. GeDi stays above."
)

# %% [markdown]
r"""
By the oracle, ten tokens raise the plain guide from 0.88 to 0.92, and twenty add nothing. That is the paper's shape. The full guide is not perfect on this harder task, and it gains about half as much. By the stars, the plain guide falls again at twenty tokens, though within the bands.

The paper's search catches up with GeDi, and ours does not. One reason is that our GeDi scores 1.00, where the paper's scores 0.94. Your `error_shares` shows the other.
"""

# %%
plot_errors(french["rows"].query("guide == 'plain'"))
course.figure("On CLS, ten tokens remove nearly all search errors, and most of the guide errors stay.")

# %% [markdown]
r"""
So the story holds only in part. Roll-outs again remove the search errors, and some guide errors. But here the search errors were only a quarter of all errors. At ten tokens the search errors are almost gone. The rest are texts that fool the guide, and the same guide reads the roll-out. So only a better guide can close the gap.

### Every method on one plot

The paper's Table 1 compares fifteen methods on three data sets. Here is our run on CLS, where each method may end its
text when it likes. A good method is high and to the left.

There are fifteen because most methods have variants. The CC-LM and GeDi each have two, with and without the class loss. Re-ranking has
three proposers and the three choosers of lesson 03. The proposers are nucleus sampling, beam search, and *beam sampling*, which draws its beams at random. Variants of one method share a marker.
"""

# %%
tables = {name: course.reproduced(f"table-{name}") for name in ("amazon", "emotion", "cls")}
table_1 = tables["cls"]["summary"]
table_1["label"] = [
    f"re-ranking: {row.setting.replace(' ', ', ')}" if row.method == "rerank" else row.name.lower()
    for row in table_1.itertuples()
]


def plot_methods():
    _, ax = plt.subplots(figsize=(8.5, 4.2))
    figures.trade_off_panel(ax, table_1, "perplexity")
    ax.set(xlabel="perplexity (lower is more fluent)", ylabel="accuracy", ylim=(0.48, 1.06))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


plot_methods().set_title("No method is best at both")
course.figure(
    "GeDi is the most accurate, beam search the most fluent, and PPL-MCTS is near the best in both."
)

# %% [markdown]
r"""
No method wins everywhere, so ask a weaker question. One method *beats* another if it is no worse on both of two
measures, and better on one. Those that nothing beats form the **frontier**, and the rest need not be considered.

### Exercise: the frontier (core, 10 min)

<details><summary>Hint</summary>

`accuracy >= accuracy[:, None]` compares every pair. Row $i$ should say which methods beat method $i$.

</details>
"""


# %%
def frontier(accuracy, cost):
    """NumPy arrays [methods]; a lower cost is better -> booleans, true where nothing beats the method."""
    # BEGIN SOLUTION
    no_worse = (accuracy >= accuracy[:, None]) & (cost <= cost[:, None])
    better = (accuracy > accuracy[:, None]) | (cost < cost[:, None])
    return ~(no_worse & better).any(1)
    # END SOLUTION


frontier = course.check("frontier", frontier)

# %%
best = table_1[frontier(table_1.accuracy.to_numpy(), table_1.perplexity.to_numpy())].sort_values("perplexity")
ax = plot_methods()
ax.step(best.perplexity, best.accuracy, where="post", color="black", linewidth=1, zorder=0)
for number, row in enumerate(best.itertuples(), 1):
    ax.annotate(number, (row.perplexity, row.accuracy), (-11, 7), textcoords="offset points", weight="bold")
ax.set_title("Your frontier")
course.figure(
    "The frontier runs from beam search through PPL-MCTS to GeDi. All the other methods lie below it."
)
measures = ["label", "accuracy", "perplexity", "self_bleu", "model_evals"]
header = ["method", "accuracy", "perplexity", "Self-BLEU", "model evaluations"]
course.table(["", *header], [[i, *row] for i, row in enumerate(best[measures].values.tolist(), 1)])

# %% [markdown]
r"""
A row of re-ranking names its proposer, and then its chooser. "Classloss" means that the CC-LM was trained with the class loss. Beam search is fluent but hardly steers, because its proposals
are nearly all alike. GeDi is always on target, at five times the search's perplexity. PPL-MCTS is the corner between them. It has 0.94 here, because this table uses the full guide. Its cost is low because it soon ends its texts, after 24 tokens on average.

Now look at Self-BLEU. A frontier knows only the two measures that you gave it. PPL-MCTS keeps to the LM's likeliest tokens, and a small LM has few favourite sentences, so
its texts are among the most repetitive. The next cell lists the frontier for variety in place of fluency.

**Predict:** is PPL-MCTS still on it?
"""

# %%
varied = table_1[frontier(table_1.accuracy.to_numpy(), table_1.self_bleu.to_numpy())].sort_values("self_bleu")
course.table(header, varied[measures].values.tolist())

# %% [markdown]
r"""
It is not. The best of 50 nucleus samples, which is the top blue dot, is more accurate *and* far more varied. But it has nine times the perplexity, and costs 14 times the evaluations. So which method is best depends on what you need.

### Do we reproduce the table?

The paper has two more tasks: English reviews (*amazon*), and short messages with six emotions. The rank correlation compares our order of the methods with the
paper's, and 1 would be the same order.
"""

# %%
rows = []
for name, table in tables.items():
    search = table["summary"].query("targets == 'own' and method == 'ppl-mcts'").iloc[0]
    correlation = table["ranks"].query("targets == 'own'").spearman.item()
    rows.append([name, *(f"{x:.2f}" for x in (search.accuracy, search.paper_accuracy, correlation))])
course.table(["task", "PPL-MCTS's accuracy", "in the paper", "rank correlation"], rows)

# %% [markdown]
r"""
PPL-MCTS comes within 0.05 of the paper's accuracy on all three tasks. But we reproduce the order of the methods only in part.

As in the paper, each prompt is the start of a real text, and its target is that text's label. So the prompt often
decides the class before a token is written, and every method looks better. `docs/results.md` shows how much: on
*emotion*, with targets assigned evenly, PPL-MCTS falls from 0.80 to 0.58.

### Activity: rate the texts (20 minutes)

Oracles cannot tell whether a text makes sense, so the paper also asked people. They rated 50 shuffled texts of
each of four methods, from 1 to 5. **Polarity** is how positive a text is, and readability is how natural it is:

| The paper's raters | GeDi, class loss | PPL-MCTS | PPLM | Re-ranking |
|---|---|---|---|---|
| Polarity | 4.46 | 4.43 | 3.74 | 4.00 |
| Readability | 4.19 | 4.05 | 3.12 | 2.83 |

Do the same with texts from distilgpt2, since those of the small models are hard to read. The next cell shows one text of each method. Then one person sets `students`
in the cell after it, which writes a sheet of 20 texts for each. A sheet names neither methods nor targets.
Fill yours in alone, in any spreadsheet program, and put it back in the folder. If you work on your own, set `students` to 1, and see whether your order of the methods is the paper's.

The last cell reads the sheets, and gives a row for each method and scale:

| Column | Meaning |
|---|---|
| `mean` | The mean rating. Polarity is reversed for negative targets, so that 5 always means on target |
| `p_against_ppl_mcts` | The $p$-value of the difference from PPL-MCTS. It comes from a paired $t$-test, the paper's relative of your test |
| `agreement` | Krippendorff's $\alpha$: 1 if the raters always agree, and 0 if they agree only by chance. If it is low, discuss what the scale means first |
"""

# %% tags=["varies"]
texts_of = {row["method"]: row["texts"] for row in reversed(course.stored("steering"))}
four = ("gedi", "ppl-mcts", "pplm", "rerank")
course.table(["method", "its first text, with the target"], [(name, texts_of[name][0]) for name in four])

# %%
students, folder = 0, Path("sheets")  # set the number of students here
if students:
    print(len(course.write_sheets(folder, students)), "sheets are in", folder)

# %%
if folder.is_dir() and len(ratings := course.read_sheets(folder)):
    display(course.analyse_sheets(ratings).round(3))
else:
    print("No ratings yet. The course ships none: they have to be yours.")

# %% [markdown]
r"""
## What you learned

- Compare methods on the same prompts, and test the paired differences.
- Roll-outs help most where search errors are common. They remove some guide errors too, but the guide's own mistakes set a ceiling.
- A guide's confidence matters to a search, though it changes no label. Calibrate it before you pay for roll-outs.
- Accuracy alone does not rank methods: fluency, variety and cost pull in different directions.

**Where it fails.** Our small LMs have 2 million parameters, and the paper's over 100 million. In your experiment the
oracle counts words, so it can miss a negation. `ctgen reproduce` repeats each stored run, and `docs/results.md` sets the
paper's claims beside ours.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL. Guo et al. (2017), *On Calibration of Modern Neural Networks*, ICML.
"""
