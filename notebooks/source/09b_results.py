# %% [markdown]
r"""
# 09b · Which method would you choose?

**The paper's Table 1 compares fifteen methods. You must take one. How do you choose, and how far can you trust your choice?**

We repeated that table with small models of our own. The runs are too long for a lesson, so they are stored, and you write the analysis. You make a choice in part 1, and then you test it three times.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Choose | Find the frontier of two measures, and the best method for a purpose | 25 |
| 2. Was it luck? | Show how a small study misleads, and write a rule that guards against it | 30 |
| 3. Does it hold elsewhere? | Test a choice on another task, and against the paper's models | 20 |
| 4. Would a reader agree? | Say what perplexity rewards, and compare it with your own blind ratings | 20 |
"""

# %% tags=["varies"]
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import HTML, display

import ctgen
from ctgen import course
from ctgen.experiments import figures, published
from ctgen.files import paths

course.start()

# %% [markdown]
r"""
## Part 1: choose

Three clients want product reviews with a given sentiment. Each needs **at least 90%** of the texts on target. Beyond that, each has one number that should be as low as possible. We call it that client's *cost*.

| Client | Wants | Cost |
|---|---|---|
| A writing aid | Fluent suggestions | Perplexity |
| A team that makes training data | Varied texts | Self-BLEU, which is 1 if they are all alike |
| A service with a million requests a day | Cheap texts | Model evaluations for a text |

You know all the candidates. There are fifteen because most have variants:

| Family | Variants | From lesson |
|---|---|---|
| The CC-LM, and GeDi | Each with and without the class loss | 05, 05b |
| PPLM | One | 06 |
| Re-ranking | Three proposers, each with three choosers | 03 |
| PPL-MCTS | One, with no roll-out | 07 |

The proposers are nucleus sampling, beam search, and *beam sampling*. That is beam search which draws the beams to keep at random, in proportion to their probabilities.

The task is *amazon*, with the small LM, the full guide and the oracle of lesson 09. A second small LM, which wrote nothing, gives the perplexity. Each method continued the beginnings of 900 real reviews, and the target was the review's own label. As in lesson 09, the guide and the oracle both count words, which may flatter PPL-MCTS and re-ranking.
"""

# %%
tables = {name: course.reproduced(f"table-{name}") for name in ("amazon", "cls", "emotion")}


def label_of(row):
    """A method's name in this lesson. That of a re-ranker has its proposer, and then its chooser."""
    if row.method == "rerank":
        return "re-ranking: " + row.setting.replace(" ", ", ")
    return row.name.lower().replace(" - classloss", ", with class loss")


for table in tables.values():
    table["summary"]["label"] = list(map(label_of, table["summary"].itertuples()))
table_1 = tables["amazon"]["summary"]
costs = {"perplexity": "perplexity", "self_bleu": "Self-BLEU", "model_evals": "model evaluations"}
course.table(["method", "accuracy", *costs.values()], table_1[["label", "accuracy", *costs]].values.tolist())

# %% [markdown]
r"""
No method is best in every column, so ask a weaker question first. One method *beats* another if it is no worse on both of two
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

# %% [markdown]
r"""
A client takes one point of the frontier: the cheapest method whose accuracy reaches a **floor**. With the three methods above, a floor of 0.85 gives the first, a floor of 0.92 gives the third, and nothing reaches 0.99.

### Exercise: the choice (core, 5 min)

<details><summary>Hint</summary>

`np.where(good, cost, np.inf)` makes the other methods too costly to win. Test `good.any()` first.

</details>
"""


# %%
def best_for(accuracy, cost, floor):
    """Arrays [methods] -> the index of the cheapest with an accuracy of `floor` or more, or -1 if there is none."""
    # BEGIN SOLUTION
    good = accuracy >= floor
    return int(np.where(good, cost, np.inf).argmin()) if good.any() else -1
    # END SOLUTION


best_for = course.check("best_for", best_for)

# %% [markdown]
r"""
Each panel is one client. The staircase is your frontier, the dotted line is the floor, and the ring is your choice. The bars are 95% intervals, and two of the cost axes are logarithmic. The variants of a family share a marker.

