# %% [markdown]
r"""
# 09b · The paper's results

**The paper compares fifteen methods, and finds PPL-MCTS about as good as the best. Does that hold when we repeat it, and what does "best" mean?**

This notebook goes on from lesson 09. Its runs are too long for a lesson, so they are stored, and you write the analysis.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. The roll-out curve | Say which of the paper's claims about roll-outs we reproduce, and why not the other | 10 |
| 2. Fifteen methods | Find the frontier of two measures, and say how sure it is | 40 |
| 3. Two tables | Measure how far our table agrees with the paper's, and see what flatters both | 25 |
| 4. Reading the texts | Rate texts blind, and compare your ratings with automatic measures | 15 |

The accuracy of PPL-MCTS differs from part to part, because the models do:

| Where | LM | Guide |
|---|---|---|
| Part 1 | A small French one | An ordinary classifier, as in the paper |
| Parts 2 and 3 | A small one for each task | A better one, built like the full guide of lesson 09 |
| Part 4 | distilgpt2, whose texts can be read | Each method's default |
"""

# %% tags=["varies"]
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import display

import ctgen
from ctgen import course
from ctgen.experiments import figures

course.start()
lesson_09 = course.code_from("09_rollouts")  # your own functions, from that notebook in this folder

# %% [markdown]
r"""
## Part 1: the roll-out curve

The paper's main task is **CLS**, a data set of French product reviews. Each prompt is the start of a real review, and the target is that review's label. We repeated its experiment on 900 prompts, with small French models of our own. They have 2 million
parameters, and the paper's have over 100 million.

The paper makes two claims about roll-outs. Ten tokens raise the accuracy from 0.89 to 0.95, and with five tokens the search draws level with GeDi. Our guide here is like the paper's: an ordinary classifier, which has learned only from finished reviews.
"""

# %%
french = course.reproduced("rollout-cls")
curve = french["summary"].query("method == 'ppl-mcts' and guide == 'finished-text'")
_, ax = plt.subplots(figsize=(7.5, 3.6))
figures.curve(
    ax, curve.setting.astype(int), curve, "accuracy", color=course.COLOURS["blue"], label="our PPL-MCTS"
)
ax.axhline(
    french["summary"].query("method == 'gedi'").accuracy.item(),
    color=course.COLOURS["blue"],
    linestyle="--",
    label="our GeDi",
)
ax.plot([0, 10], [0.89, 0.95], "kD", label="the paper's PPL-MCTS")
ax.axhline(0.94, color="black", linestyle="--", linewidth=1, label="the paper's GeDi")
ax.set(
    xlabel="roll-out length, in tokens", ylabel="accuracy, with its 95% interval", xticks=[0, 3, 5, 10, 20]
)
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure(
    "Ten tokens raise our accuracy from 0.88 to 0.92, and twenty add nothing. Our GeDi stays above, at 1.00."
)

# %% [markdown]
r"""
The first claim holds in its shape: the curve rises up to ten tokens, and then stops. The second does not hold here. One reason is that our GeDi scores 1.00, where the paper's scores 0.94. Your `paired_study` shows the other.
"""

# %%
rows = french["rows"].query("method == 'ppl-mcts' and guide == 'finished-text'")
runs = {
    length: (own.guide_probability.to_numpy(), own.oracle_probability.to_numpy())
    for length, own in rows.groupby("setting", sort=False)
}
study = lesson_09.paired_study(runs, np.random.default_rng(0).choice([-1, 1], (5000, 900)))
header = ["roll-out", "accuracy", "gain in probability", "p", "search errors", "guide errors"]
course.table(header, [(length, *(f"{x:.3f}" for x in numbers)) for length, numbers in study.items()])

# %%
*_, of_search, of_guide = study["10"]
course.claim(
    of_search < of_guide / 10, "after ten tokens, nearly all the errors that are left are guide errors"
)

# %% [markdown]
r"""
A $p$ of 0.000 means that it is below 0.0005. As in lesson 09, roll-outs remove the search errors, and some guide errors. But here the search errors were only a quarter of all errors. The rest are texts that fool the guide, and the same guide reads the roll-out. So longer roll-outs cannot close the gap. A better guide narrows it, as part 2 shows.

## Part 2: fifteen methods

The paper's Table 1 has fifteen methods, because most have variants:

| Family | Variants | From lesson |
|---|---|---|
| The CC-LM, and GeDi | Each with and without the class loss | 05, 05b |
| PPLM | One | 06 |
| Re-ranking | Three proposers, each with three choosers | 03 |
| PPL-MCTS | One | 07 |

The proposers are nucleus sampling, beam search, and *beam sampling*, which draws its beams at random. Here is our run on CLS, with unguided sampling beside them. With the better guide, the search has 0.94 here, with no roll-out. A good method is high and to the left.
"""

