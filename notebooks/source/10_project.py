# %% [markdown]
r"""
# 10 · Project: adaptive roll-outs

**Roll-outs make the search more accurate, and several times as costly. Which of them could you cut short?**

The paper leaves this question open. After this lesson you have a baseline, a harness, and a first rule of your
own. The core takes 45 minutes, and the project four to six hours at home.
"""

# %%
import matplotlib.pyplot as plt
import torch

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.experiments import adaptive_figures

course.start()

# %% [markdown]
r"""
## The task

The LM is the small one for English reviews, and it writes 15 tokens after each of the course's prompts. The
guide is lesson 09's transformer, sharpened until it is as confident as a fine-tuned BERT. The oracle judges the result,
and the cost is the number of **model evaluations**: next-token distributions plus scores.

A roll-out has at most 10 tokens. Before its first token, and again after 3, 6 and 9, the search asks the guide
for a score and then asks your **rule** whether to stop. If it stops, that score is the node's value.

Here are 5,000 roll-outs that a search really made, with the score after every token. We draw 40.
"""

# %%
stored = project.rollouts()
_, ax = plt.subplots()
for scores in stored["scores"][:40]:
    turned = (scores[0] > 0.5) != (scores[-1] > 0.5)
    ax.plot(scores, color=course.COLOURS["red" if turned else "grey"], linewidth=1)
ax.set(xlabel="tokens of roll-out", ylabel="score on the target", title="In colour, those that cross 0.5")
plt.show()

# %% [markdown]
r"""
Many lines are nearly flat, and their ten tokens told the search nothing. A few cross 0.5, and those are the
useful ones. A rule must tell them apart from their beginnings.

## The baseline

The obvious idea is to stop once the guide is sure, either way:

$$\text{stop} \iff p_D \ge \text{high} \quad\text{or}\quad p_D \le \text{low}$$

A rule decides for a whole batch at once, so it uses `|` and `&`, and not `or` and `and`.

### Exercise: the threshold rule (core, 5 min)

<details><summary>Hint</summary>

The latest scores are the last column, `scores[:, -1]`. Put brackets round each comparison.

</details>
"""


# %%
def thresholds(scores, low, high):
    """Scores so far [M, questions] -> booleans [M], true to stop."""
    # BEGIN SOLUTION
    latest = scores[:, -1]
    return (latest >= high) | (latest <= low)
    # END SOLUTION


thresholds = course.check("thresholds", thresholds)

# %% [markdown]
r"""
You might try 0.1 and 0.95. We call those the *eager* thresholds. `--rollout adaptive` waits for 0.000001 or 0.99,
and you will see why. **It is the baseline to beat.**

## Practice

A search takes a minute, which is too slow for trying ideas. So first replay a rule on the stored roll-outs. For
each one, find the question at which the rule first says stop, and compare the score there with the final one.

### Exercise: where does it stop? (core, 6 min)

<details><summary>Hint</summary>

`argmax` gives the first true place of a row of zeros and ones. It also gives 0 for a row with none.

</details>
"""


# %%
def first_stop(answers, every, limit):
    """Booleans [M, questions], asked after 0, `every`, 2 · `every`... tokens -> tokens written, [M]."""
    # BEGIN SOLUTION
    first = answers.long().argmax(1) * every
    return torch.where(answers.any(1), first, limit)
    # END SOLUTION


first_stop = course.check("first_stop", first_stop)

# %% [markdown]
r"""
Asking is not free. A roll-out pays for each token, for each question, and for a last score if it reaches its
end unstopped. A fixed roll-out of 10 costs 11, and one that is asked four times and never stops costs 15.

### Exercise: the price (core, 5 min)

<details><summary>Hint</summary>

However it ends, a roll-out of $t$ tokens has had a score at 0, 3, 6... below $t$, and one more at $t$.

</details>
"""


# %%
def price(tokens, every):
    """Tokens written, [M] -> model evaluations, [M]."""
    # BEGIN SOLUTION
    return tokens + (tokens / every).ceil() + 1
    # END SOLUTION