**Predict:** will any two clients take the same method? Then move the floor, and see when each one changes.
"""


# %% tags=["varies"]
def show(floor):
    figure, axes = plt.subplots(1, 3, figsize=(10, 4.2), sharey=True)
    for ax, (column, title) in zip(axes, costs.items()):
        figures.trade_off_panel(ax, table_1, column)
        measures = table_1.accuracy.to_numpy(), table_1[column].to_numpy()
        edge, chosen = (
            table_1[frontier(*measures)].sort_values(column),
            table_1.iloc[best_for(*measures, floor)],
        )
        ax.step(edge[column], edge.accuracy, where="post", color="black", linewidth=1, zorder=0)
        ax.axhline(floor, color="black", linestyle=":")
        ax.plot(chosen[column], chosen.accuracy, "o", markersize=20, fillstyle="none", color="black")
        ax.set(xlabel=title, title=chosen.label, ylim=(0.55, 1.05))
    axes[0].set_ylabel("accuracy")
    markers, families = axes[0].get_legend_handles_labels()
    figure.legend(markers, ["unguided", *families[1:]], loc="outside lower center", ncols=4)


alt = "At a floor of 0.9, the most fluent is PPL-MCTS, the most varied is re-ranking, and the cheapest is the CC-LM with the class loss."
course.explore(show, "floor", [0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0], start=0.9, alt=alt)

# %%
picks = {column: best_for(table_1.accuracy.to_numpy(), table_1[column].to_numpy(), 0.9) for column in costs}
course.claim(len(set(picks.values())) == 3, "the three clients take three different methods")

# %% [markdown]
r"""
The writing aid takes PPL-MCTS. The team takes the best of 50 nucleus samples, and the busy service takes the CC-LM with the class loss. Each pays for it elsewhere: PPL-MCTS is very repetitive, and that re-ranker is as costly as any. (The CC-LM is even cheaper than the unguided LM, but only because its texts are shorter.)

GeDi wins only when the floor is very high. Beam search wins only when it is very low, because its proposals are nearly all alike, and so there is little to choose from.

## Part 2: was it luck?

Our choice rests on means, and other prompts would give other means. Few projects can afford 900 prompts for every method. Would 20 have led to the same choice?

We can find out, because we can play such a study many times. Draw 20 of our prompts with replacement, the same ones for every method, and let a **rule** choose from those alone. Then count how often each method is chosen. A rule is a function of the study's accuracies and costs, each [methods, n]. It returns a method's index, or −1 for none, so the shares may sum to less than 1.

### Exercise: many small studies (core, 8 min)

<details><summary>Hint</summary>

`accuracy[:, study]` has the columns of one study. Compare the array of all choices with each method's index.

</details>
"""


# %%
def choice_shares(rule, accuracy, cost, studies):
    """Arrays [methods, prompts] twice, and each study's prompts [R, n] -> the shares of the studies, [methods]."""
    # BEGIN SOLUTION
    chosen = np.array([rule(accuracy[:, study], cost[:, study]) for study in studies])
    return (chosen[:, None] == np.arange(len(accuracy))).mean(0)
    # END SOLUTION


choice_shares = course.check("choice_shares", choice_shares)

# %% [markdown]
r"""
The plain rule is your `best_for`, on the study's means. Here is what it chooses for each client, in 500 studies of 20 prompts. (Self-BLEU depends on the size of its set. So we keep each text's value against all 900, and a real small study would be less sure still.)
"""


# %%
def by_prompt(column):
    """A column of the stored results: [methods, prompts]."""
    return tables["amazon"]["rows"][column].to_numpy().reshape(len(table_1), -1)


def plain_rule(accuracy, cost):
    return best_for(accuracy.mean(1), cost.mean(1), 0.9)


right = by_prompt("accuracy")
paid = {column: by_prompt(column.replace("perplexity", "log_perplexity")) for column in costs}
usable = np.isfinite([*paid.values()]).all((0, 1)).nonzero()[0]  # an empty text has no perplexity
generator, sizes = np.random.default_rng(0), [10, 20, 50, 100, 300]
studies = {n: generator.choice(usable, (course.size(500, quick=20), n)) for n in sizes}