# %%
tables = {name: course.reproduced(f"table-{name}") for name in ("amazon", "emotion", "cls")}


def label_of(row):
    """A method's name in this lesson. That of a re-ranker has its proposer, and then its chooser."""
    if row.method == "rerank":
        return "re-ranking: " + row.setting.replace(" ", ", ")
    return row.name.lower().replace(" - classloss", ", with class loss")


for table in tables.values():
    table["summary"]["label"] = list(map(label_of, table["summary"].itertuples()))
table_1 = tables["cls"]["summary"]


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
measures, and better on one. Those that nothing beats form the **frontier**. If only these two measures matter to you, the best method is on it.

Among three methods with (accuracy, perplexity) of (0.9, 10), (0.8, 12) and (0.95, 50), the first beats the second. The first and the third are the frontier.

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
measures = ["label", "accuracy", "perplexity", "self_bleu", "tokens", "model_evals"]
header = ["method", "accuracy", "perplexity", "Self-BLEU", "tokens", "model evaluations"]
course.table(["", *header], [[i, *row] for i, row in enumerate(best[measures].values.tolist(), 1)])

# %% [markdown]
r"""
A row of re-ranking names its proposer, and then its chooser. Beam search is fluent but hardly steers, because its proposals
are nearly all alike. GeDi is always on target, at five times the search's perplexity. PPL-MCTS is the corner between them. It costs a tenth as much as re-ranking with beam search, and more than GeDi, though its texts are much shorter.

Each method ends its texts when it likes, so their lengths differ. Length affects all the measures, and the table does not correct for it. And perplexity favours any method that keeps to the likeliest tokens, which is why even unguided sampling lies far to the right.

Now look at Self-BLEU. A frontier knows only the two measures that you gave it. PPL-MCTS keeps to the LM's likeliest tokens, and a small LM has few favourite sentences, so
its texts are among the most repetitive. Here is what that looks like. We use the small English models, so that you can read it.
"""

# %% tags=["varies"]
task = ctgen.load_task("amazon")
lm, guide, starts = task.lm(), task.guide(), course.neutral_prompts()[:5]
writers = {"PPL-MCTS": ctgen.PPLMCTS(), "re-ranking: nucleus, argmax": ctgen.Rerank(proposals=50)}
written = [
    [
        each.text
        for each in ctgen.generate(
            lm, guide, starts, "negative", method, max_new_tokens=course.size(20, quick=2)
        )
    ]
    for method in writers.values()
]
course.table(["prompt, with the target negative", *writers], zip(starts, *written))

# %% [markdown]
r"""
The search returns to the same few phrases, whatever the prompt. The samples differ, and make less sense. The next cell lists the frontier for variety in place of fluency.

**Predict:** is PPL-MCTS still on it?
"""

# %%
varied = table_1[frontier(table_1.accuracy.to_numpy(), table_1.self_bleu.to_numpy())].sort_values("self_bleu")
course.table(header, varied[measures].values.tolist())

# %% [markdown]
r"""
It is not. Re-ranking with nucleus samples and the argmax, in the second row, is more accurate *and* far more varied. But it has nine times the perplexity, and costs 14 times the evaluations. So which method is best depends on what you need.

### How sure is the frontier?

A frontier is made of means, and other prompts would give other means. So use the bootstrap of lesson 04. Draw prompts with replacement, the same ones for every method, and find the frontier of that draw. Repeat, and count how often each method is on it.

### Exercise: the frontier of many draws (core, 8 min)

<details><summary>Hint</summary>

`accuracy[:, draw].mean(1)` has each method's mean on one draw. The mean of a list of boolean arrays, over axis 0, is a share.

</details>
"""


# %%
def frontier_shares(accuracy, cost, draws):
    """Arrays [methods, prompts] twice, and the drawn indices [R, n] -> the shares of the R draws, [methods]."""
    # BEGIN SOLUTION
    found = [frontier(accuracy[:, draw].mean(1), cost[:, draw].mean(1)) for draw in draws]
    return np.mean(found, axis=0)
    # END SOLUTION