price = course.check("price", price)

# %% [markdown]
r"""
Your three functions now make a replay. The plot sets it against stopping *at random*, for every chance of
stopping. A rule that knows something lies below that line.

**Predict:** `high` stays at 0.99. As `low` rises, does the error grow slowly at first, or at once?
"""


# %%
def replay(low):
    trails, every = stored["scores"], 3
    asked = [thresholds(trails[:, : t + 1 : every], low, 0.99) for t in range(0, 10, every)]
    tokens = first_stop(torch.stack(asked, 1), every, 10).minimum(stored["length"])
    error = (trails.gather(1, tokens[:, None])[:, 0] - trails[:, -1]).abs()
    return price(tokens, every).mean().item(), error.mean().item()


lows = [0, 1e-6, 1e-4, 0.01, 0.1, 0.3, 0.5]
chance = project.practice({p: project.AtRandom(p) for p in (0, 0.1, 0.25, 0.5, 0.75, 1)})
curve = {low: replay(low) for low in lows}


def show(low):
    _, ax = plt.subplots()
    ax.plot(chance.evals, chance.error, label="at random")
    ax.plot(*zip(*curve.values()), ".-", label="thresholds")
    ax.plot(*curve[low], "*", color="black", markersize=14)
    ax.set(xlabel="evaluations a roll-out", ylabel="error against the full roll-out")
    ax.legend()


course.explore(show, "low", lows, start=1e-6)

# %% [markdown]
r"""
## Your rule

A rule is a function of `rollouts`, a batch of $M$ that have all got equally far:

| Field | Shape | Meaning |
|---|---|---|
| `scores` | [M, questions] | The scores so far. The first is that of the new node itself |
| `entropy` | [M, steps] | How unsure the LM was of each token, in nats |
| `steps` | a number | Tokens so far: 0, 3, 6 or 9 |
| `remaining` | [M] | Tokens left before the text's length limit |
| `depth` | [M] | Of the new node; 1 is a child of the root |
| `visits` | [M] | Of the new node's parent; 1 means that this is its first child |
| `budget` | [M] | Simulations left for this token |

In a live run on a GPU these tensors are on the GPU, and practice does not check that. So if your rule has weights,
make them with `rollouts.scores.new_tensor([...])`, which puts them on the same device.

Here is one to start from. It stops when the score has hardly moved since the last question. Change it.
"""


# %%
def my_rule(rollouts):
    latest = rollouts.scores[:, -1]
    if rollouts.steps == 0:
        return latest > 0.95
    return (latest - rollouts.scores[:, -2]).abs() < 0.05


rules = {"never": project.never, "random": project.AtRandom(), "baseline": ctgen.Threshold(), "mine": my_rule}
practised = project.practice(rules)
practised.round(3)

# %%
course.claim(abs(curve[1e-6][1] - practised.error["baseline"]) < 1e-6, "your replay agrees with the harness")
course.claim(
    practised.error_high["baseline"] < practised.error_low["random"],
    "in practice, the baseline has a smaller error than stopping at random",
)

# %% [markdown]
r"""
## Live

Practice holds the search fixed. In a real run your rule changes the values, the values change which nodes are
visited, and so the text. A small error can matter a great deal, if it is the one that hid the best branch.

The star is your rule on 100 prompts. The coloured points are stored runs on the same prompts. Up and to the left is
better.

**Predict:** will your rule lie above the line of fixed roll-outs? The cell takes about half a minute.
"""

# %% tags=["varies"]
mine = project.live(my_rule, samples=course.size(100, quick=2))
project.plot({"mine": mine})
plt.show()

# %% [markdown]
r"""
The bars overlap, since some prompts are hard for every rule. Pairing removes that, as in lesson 09. This table
is your run minus the baseline's, prompt by prompt. Pass `against="3"` for a fixed roll-out, or another live run.
"""

# %% tags=["varies"]
project.compare(mine).round(3)

# %%
course.claim(
    project.compare(mine, "adaptive, never").high["model_evals"] < 0,
    "your rule costs less than never stopping",
)