lines = []
for column, title in costs.items():
    shares = choice_shares(plain_rule, right, paid[column], studies[20])
    for i in np.flatnonzero(shares >= 0.02):
        lines.append([title, table_1.label[i], f"{shares[i]:.0%}", table_1.accuracy[i]])
course.table(["cost", "chosen", "in this share of the studies", "its accuracy on all 900"], lines)

# %% [markdown]
r"""
Two of the choices are nearly always found. The choice for variety is wrong one time in three. Two other re-rankers are a little more varied, and miss the floor. In a small study one of them often reaches 0.9 by luck, and then it wins. This is called the **winner's curse**: if you pick the best of many, you also pick the luckiest.

A careful rule asks for evidence. It bootstraps the study, as in lesson 04, and takes the *low end* of each method's accuracy: the value that only 5% of the resampled means fall below. Then it chooses with those low ends in place of the means. Here is a study of 20 prompts:

| Right | Mean | Low end | Reaches 0.9? |
|---|---|---|---|
| 18 of 20 | 0.90 | 0.80 | Only for the plain rule |
| 19 of 20 | 0.95 | 0.85 | Only for the plain rule |
| 20 of 20 | 1.00 | 1.00 | For both |

### Exercise: a careful rule (core, 12 min)

<details><summary>Hint</summary>

`accuracy[:, resamples]` is [methods, R, n]. Take its means, and then `np.quantile` over the R of them. End with your `best_for`, and the study's mean costs.

</details>
"""


# %%
def careful_choice(accuracy, cost, floor, resamples):
    """One study's arrays [methods, n] twice, and the bootstrap's indices [R, n] -> a method's index, or -1."""
    # BEGIN SOLUTION
    low = np.quantile(accuracy[:, resamples].mean(2), 0.05, axis=1)
    return best_for(low, cost.mean(1), floor)
    # END SOLUTION


careful_choice = course.check("careful_choice", careful_choice)

# %% [markdown]
r"""
**Predict:** the careful rule should choose fewer methods that miss the floor. Does that have a price? We look at the cost of variety, and at that of evaluations.
"""


# %%
def careful_rule(accuracy, cost):
    n = accuracy.shape[1]
    return careful_choice(accuracy, cost, 0.9, generator.integers(n, size=(100, n)))


rules, too_low, broken = {"plain": plain_rule, "careful": careful_rule}, table_1.accuracy < 0.9, {}
figure, axes = plt.subplots(2, 2, figsize=(9, 4.8), sharex=True, sharey=True)
for row, column in zip(axes, ("self_bleu", "model_evals")):
    for ax, (name, rule) in zip(row, rules.items()):
        shares = np.array([choice_shares(rule, right, paid[column], studies[n]) for n in sizes])
        best, broken[column, name] = shares[:, picks[column]], shares[:, too_low].sum(1)
        outcomes = {
            "the best method": best,
            "a costlier one, or none": 1 - best - broken[column, name],
            "one that misses the floor": broken[column, name],
        }
        colours = [course.COLOURS[colour] for colour in ("blue", "grey", "red")]
        ax.stackplot(range(len(sizes)), *outcomes.values(), labels=outcomes, colors=colours)
        ax.set(title=f"lowest {costs[column]}: the {name} rule", xticks=range(len(sizes)), xticklabels=sizes)
        ax.margins(0)
plt.setp(axes[1], xlabel="prompts in the study")
plt.setp(axes[:, 0], ylabel="share of the studies")
figures.legend_below(figure, ax, 3)
course.figure(
    "The careful rule less often takes a method that misses the floor. For evaluations, it often takes a costlier one than it needs."
)
course.claim(
    broken["self_bleu", "careful"][1] < broken["self_bleu", "plain"][1] / 4,
    "with 20 prompts, your careful rule misses the floor far less often",
)