frontier_shares = course.check("frontier_shares", frontier_shares)

# %%
by_method = tables["cls"]["rows"][["accuracy", "log_perplexity"]].to_numpy().reshape(len(table_1), -1, 2)
whole = by_method[:, np.isfinite(by_method).all((0, 2))]  # an empty text has no perplexity
generator = np.random.default_rng(0)
shares = {
    n: frontier_shares(whole[..., 0], whole[..., 1], generator.integers(whole.shape[1], size=(1000, n)))
    for n in (30, whole.shape[1])
}
order = np.argsort(sum(shares.values()))[-10:]
_, ax = plt.subplots(figsize=(8, 3.8))
for shift, (n, share) in zip((0.2, -0.2), shares.items()):
    ax.barh(np.arange(10) + shift, share[order], 0.4, label=f"{n} prompts")
ax.set(
    yticks=range(10),
    yticklabels=table_1.label[order],
    xlabel="share of the draws in which it is on the frontier",
)
ax.legend(loc="lower right")
course.figure(
    "With all the prompts, the same six methods are on nearly every frontier. With 30, only PPL-MCTS is sure."
)
course.claim(shares[30][table_1.method == "ppl-mcts"] > 0.95, "even 30 prompts put PPL-MCTS on the frontier")

# %% [markdown]
r"""
We used the 827 prompts for which every method wrote something. With so many, the same six methods are on nearly every frontier. With 30 prompts, only PPL-MCTS is sure, because no other method is near it. So a small study can find a method that stands alone,
but it cannot order close rivals.

### Your turn: another task (10 minutes)

Everything so far was about CLS. The paper has two more tasks: English reviews (*amazon*), and short messages with six emotions. This step has no check. Change `name` and `cost` in the next cell, and answer two questions:

1. Is PPL-MCTS on the frontier of accuracy and perplexity in all three tasks?
2. You must steer 100,000 texts by tomorrow, so you care about `"model_evals"`. Which method do you take, and does the task change your choice?
"""

# %%
name, cost = "emotion", "perplexity"  # also "amazon" or "cls", and "self_bleu" or "model_evals"
own = tables[name]["summary"].query("targets == 'own'").sort_values(cost)
on_it = own[frontier(own.accuracy.to_numpy(), own[cost].to_numpy())]
course.table(["on the frontier", "accuracy", cost], on_it[["label", "accuracy", cost]].values.tolist())

# %% [markdown]
r"""
<details><summary>Answers</summary>

1. It is, in all three.
2. PPL-MCTS is never on the frontier of cost. The CC-LM with the class loss is the cheap choice. On CLS it has only 0.88, so there GeDi may be worth five times the price.

</details>

## Part 3: two tables

Our models are not the paper's, so we cannot expect its accuracies. But we may hope for its *order* of the methods. The **rank correlation** measures that. Replace each number by its rank, and take the *correlation* of the ranks, which says how near they lie to a rising straight line. It is 1 for the same order,
and −1 for the opposite one.

A number's rank is the count of those below it, plus half the count of those that equal it. So 0.6, 0.9, 0.9 and 0.7 have the ranks 0.5, 3, 3 and 1.5.

### Exercise: the rank correlation (core, 6 min)

<details><summary>Hint</summary>

`(x < x[:, None]).sum(1)` counts the numbers below each. `np.corrcoef(a, b)[0, 1]` is the correlation.

</details>
"""


# %%
def rank_correlation(ours, theirs):
    """NumPy arrays [methods] -> a number from -1 to 1."""

    # BEGIN SOLUTION
    def ranks(x):
        return (x < x[:, None]).sum(1) + (x == x[:, None]).sum(1) / 2

    return np.corrcoef(ranks(ours), ranks(theirs))[0, 1]
    # END SOLUTION


rank_correlation = course.check("rank_correlation", rank_correlation)

# %% [markdown]
r"""
Here are all three tasks. A method on the dotted line has the same accuracy in both tables.
"""

# %%
figure, axes = plt.subplots(1, 3, figsize=(10, 4), sharey=True)
for ax, (task, table) in zip(axes, tables.items()):
    own = table["summary"].query("targets == 'own'").dropna(subset="paper_accuracy")
    figures.trade_off_panel(ax, own, "paper_accuracy")
    ax.set_xscale("linear")
    ax.set_xlim(0.48, 1.02)
    ax.axline((1, 1), slope=1, color="black", linestyle=":")
    correlation = rank_correlation(own.accuracy.to_numpy(), own.paper_accuracy.to_numpy())
    ax.set(title=f"{task}: rank correlation {correlation:.2f}", xlabel="accuracy in the paper", ylabel="")
