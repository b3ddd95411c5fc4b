# %% [markdown]
r"""
# 09 · Roll-outs and calibration

**Looking ten tokens ahead makes the search more accurate. Why, and is there a cheaper way?**

| Part | After it, you can | Minutes |
|---|---|---|
| 1. What a roll-out sees | Show, on a real text, how a roll-out changes the search's choice | 15 |
| 2. The roll-out curve | Draw it with your own search, test whether a gain is real, and say which errors it removes | 50 |
| 3. Calibration | Measure a guide's confidence, correct it, and test whether that can replace a roll-out | 35 |
"""

# %% tags=["varies"]
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.experiments import figures
from ctgen.guides.head import HeadGuide
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts

course.start()

# %% [markdown]
r"""
## Part 1: what a roll-out sees

The search needs to know how each new node will *turn out*. Without a roll-out it asks the guide how the text looks
*so far*. That is little help if the word that decides has not been written. A roll-out writes a few more tokens, and asks the guide then.
"""

# %%
course.diagram("lookahead")

# %% [markdown]
r"""
Let us watch that happen with the real models of lesson 07. The search is yours, from the notebook of lesson 08 in this folder. The cell says which of your
functions it found. It uses those, and takes a reference solution for each of the others.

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

asked = project.bench("test", len(gain))  # it has the stored run's prompts and targets
helped = gain.index[gain > 0][: course.size(3, quick=1)]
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
    """Tokens [K, T] -> the longer texts [K, T + steps], and the guide's probabilities [K, steps + 1].

    Those are its probabilities after 0, 1, ... `steps` greedy tokens.
    """
    # BEGIN SOLUTION
    scores = [models.log_guide(texts).exp()]
    for _ in range(steps):
        new = models.next_log_probs(texts).argmax(1, keepdim=True)
        texts = torch.cat([texts, new], 1)
        scores.append(models.log_guide(texts).exp())
    return texts, torch.stack(scores, 1)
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
children = readable.next_log_probs(root)[0].topk(5).indices
rolled, trails = look_ahead(
    torch.cat([root.expand(5, -1), children[:, None]], 1), readable, course.size(10, quick=2)
)

figure, ax = plt.subplots(figsize=(7.5, 4.6))
for text, trail in zip(rolled[:, root.shape[1] :].tolist(), trails.cpu()):
    ax.plot(trail, "o-", markersize=3, label=" ".join(writer.decode(text).split()).replace("$", r"\$"))
ax.set(xlabel="tokens of roll-out", ylabel=f"probability of {wanted[0]}", title=f"{starts[0]} ...")
figure.legend(title="each first word with its roll-out, likeliest first", loc="outside lower center")
course.figure(
    "All five first words score low at first. After a roll-out, 'did' scores far higher than 'was'."
)

# %% [markdown]
r"""
Before the roll-out, all five words have low scores, and so the search follows the LM's favourite, "was". A few tokens later, "did" is far ahead of the other four. With no roll-out, the search would have to grow
its tree several levels deeper to see that.

## Part 2: the roll-out curve

### The experiment

Three chosen texts prove nothing. A curve needs hundreds, so from here on we use the course's small, quick LM for product reviews. Its English is poor, and so
we only measure its texts. They are judged by this task's *oracle*, a quick classifier that counts words and pairs of words. At the end we check the result with the lessons' usual judge.

The task's usual guide is a small transformer, helped by a table of word counts. We call it the **full guide**. It leaves almost nothing to gain, so we **weaken it on purpose**: the **weak guide** is the same transformer without the table.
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
def scores(classifier, prompts, written):
    """The classifier's probability of each text's target. The targets are negative and positive in turn."""
    probs = classifier([prompt + new for prompt, new in zip(prompts, written)]).cpu().numpy()
    return probs[range(len(prompts)), [classifier.label_index(target) for target in targets[: len(prompts)]]]