# %% [markdown]
r"""
With 20 prompts, the careful rule misses the floor far less often. Its price shows in the lower row. With 20 prompts it demands no error at all. The CC-LM with the class loss manages that in only two studies of three, since $0.978^{20} = 0.64$, and otherwise the service takes a costlier method. With 10 prompts the bootstrap is fooled too, since ten right answers of ten look certain. With 300, the two rules agree.

So with all 900 prompts, our three choices were not luck.

## Part 3: does it hold elsewhere?

### On another task

Each target was the label of the text that the prompt came from, as in the paper. But a prompt such as "i feel so sad" has decided its class before a token is written, and then any method is right.

The paper's second task, *emotion*, shows how much that matters. A text is a short message, and the target is one of six emotions. We also have a run with **balanced** targets, which are the six emotions in turn, whatever the prompt says. (The stored file calls these *even*, and the prompts' labels *own*.) Here are our three choices on it.

**Predict:** what accuracy will the unguided LM have with the prompts' own labels, and with balanced targets?
"""

# %%
names = table_1.label[[0, *picks.values()]].tolist()
emotion = tables["emotion"]["summary"].pivot(index="label", columns="targets", values="accuracy").loc[names]
series = {
    "amazon": table_1.set_index("label").accuracy[names],
    "emotion, own labels": emotion.own,
    "emotion, balanced": emotion.even,
}
_, ax = plt.subplots(figsize=(8.5, 3.3))
course.bars(names, series, ax, ylabel="accuracy", yticks=[0, 0.5, 0.9])
ax.set_xticks(range(4), [name.replace(", ", ",\n") for name in names], rotation=0, ha="center")
ax.axhline(0.9, color="black", linestyle=":")
course.figure("On emotion PPL-MCTS misses the floor, and with balanced targets all three choices do.")
course.claim(emotion.even.max() < 0.9, "with balanced emotions, none of our choices reaches the floor")

# %% [markdown]
r"""
With their own labels the unguided LM is right 42% of the time, where chance is one in six. PPL-MCTS misses the floor even so. Balanced targets take that help away, and may contradict the prompt. Then all three of our choices fail. So choose again, from all fifteen.
"""

# %%
balanced = tables["emotion"]["summary"].query("targets == 'even'")
again = [balanced.iloc[best_for(balanced.accuracy.to_numpy(), balanced[c].to_numpy(), 0.9)] for c in costs]
print(f"{(balanced.accuracy >= 0.9).sum()} of the 15 methods reaches the floor.")
course.table(
    ["cost", "choice", "accuracy"], [(c, row.label, row.accuracy) for c, row in zip(costs.values(), again)]
)

# %% [markdown]
r"""
Now all three clients take GeDi with the class loss, which none of them wanted before. It is the only method that reaches the floor. On an easy task the costs decide, and on a hard one the floor does.

### With other models

The paper's LMs are some fifty times larger than ours. Here is your `best_for` on all three of its tasks, with our numbers and with the paper's. The third task, *cls*, has French product reviews. The paper gives no counts of evaluations, so the busy service is left out.
"""

# %%
paper = published.table().rename(columns={"self_bleu5": "self_bleu"})
both, lines = {}, []
for task, table in tables.items():
    ours = table["summary"].query("targets == 'own' and method != 'sample'")
    both[task] = ours, paper[paper.task == task].set_index("method").loc[ours.name]
    for whose, own in zip(("ours", "the paper's"), both[task]):
        chosen = [
            best_for(own.accuracy.to_numpy(), own[column].to_numpy(), 0.9) for column in list(costs)[:2]
        ]
        lines.append([task, whose, *(ours.label.iloc[i] if i >= 0 else "none reaches 0.9" for i in chosen)])
course.table(["task", "numbers", "the most fluent", "the most varied"], lines)

# %% [markdown]
r"""
All these rows use the prompts' own labels. In them, the choice for variety is the same wherever there is one. The choice for fluency changes with the task, and with the models.

A single choice can turn on a small difference, so compare the whole *order* of the methods too. The **rank correlation** does that. Replace each number by its rank, and take the *correlation* of the ranks, which says how near they lie to a rising straight line. It is 1 for the same order,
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

# %%
agreement = [
    [
        task,
        *(rank_correlation(ours[c].to_numpy(), theirs[c].to_numpy()) for c in ("accuracy", *list(costs)[:2])),
    ]
    for task, (ours, theirs) in both.items()
]
course.table(["our order against the paper's", "by accuracy", "by perplexity", "by Self-BLEU"], agreement)

# %% [markdown]
r"""
All nine are positive, so the two tables agree in outline. But none is near 1, and for accuracy they are only 0.4 to 0.7. The paper's table would have served the team, and misled the writing aid. You have to run the methods with your own models.