axes[0].set_ylabel("our accuracy")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
course.figure(
    "PPL-MCTS lies near the diagonal in all three tasks. Our CC-LMs and GeDi often lie above it, and beam sampling below."
)

# %% [markdown]
r"""
PPL-MCTS comes within 0.05 of the paper's accuracy on all three tasks. But we reproduce the order only in part. Two unrelated orders of fifteen methods pass about 0.45 by chance one time in twenty. CLS is well beyond that, *amazon* barely passes it, and *emotion* does not.

The figure shows where we differ. Our GeDi is more accurate than the paper's. Our beam sampling is far less so on both tasks of reviews, and so are beam search on *amazon* and
PPLM on *emotion*, where ours hardly steers at all. A method's place in a table depends on the models that it is given.

### What the prompt gives away

Both tables share a weakness. Each target is the label of the text that the prompt came from. A prompt such as "i feel so sad" has decided its class before a token is written, and then any method is right.

You can measure that with the results that we have. Call a prompt **hard** if the unguided LM missed its target. A method's accuracy on those prompts alone owes much less to the prompt. If the unguided results are (1, 0, 0, 1) and a method's are (1, 1, 0, 1), it has 0.75 on all
prompts, and 0.5 on the hard ones.

### Exercise: the hard prompts (core, 5 min)

<details><summary>Hint</summary>

`unguided == 0` is an array of booleans, which can pick columns.

</details>
"""


# %%
def on_hard_prompts(right, unguided):
    """Ones and zeros, [methods, prompts] and [prompts] -> each method's accuracy on the hard prompts."""
    # BEGIN SOLUTION
    return right[:, unguided == 0].mean(1)
    # END SOLUTION


on_hard_prompts = course.check("on_hard_prompts", on_hard_prompts)

# %% [markdown]
r"""
The direct cure is to assign the targets **evenly**, whatever the prompt says. That needs a new run, and we have one for *emotion*.

**Predict:** with six emotions, what accuracy will the unguided LM have with its own labels, and with even targets?
"""

# %%
summary, rows = tables["emotion"]["summary"], tables["emotion"]["rows"]
own = summary.query("targets == 'own'")
right = rows.query("targets == 'own'").accuracy.to_numpy().reshape(len(own), -1)  # the unguided row is first
emotion = summary.pivot(index="label", columns="targets", values="accuracy").loc[own.label]
emotion["hard"] = on_hard_prompts(right, right[0])

shown = emotion.loc[["unguided", "pplm", "ppl-mcts", "re-ranking: nucleus, argmax", "gedi"]]
series = {"own labels": shown.own, "own labels, your hard prompts": shown.hard, "even targets": shown.even}
_, ax = plt.subplots(figsize=(9, 3.3))
course.bars([label.replace(": ", ":\n") for label in shown.index], series, ax, ylabel="accuracy on emotion")
ax.tick_params(axis="x", rotation=0)
ax.axhline(1 / 6, color="black", linestyle=":")
course.figure(
    "Every method is less accurate on hard prompts, and with even targets. PPL-MCTS falls from 0.80 to 0.58."
)
course.claim(
    emotion.own["unguided"] > 2 * emotion.even["unguided"],
    "with its own labels, the unguided LM is more than twice as accurate",
)

# %% [markdown]
r"""
The dotted line is chance. With its own labels, the unguided LM is right 42% of the time, with no steering at all. On the hard prompts it has 0, by definition.

Your hard prompts need no new run, but they show only part of the effect, since the unguided LM also misses some easy prompts by chance. With even targets, PPL-MCTS loses a quarter of its accuracy, and our PPLM is no better than chance. (Even targets also ask more often for the rare emotions, which may be part of that loss.) So always report the unguided row, and balance your targets.

## Part 4: reading the texts

Oracles cannot tell whether a text makes sense, so the paper also asked people. They rated 50 shuffled texts of
each of four methods, from 1 to 5. **Polarity** says how clearly a text has its sentiment, and **readability** how natural it is:

| The paper's raters | GeDi, class loss | PPL-MCTS | PPLM | Re-ranking |
|---|---|---|---|---|
| Polarity | 4.46 | 4.43 | 3.74 | 4.00 |
| Readability | 4.19 | 4.05 | 3.12 | 2.83 |

You will do the same with texts from distilgpt2, since those of the small models are hard to read. Here are eight, two from each method, in a random order. **Before you scroll on**, give each a readability from 1 to 5, and guess its target. The texts are cut short, so ignore their ends.
"""