prompts, targets, lengths = (
    course.openings()[: course.size(40, quick=2)],
    ["negative", "positive"] * 50,
    [0, 3, 10],
)
written = {
    length: your_search(lm, weak_guide, prompts, targets[: len(prompts)], 15, rollout=length)
    for length in tqdm(lengths)
}
judged = {length: scores(oracle, prompts, texts) for length, texts in written.items()}

# %% [markdown]
r"""
The lines with bands are stored runs of the library's search, with the same models, and with a roll-out of 5 tokens too. They have 400 prompts, and yours are
the first of them. The bands are 95% intervals.
"""

# %%
english = course.reproduced("rollout-english")
names = {"the weak guide": "transformer", "the full guide": "calibrated"}  # as the stored file has them
colours = {"the weak guide": course.COLOURS["blue"], "the full guide": course.COLOURS["red"]}
_, ax = plt.subplots(figsize=(7, 3.8))
for name, stored_name in names.items():
    cells = english["summary"][english["summary"].guide == stored_name]
    figures.curve(ax, cells.setting.astype(int), cells, "accuracy", color=colours[name], label=name)
accuracy = [(judged[length] > 0.5).mean() for length in lengths]
ax.plot(lengths, accuracy, "s--", color="black", label=f"your search: the weak guide, {len(prompts)} prompts")
ax.set(xlabel="roll-out length, in tokens", ylabel="accuracy")
ax.set_title("Roll-outs help the weak guide, and the full one has nothing left to gain")
ax.legend(loc="lower right")
course.figure(
    "With the weak guide, accuracy rises from 0.77 to 0.93 over ten tokens of roll-out. With the full guide it is level at 0.99."
)

rows = english["rows"][english["rows"].guide == names["the weak guide"]]
stored = {length: rows[rows.setting == str(length)].oracle_probability.to_numpy() for length in lengths}
same = np.mean([abs(judged[length] - stored[length][: len(prompts)]) < 0.002 for length in lengths])
course.claim(same > 0.9, "on those prompts, your search repeats the stored run")

# %% [markdown]
r"""
The full guide and the oracle both count words, so they may share mistakes, and its level of 0.99 may flatter it. From here on we study the weak guide.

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
Here is the test on your 40 prompts. The histogram has the mean gain under 5,000 random flips, and the line is the mean that you measured. The $p$-value is the share of the histogram that lies as far out as the line, on either side. That is why it is called *two-sided*.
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
print(f"p = {as_text(flip_test(yours, random_signs(len(yours))))}")

# %% [markdown]
r"""
We tested the oracle's *probability*, and not the accuracy. Accuracy moves only when a text crosses 0.5, so a small run has few pairs that differ at all. The probability uses every pair, and usually shows an effect with fewer prompts.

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
shares = {
    length: error_shares(own.guide_probability.to_numpy(), own.oracle_probability.to_numpy())
    for length, own in rows.groupby("setting", sort=False)
}
of_search, of_guide = zip(*shares.values())
_, ax = plt.subplots(figsize=(6, 3))
ax.bar(list(shares), of_guide, color=course.COLOURS["orange"], label="guide errors")
ax.bar(list(shares), of_search, bottom=of_guide, color=course.COLOURS["blue"], label="search errors")
ax.set(xlabel="roll-out length, in tokens", ylabel="share of all texts")
ax.legend(reverse=True)
course.figure(
    "Most of the weak guide's errors are search errors, and five tokens of roll-out remove most of those."
)

# %% [markdown]
r"""
This guide's errors are mostly search errors, and those give three quarters of the gain: a roll-out shows the search a branch that it would have missed. Guide errors fall too, probably because the search
ends with texts that the guide likes *more*, and the oracle rejects those less often. Ten tokens add little to five. These texts have only 15 tokens, so the limit cuts many long roll-outs short.

### A whole study

You now have all the parts of a paired study. Put them into one function, which you can use for any change to a search. A *run* is a pair of arrays [prompts]: the guide's probabilities of the target, and those of a judge, which is here the oracle. The first run is the one
that the others are compared with. For each run, give five numbers:

1. The accuracy: the share of the judge's probabilities that are above 0.5.
2. The mean gain in the judge's probability, over the first run.
3. The $p$-value of that gain.
4. The share of search errors.
5. The share of guide errors.

### Exercise: the study (core, 10 min)

<details><summary>Hint</summary>

Your `gains` takes a function from a run's name to the judge's array, and the list of names. It gives a row for each run, which `flip_test` can take.

</details>
"""