## Part 4: would a reader agree?

### What perplexity rewards

The writing aid took PPL-MCTS for its perplexity. Two things could make that number low without making the text good.

One is length. Each method ends its texts when it likes, and perplexity may depend on that. So we compare texts of about the same length, in groups that have 20 texts or more. The other is that perplexity rewards whatever is *predictable*. As a reference, the dashed line is the same LM's perplexity on real reviews, which people wrote.
"""

# %%
card = json.loads((paths.MODELS / "amazon" / "oracle-lm" / "ctgen.json").read_text(encoding="utf-8"))
lengths, logs = by_prompt("tokens"), by_prompt("log_perplexity")
_, ax = plt.subplots(figsize=(8.5, 3.4))
for i in [0, *picks.values()]:
    groups = pd.Series(logs[i]).groupby(lengths[i] // 15 * 15 + 7).agg(["mean", "count"]).query("count >= 20")
    ax.plot(groups.index, np.exp(groups["mean"]), "o-", label=table_1.label[i])
ax.axhline(card["held_out"]["perplexity"], color="black", linestyle="--", label="real reviews")
ax.set(xlabel="the text's length, in groups of 15 tokens", ylabel="perplexity", yscale="log")
ax.set_yticks([10, 20, 50, 100], [10, 20, 50, 100])
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure(
    "Of our three choices, PPL-MCTS has the lowest perplexity at every length that it writes. Real reviews have fifteen times as much."
)

# %% [markdown]
r"""
Length does not explain it: of our choices, PPL-MCTS is lowest in each of its groups. But real reviews have fifteen times its perplexity. They even score worse than the tiny LM's unguided samples, and nobody would call them less fluent. So a very low perplexity mainly says that a method keeps to the LM's likeliest words. Let us read what that gives, with the same models.
"""

# %% tags=["varies"]
amazon = ctgen.load_task("amazon")
job = amazon.lm(), amazon.guide(), course.neutral_prompts()[:5], "negative"
writers = {"PPL-MCTS": ctgen.PPLMCTS(), "re-ranking: nucleus, argmax": ctgen.Rerank(proposals=50)}
written = [
    [each.text for each in ctgen.generate(*job, method, max_new_tokens=course.size(20, quick=2))]
    for method in writers.values()
]
course.table(["prompt, with the target negative", *writers], zip(job[2], *written))

# %% [markdown]
r"""
The search strings together the same few common phrases, whatever the prompt. The samples differ, and even invent words. Neither is good English, since this LM is tiny. So both measures can be won in a way that the client would not want. The low perplexity did not tell you that the search says nothing new, and the low Self-BLEU did not tell you that the samples make no sense.

### Rate them blind

So the paper also asked people. They rated 50 shuffled texts of each of four methods, from 1 to 5. **Polarity** says how clearly a text has its sentiment, and **readability** how natural it is:

| The paper's raters | GeDi, class loss | PPL-MCTS | PPLM | Re-ranking |
|---|---|---|---|---|
| Polarity | 4.46 | 4.43 | 3.74 | 4.00 |
| Readability | 4.19 | 4.05 | 3.12 | 2.83 |