# %% [markdown]
r"""
On all 300 stored prompts, the baseline costs a third less than never stopping, and loses 0.01 of accuracy.
But it lies *on* the line of fixed roll-outs: five tokens for every node do as well, for the same price. There is
room to do better, and you will need pairing to show it.

The eager thresholds are no better than stopping at random, although they had half its error in practice. A
confident guide says 0.01 of many texts that a roll-out would bring to the target. They are a small share of all roll-outs,
so the mean error hardly notices them. But when the text is off target, they are the only ones that show the search a way to the target.

Here is the baseline on a harder task with the same guide: 900 review titles, and 30 tokens after each.
"""

# %%
adaptive_figures.rollouts_panel(plt.subplots(figsize=(8, 3.8))[1], course.reproduced("adaptive")["summary"])
plt.show()

# %% [markdown]
r"""
With longer texts the baseline pays. It keeps most of what ten tokens gain, for about half of their evaluations,
and beats three fixed tokens at the same price. But look at the green square: the same guide, made less sure of
itself, needs no roll-out to match ten tokens. A rule is useful when you cannot change the guide.

## Your rule on real text

The small LM's English is poor, so we have only measured it. A rule works with any models, though. Here is yours with
distilgpt2 and the sentiment classifier, beside the two extremes.
"""

# %% tags=["varies"]
lm = ctgen.load_lm("distilbert/distilgpt2")
classifier = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
searches = {
    "no roll-out": {},
    "your rule": {"rollout": "adaptive", "stop": my_rule},
    "10 tokens": {"rollout": 10},
}
rows = []
for name, options in searches.items():
    method = ctgen.PPLMCTS(iterations=course.size(20, quick=3), **options)
    [r] = ctgen.generate(
        lm, classifier, "The coffee here is", "negative", method, max_new_tokens=course.size(12, quick=2)
    )
    rows.append((name, r.whole, r.score, r.lm_evals + r.guide_evals))
course.table(["roll-out", "text", "the guide's score", "evaluations"], rows)

# %% [markdown]
r"""
## The brief

Find a rule that improves on the baseline: as accurate for fewer evaluations, or more accurate for as many.
Then find out *why*, or why not. Take one of these directions, or your own.

1. **Predict the surprise.** Can the LM's entropy, or the score's last move, tell that a roll-out is about to
   turn? Fit a tiny model on `project.rollouts()`, and put its few weights in your rule.
2. **Spend where the choice is made.** Only the root's children compete to be written. Should deep nodes, first
   children or late simulations roll out at all? What happens when siblings are valued in different ways?
3. **Fix the practice score.** The search needs the right *order* of siblings, and not their exact values. Find two
   rules that practice and live runs rank differently, explain it, and propose a better measure.

Hand in your rule as a file, and a report of two pages:

- your hypothesis, written before the runs;
- the plot, and a paired comparison with the baseline and with the fixed roll-out of the nearest cost;
- one ablation: remove the part of your rule that you think matters, and run again;
- every rule that you ran live, and what the result does not show.

Tune on the first 100 prompts, and report on all 300. Your instructor will rerun the rule on other prompts.
**The marks are for the experiment, and not for the rank.** A rule that fails, well explained, can earn them all.
"""

# %%
name = ""  # put your name here to write the file
if name:
    print(project.save_rule(my_rule, f"{name}.py"))

# %% [markdown]
r"""
## What you learned

- A stopping rule trades error in the values for evaluations, and asking has a price of its own.
- A replay is quick, and blind to what the search would have done next. Use it to discard ideas, and not to prove them.
- An adaptive method must beat the best *fixed* setting of the same cost, and not only the most expensive.

**Where it fails.** Evaluations are not seconds. On two CPU cores the baseline halves the evaluations of the longer
task, and saves little time. Each question to the guide and to the rule is a call of its own, and with models this
small a call costs much the same for ten rows as for one. The task is one small LM and one guide, and a rule tuned
here may not carry over.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS*, NAACL, which proposes roll-outs of adaptive length.
"""