# %%
def paired_study(runs, signs):
    """A dict from a name to its run, and random signs [R, prompts] -> a dict from the name to its five numbers."""
    # BEGIN SOLUTION
    all_gains = gains(lambda name: runs[name][1], list(runs))
    study = {}
    for (name, (by_guide, by_judge)), gain in zip(runs.items(), all_gains):
        accuracy = (by_judge > 0.5).mean()
        p = flip_test(gain, signs)
        study[name] = accuracy, gain.mean(), p, *error_shares(by_guide, by_judge)
    return study
    # END SOLUTION


paired_study = course.check("paired_study", paired_study)


# %% tags=["varies"]
def as_table(study):
    header = ["run", "accuracy", "gain in probability", "p", "search errors", "guide errors"]
    lines = [
        (name, f"{accuracy:.2f}", f"{gain:+.2f}", as_text(p), *(f"{share:.2f}" for share in errors))
        for name, (accuracy, gain, p, *errors) in study.items()
    ]
    return course.table(header, lines)


runs = {
    f"{length} tokens": (scores(weak_guide, prompts, written[length]), judged[length]) for length in lengths
}
study = paired_study(runs, random_signs(len(prompts)))
as_table(study)

# %%
course.claim(study["10 tokens"][2] < 0.01, "your own 40 prompts show that the gain is real")

# %% [markdown]
r"""
That is your search, measured by your study. The first run is compared with itself, so its $p$ is 1.

### The paper's curve

Lesson 07 showed our run of the paper's own experiment, on 900 French reviews. In the paper, ten tokens raise the accuracy from 0.89 to 0.95, and five bring the search level with GeDi. Our curve has that shape, but it stops at 0.92, and `docs/results.md` shows that our GeDi stays above it. Your study can say why it stops.
"""

# %%
french = course.reproduced("rollout-cls")["rows"].query("method == 'ppl-mcts' and guide == 'finished-text'")
runs = {
    f"{length} tokens": (own.guide_probability.to_numpy(), own.oracle_probability.to_numpy())
    for length, own in french.groupby("setting", sort=False)
}
as_table(paired_study(runs, random_signs(900)))

# %% [markdown]
r"""
After ten tokens, almost no search errors are left. The rest are texts that fool the guide, and the same guide reads the roll-out. So twenty tokens add nothing to ten. To go higher, look to the guide.

## Part 3: calibration

### Does the guide mean what it says?

Why does the weak guide have so many search errors? One suspect is its **confidence**. A guide is **calibrated** if about nine in ten of the texts to which it gives 0.9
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

At $f = 4$, a score of 0.75 becomes 0.988. The likeliest class never changes, so as a *classifier* the sharpened guide is exactly as accurate as before. It is lesson 01's temperature again: $f$ is 1 divided by the temperature.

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
Here are your diagrams for both guides. A calibrated guide lies on the diagonal. Move the slider, and look for the factor that brings the weak guide nearest to it.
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

It may. PUCT adds a node's value to a bonus that follows the LM. Values that hardly differ cannot outweigh that bonus, and a hesitant guide crowds its scores near 0.5. An overconfident one
crowds them near 0 and 1, where small differences are lost too.

So we can now hold a contest, on 100 prompts. The weak guide runs as it is, with your fitted factor, and with a factor that is four times too small or too large. Against those stands a roll-out of ten tokens.

For speed we take the library's search. Its setting `value` is a function that may change each new node's score before the back-up. Ours applies your `sharpen`.

**Predict:** how much of the roll-out's gain will your factor get, and at what cost? The cell takes one or two minutes.
"""