You will rate readability. Our small LM's texts are too poor to rate, so these come from distilgpt2, steered by the same four methods, each with the library's default guide and settings. Here are three of each, in a random order. Give each a readability from 1 to 5, and note on paper which target you think it had. The texts are cut short, so ignore their ends.
"""

# %%
texts_of = {}
for run in course.stored("steering"):
    pairs = (line.split(": ", 1) for line in run["texts"])  # each line is a target, and then the whole text
    texts_of[run["method"]] = [
        {"prompt": start, "target": target, "text": text.removeprefix(start)}
        for start, (target, text) in zip(course.neutral_prompts(), pairs)
    ]
twelve = [(name, row) for i, name in enumerate(texts_of) for row in texts_of[name][3 * i : 3 * i + 3]]
twelve = [twelve[i] for i in np.random.default_rng(0).permutation(12)]
course.table(["", "text"], [(n, row["prompt"] + row["text"]) for n, (_, row) in enumerate(twelve, 1)])

# %% [markdown]
r"""
Type your ratings into the next cell, and only then open its key. Your `rank_correlation` tells you how far perplexity agrees with you. With twelve texts, a correlation under 0.5 may be chance.
"""

# %% tags=["varies"]
my_ratings = []  # such as [3, 5, ...], in the order of the table

gpt2, key = ctgen.load_lm("openai-community/gpt2"), []
for number, (name, row) in enumerate(twelve, 1):
    report = ctgen.evaluate([row], course.judge(), gpt2)
    key.append((number, name, row["target"], report["oracle_probability"], report["perplexity"]))
if len(my_ratings) == len(key):
    mine = rank_correlation(np.array(my_ratings), -np.array([line[-1] for line in key]))
    print(f"The rank correlation of your ratings with a low perplexity is {mine:.2f}.")
shown = course.table(["", "method", "target", "the judge's probability of it", "perplexity"], key)
HTML(f"<details><summary>The key</summary>{shown.data}</details>")

# %% [markdown]
r"""
<details><summary>After the key: four texts to look at again</summary>

- **Text 2** has the lowest perplexity of all, and it misses its target. A text is easily fluent if it has hardly been steered.
- **Text 3** is a perfectly natural review, and yet it has three times that perplexity.
- **Text 9** has a lower perplexity than text 3, and makes no sense. A text can be likely, word after word, and still say nothing.
- **Text 8** gives an address and opening hours, and yet the judge is sure that it is positive.

So a reader who asks for sense will often disagree with perplexity, and sometimes with the judge.

</details>

Twelve texts are only examples. Here are the two measures for all 40 texts of each method.
"""

# %% tags=["varies"]
reports = {
    name: ctgen.evaluate(rows[: course.size(40, quick=2)], course.judge(), gpt2)
    for name, rows in texts_of.items()
}
course.intervals(
    reports,
    {"oracle_probability": "the judge's probability of the target", "perplexity": "perplexity, by GPT-2"},
)
course.figure(
    "By the judge, GeDi is the most surely on target. PPL-MCTS has the lowest perplexity, and re-ranking the highest."
)

# %% [markdown]
r"""
By these measures, GeDi is the most surely on target, and PPL-MCTS is well behind it. PPL-MCTS has the lowest perplexity of these four. The paper's raters found those two about level, but they read other texts, from larger models. So use the measures to rule methods out, and let readers choose among those that are left.

## Your recommendation (10 minutes)

Write three sentences to one of the clients. Name a method, say how sure you are, and say what they must check before they use it. This step has no check.

<details><summary>One answer, for the writing aid</summary>

On product reviews, PPL-MCTS has the lowest perplexity of the methods that are 90% on target, and that is not luck. But it repeats a few phrases, and it did not reach 90% on emotions, so we would also try the CC-LM with the class loss, which is a little less repetitive, and needs a fifteenth of the evaluations. Run both on 100 of your own prompts, with balanced targets, and have people rate the texts blind.

</details>

## What you learned

- No method is best. A floor on one measure and a cost on another turn a table into a choice.
- A small study favours cheap methods that reach the floor by luck. Choosing by the low end of the accuracy guards against that.
- A choice belongs to its task and its models. Report the unguided LM, and balance the targets.
- A very low perplexity means predictable text. Read the texts before you trust it.

**Where it fails.** Our small models have 2 million parameters, so a difference from the paper's table need not be a fault of either. Each method ran with one setting, and another setting would move its point. `ctgen reproduce` repeats each stored run, and `docs/results.md` sets all the
paper's claims beside ours.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL.

## Appendix: ratings by a whole class

One reader cannot settle which method reads best, but a class can. Set `students` in the next cell, and it writes a blind sheet of 20 texts for each. When the sheets are back in the folder, the cell after it analyses them. `docs/instructors.md` explains its table.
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