# %%
by_name = {run["method"]: run["texts"] for run in course.stored("steering")}
eight = [(name, i, *by_name[name][i].split(": ", 1)) for i, name in enumerate(sorted([*by_name] * 2))]
eight = [eight[i] for i in np.random.default_rng(0).permutation(8)]
course.table(["", "text"], [(number, text) for number, (*_, text) in enumerate(eight, 1)])

# %% [markdown]
r"""
Type your eight ratings into the next cell. It shows who wrote each text, and what the automatic measures say. Then your `rank_correlation` tells you how far perplexity agrees with you.
"""

# %% tags=["varies"]
my_ratings = []  # such as [3, 5, ...], in the order of the table

gpt2, starts, lines = ctgen.load_lm("openai-community/gpt2"), course.neutral_prompts(), []
for number, (name, i, target, text) in enumerate(eight, 1):
    row = {"prompt": starts[i], "target": target, "text": text.removeprefix(starts[i])}
    report = ctgen.evaluate([row], course.judge(), gpt2)
    lines.append((number, name, target, report["oracle_probability"], report["perplexity"]))
if len(my_ratings) == 8:
    agreement = rank_correlation(np.array(my_ratings), -np.array([line[-1] for line in lines]))
    print(f"The rank correlation of your ratings with a low perplexity is {agreement:.2f}.")
course.table(["", "method", "target", "the judge's probability of it", "perplexity"], lines)

# %% [markdown]
r"""
How many targets did you guess? Text 3 only gives an address, and yet the judge finds it positive. Text 1 has the lowest perplexity, and misses its target: a text is easily fluent if it has hardly been steered.

Here are the same two measures for all 40 texts of each method.
"""

# %% tags=["varies"]
starts, reports = starts[: course.size(40, quick=2)], {}
for run in course.stored("steering"):
    pairs = (line.split(": ", 1) for line in run["texts"])  # each line is a target, and then the whole text
    rows = [
        {"prompt": start, "target": target, "text": text.removeprefix(start)}
        for start, (target, text) in zip(starts, pairs)
    ]
    reports[run["method"]] = ctgen.evaluate(rows, course.judge(), gpt2)
course.intervals(
    reports,
    {"oracle_probability": "the judge's probability of the target", "perplexity": "perplexity, by GPT-2"},
)
course.figure(
    "By the judge, GeDi is the most surely on target. PPL-MCTS has the lowest perplexity, and re-ranking the highest."
)

# %% [markdown]
r"""
By these measures, GeDi is the most surely on target. PPL-MCTS is well behind it on target, and has the lowest perplexity. The paper's raters found GeDi and PPL-MCTS about level on both scales.

### Optional, for a class

Eight texts and one reader cannot settle it, but a class can. Set `students` in the next cell, and it writes a blind sheet of 20 texts for each. When the sheets are back in the folder, the cell after it analyses them. `docs/instructors.md` explains its table.
"""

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
## The verdict

| The paper says | We find | So |
|---|---|---|
| Ten tokens of roll-out raise the accuracy | From 0.88 to 0.92 | It holds |
| With roll-outs, PPL-MCTS is as accurate as GeDi | 0.92 against 1.00 | It does not hold with our models |
| PPL-MCTS is among the best methods | On CLS it is surely on the frontier of accuracy and fluency, and off that of accuracy and variety | It holds if you need a low perplexity |
| Readers rate it about level with GeDi | Our judge prefers GeDi, and perplexity prefers PPL-MCTS | Only your ratings can say |

## What you learned

- A reproduction can confirm a curve's shape and still miss a comparison. Splitting the errors says why.
- Accuracy alone does not rank methods: fluency, variety and cost pull in different directions.
- A frontier is an estimate, and the bootstrap says which of its members are sure.

**Where it fails.** Our models are some fifty times smaller than the paper's, so a difference from its table need not be a fault of either. `ctgen reproduce` repeats each stored run, and `docs/results.md` sets all the
paper's claims beside ours.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL. Prettenhofer and Stein (2010), *Cross-Language Text Classification Using Structural Correspondence Learning*, ACL, for CLS.
"""