# %% tags=["varies"]
def sharpened_search(factor, rollout):
    def value(nodes):
        score = nodes.scores[:, -1]  # each new node's probability of the target, at the end of its roll-out
        return sharpen(torch.stack([1 - score, score], 1), factor)[:, 1]

    return ctgen.PPLMCTS(rollout=rollout, value=value)


best = fitted["the weak guide"]
contest = {
    "as it is": sharpened_search(1, 0),
    f"too soft, f = {best / 4:.2g}": sharpened_search(best / 4, 0),
    f"too sharp, f = {best * 4:g}": sharpened_search(best * 4, 0),
    "your factor": sharpened_search(best, 0),
    "ten tokens": sharpened_search(1, 10),
}
many = course.openings()[: course.size(100, quick=2)]
limits = {"max_new_tokens": course.size(15, quick=2), "batch_size": 100}
results = {
    name: ctgen.generate(lm, weak_guide, many, targets[: len(many)], search, **limits)
    for name, search in tqdm(contest.items())
}


def study_by(judge):
    texts = {name: [each.text for each in own] for name, own in results.items()}
    runs = {name: (scores(weak_guide, many, own), scores(judge, many, own)) for name, own in texts.items()}
    return paired_study(runs, random_signs(len(many)))


studies = {"by the oracle": study_by(oracle), "by the lessons' judge": study_by(course.judge())}
as_table(studies["by the oracle"])

# %% [markdown]
r"""
We fitted the factor to the oracle's verdicts, so the oracle is not quite independent here. The figure therefore has the lessons' usual judge too, which had no part in the fit.
"""

# %% tags=["varies"]
costs = [np.mean([each.lm_evals + each.guide_evals for each in own]) for own in results.values()]
_, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.2), sharey=True)
for shift, (judge, own) in zip((-0.2, 0.2), studies.items()):
    _, gain, p, *_ = zip(*own.values())
    bars = left.barh(np.arange(len(own)) + shift, gain, 0.4, label=judge)
    left.bar_label(bars, [" * " if each < 0.05 else "" for each in p])
left.axvline(0, color="black", linewidth=0.8)
left.set(
    yticks=range(len(contest)), yticklabels=list(contest), xlabel="gain in probability; a star means p < 0.05"
)
left.legend(loc="upper right")
right.bar_label(right.barh(range(len(costs)), costs, color=course.COLOURS["orange"]), fmt=" {:,.0f}")
right.set(xlabel="model evaluations for a text", xlim=(0, 1.2 * max(costs)), ylim=(4.6, -0.6))
course.figure(
    "The fitted factor gets part of the gain of ten tokens of roll-out, for a fifth of the evaluations."
)

# %%
course.claim(studies["by the oracle"]["your factor"][2] < 0.05, "by the oracle, calibration helps the search")
course.claim(all(own["ten tokens"][2] < 0.05 for own in studies.values()), "by both judges, roll-outs help")

# %% [markdown]
r"""
By the oracle, your factor gets two thirds of the roll-out's gain, for a fifth of its cost. It removes as many search errors as the roll-out, and it leaves the guide errors. A factor that is four times too large keeps about half of its gain in accuracy, and less of that in probability, and one that is too small does harm.

The second judge confirms the roll-out's gain in full. For calibration it finds only 0.06, and 100 prompts cannot tell that from zero. So the roll-out is the surer cure, and calibration is the one that costs nothing once it is fitted. It even saves evaluations, probably because clearer values let the search choose a token sooner.

## What you learned

- Compare methods on the same prompts, and test the paired differences.
- Roll-outs help most where search errors are common. They remove some guide errors too.
- A guide's confidence matters to a search, though it changes no label. Try calibration before you pay for roll-outs, and check a gain with a second judge.

Lesson 09b turns to the paper's table of fifteen methods, and asks which one you would choose.

**Where it fails.** Our small LM has 2 million parameters, and we chose a guide that has much to gain. The full guide gains nothing from roll-outs here. A smaller `c_puct` also lets small differences count, and we have not tried it against the factor. In real work, fit the factor to labelled texts that your judge has not seen.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL. Guo et al. (2017), *On Calibration of Modern Neural Networks*, ICML.
"""
