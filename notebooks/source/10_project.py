# %% [markdown]
r"""
# 10 · Project: adaptive search and roll-outs

**Roll-outs and simulations both buy accuracy with model evaluations. Can a search that adapts its effort get more for the same price?**

The paper leaves this question open, and it is your project. This lesson takes you once through the whole of such a study: an idea, a quick check, and a fair test.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. A first rule | Plug a rule into the search, and say what it has to beat | 20 |
| 2. Learning from roll-outs | Predict a roll-out from a log, and test an idea of your own in a second | 40 |
| 3. Changing the search | Replace a step of the search | 15 |
| 4. A fair comparison | Say which of your ideas really help | 20 |

Then comes the brief for the project, which takes five to seven hours at home. An appendix starts you on one of its directions.
"""

# %%
from dataclasses import replace  # replace(settings, name=value) makes a copy with one setting changed
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.experiments import figures

course.start()

# %% [markdown]
r"""
## Part 1: a first rule

So far our search has spent the same effort on every node and every token. An *adaptive* search asks a **rule** how much effort each one needs. A rule is a
function that you give to `ctgen.PPLMCTS` as a setting, and it decides for a batch of B trees at once. The orange boxes are the four settings.
"""

# %%
course.diagram("hooks")

# %% [markdown]
r"""
### Idea 1: fewer simulations for easy tokens

Every token gets 50 simulations, even the full stop at the end of a clearly positive sentence. The setting `enough` takes a **budget rule**. It is asked
between simulations, and says whether to choose the token now. Suppose that the root's three children have 8, 2 and 1 visits, and that the first has a value of 0.95.
Then 39 more simulations will hardly change the choice.

### Exercise: a budget rule (core, 6 min)

The *leader* is the most visited child. Say "enough" where the search has had at least `least` simulations, and the
leader's value is above `level`.

<details><summary>Hint</summary>

Each simulation visits one child. `argmax(1, keepdim=True)` gives an index that `gather` can use.

</details>
"""


# %%
def good_leader(visits, value, least, level):
    """The children's visits and values, [B, K] each -> booleans [B], true to choose the token now."""
    # BEGIN SOLUTION
    leader = visits.argmax(1, keepdim=True)
    return (visits.sum(1) >= least) & (value.gather(1, leader)[:, 0] > level)
    # END SOLUTION


good_leader = course.check("good_leader", good_leader)


# %% [markdown]
r"""
Try it at once, on the real models of lesson 07. The rule is given `roots`, which has the `visits`, `value` and `prior` of each root's children. We count the cost in
**model evaluations**, which are the LM's next-token distributions plus the guide's scores.
"""


# %% tags=["varies"]
def my_budget(roots):
    return good_leader(roots.visits, roots.value, 10, 0.8)


reviews, tokens = ctgen.load_guide("reviews"), course.size(14, quick=2)
prompts, targets = (each[:4] for each in course.demonstration())
search = ctgen.PPLMCTS(iterations=course.size(50, quick=3), rollout=3)
searches = {
    "unguided": ctgen.PPLMCTS(iterations=1),
    "fixed": search,
    "your rule": replace(search, enough=my_budget),
}
columns = {
    name: ctgen.generate(reviews.backbone, reviews, prompts, targets, each, max_new_tokens=tokens)
    for name, each in tqdm(searches.items())
}
judged = course.beside(prompts, targets, columns).mean()
spent = {name: sum(r.lm_evals + r.guide_evals for r in each) for name, each in columns.items()}
print(f"Evaluations: {spent['fixed']:,} with 50 simulations, and {spent['your rule']:,} with your rule.")

# %%
course.claim(judged["your rule"] > judged["unguided"] + 0.25, "with your rule, the search still steers")
course.claim(spent["your rule"] < 0.8 * spent["fixed"], "and it needs fewer evaluations")

# %% [markdown]
r"""
The texts are still on target, for less work. Is that a discovery? Not yet, because simply running fewer simulations would be cheaper too. A rule is useful only if it beats
every **fixed search** of the same cost. A fixed search is one that adapts nothing.

### The line to beat

To see such a difference takes hundreds of prompts. So we measure with the quick models of lesson 09: the small LM, the weak guide, and the oracle as judge. A set of models and prompts is called a **bench**. There are
three, and each asks about other products. If you chose your rule on the test prompts, its score there would flatter it.

| Bench | Prompts | Use it to |
|---|---|---|
| `"practice"` | 900 | Record roll-outs, and learn from them |
| `"tuning"` | 300 | Compare your ideas, as often as you like |
| `"test"` | 900 | Measure your final rule, once |

Lesson 09 showed that, by the oracle, this guide gains from sharpening. So every fixed search sharpens it by a factor of 3, or any rule could win just by sharpening. A node's *score* is the guide's raw probability $p$. A *new* node's value is the sharpened score, and a node with more visits has the mean of such values, as always:

$$\text{value} = \sigma(3 \cdot \operatorname{logit} p), \qquad \operatorname{logit} p = \log \frac{p}{1 - p}$$

The sigmoid $\sigma$ turns a logit back into a probability. For two classes, this is your `sharpen`.

We call the search with 50 simulations and no roll-out **plain**. Every other fixed search changes one thing: it adds a roll-out, or it runs another number of simulations. Here is a stored run of them on the test bench.
"""

# %%
plain = project.fixed(0)["fixed 0"]
stored = course.reproduced("project-test")["summary"].query("method != 'not sharpened'")
stored = stored.replace({"method": {"fixed 0": "plain", "baseline": "2 tokens"}})
project.draw({"summary": stored[stored.fixed]}, axes=["model_evals"])
course.figure(
    "Among fixed searches, more simulations buy accuracy for fewer evaluations than long roll-outs do."
)

# %% [markdown]
r"""
The grey line joins the best of the fixed searches that we tried, and your aim is to lie *above it*. More simulations buy accuracy for fewer evaluations than long roll-outs do, so a fair line must include them.

Why does the plain search cost only about 330, when 15 tokens have 750 simulations? It has the savings of lesson 08. The chosen child's subtree is kept, and its visits count towards the next token's 50. And a token is chosen early once its lead is safe.

## Part 2: learning from roll-outs

### Idea 2: predict the roll-out

The setting `value` takes a **value rule**, which returns a new node's value, from 0 to 1. Our sharpening is one. Could such a rule *predict* what a roll-out would find, so that we need not write one?

To find out, we need examples. `project.log` runs a search with ten tokens of roll-out, and returns a pandas table with a row for each roll-out. Its column `scores` is a list: the guide's score for the node, and then its score after
each token. Here are three rows, with the first and the last of those scores. The target 0 is *negative*.
"""

# %% tags=["varies"]
log = project.log(project.bench("practice", course.size(100, quick=4)))
log["now"] = [scores[0] for scores in log.scores]
log["later"] = [scores[-1] for scores in log.scores]
print(f"The log has {len(log):,} roll-outs.")
columns = ["text", "rollout", "target", "now", "later"]
course.table(columns, log[columns].iloc[:: len(log) // 3 + 1].values.tolist())

# %% [markdown]
r"""
After a word such as "no", the LM usually goes on to complain. So the node's last token tells us something about its future. We call the change from `now` to `later` a *move*, and measure it in the logit of *positive*.
A token's **drift** is the mean move of the nodes that end in it:

$$\text{drift}(v) = \frac{\text{the sum of those moves}}{\text{their number} + \text{doubt}}$$

The *doubt*, also called a pseudo-count, is a small number that keeps a rare token from getting a large drift. With moves of −0.6 and −0.4, and a doubt of 2, the drift is −0.25. A token that we never saw gets 0.

### Exercise: learn the drifts (core, 8 min)

<details><summary>Hint</summary>

`torch.bincount(tokens, minlength=size)` counts each token. With `weights=`, it sums those instead.

</details>
"""


# %%
def fit_drifts(tokens, moves, size, doubt):
    """Each node's last token and its roll-out's move, [nodes] each -> the drift of every token, [size]."""
    # BEGIN SOLUTION
    sums = torch.bincount(tokens, weights=moves, minlength=size)
    return sums / (torch.bincount(tokens, minlength=size) + doubt)
    # END SOLUTION


fit_drifts = course.check("fit_drifts", fit_drifts)

# %% [markdown]
r"""
The log's scores are for each prompt's own target. So where that is *negative*, we turn the sign of the move. We learn from three quarters of the prompts, and keep the rest for a check.
"""

# %% tags=["varies"]
small_lm = project.bench("practice", 1).lm
is_held_out = log.seed % 4 == 0  # `seed` is the number of the prompt
seen = log[~is_held_out]
now, later, aims = (torch.tensor(seen[name].tolist()) for name in ("now", "later", "target"))
moves = (2 * aims - 1) * (later.logit() - now.logit())
drifts = fit_drifts(torch.tensor([text[-1] for text in seen.tokens]), moves, small_lm.vocab_size, 2)

ends = [*drifts.argsort()[:6].tolist(), *drifts.argsort()[-6:].tolist()]
words = [course.token_label(small_lm, v) for v in ends]
course.bars(words, {"drift": drifts[ends]}, ylabel="drift towards positive")
course.figure("After some words a roll-out usually turns negative, and after others positive.")

# %% [markdown]
r"""
A drift says what the LM *goes on* to write, and not what the word itself means. So a word such as "am" or "an" can have one, and that of "excited" is negative. The drifts describe this small LM's habits, and would not carry over to another.

Now write the rule. It is given one object, `rollouts`, about the B new nodes:

| In `rollouts` | Shape | Meaning |
|---|---|---|
| `scores` | [B, 1] | The guide's score for the target |
| `tokens`, `length` | [B, T], [B] | The node's text, padded with zeros, and its length |
| `target` | [B] | 0 for negative, 1 for positive |
| `remaining` | [B] | The tokens that are left before the length limit |

1. Look up the drift of each text's last token. Turn its sign where the target is *negative*.
2. Where `remaining` is 2 or less, take a drift of 0, since little can change there.
3. Add the drift to the logit of the score, multiply by 3, and take the sigmoid.

For example, a score of 0.5 has the logit 0. With a drift of −0.25 and the target *negative*, the value is $\sigma(0.75) = 0.68$.

### Exercise: a value rule (core, 10 min)

<details><summary>Hint</summary>

The last token is at `length - 1`, so `gather` can pick it. Tensors have the methods `logit` and `sigmoid`.

</details>
"""


# %%
def drift_value(rollouts, drifts):
    """The fields above, and the drift of every token [V] -> each node's value, [B]."""
    # BEGIN SOLUTION
    last = rollouts.tokens.gather(1, rollouts.length[:, None] - 1)[:, 0]
    drift = drifts[last] * (2 * rollouts.target - 1)
    drift = drift * (rollouts.remaining > 2)
    return (3 * (rollouts.scores[:, -1].logit() + drift)).sigmoid()
    # END SOLUTION


drift_value = course.check("drift_value", drift_value)

# %% [markdown]
r"""
A real search is slow for trying ideas. A **replay** takes a second: it applies a rule to the logged nodes, and runs no model. A search chooses among siblings, so what it needs is the right *order* of their values. The column
`order` is the share of pairs of siblings that a rule orders as ten tokens of roll-out do. Guessing would get 0.5. The other column is the cost of one node. A roll-out of ten tokens costs less than 11, because the length limit cuts many short.
"""

# %% tags=["varies"]
my_value = ctgen.PPLMCTS(value=lambda rollouts: drift_value(rollouts, drifts.to(small_lm.device)))
with_rollouts = {f"roll-out of {length}": replace(plain, rollout=length) for length in (1, 2, 10)}
replayed = project.replay({"plain": plain, **with_rollouts, "my value": my_value}, log[is_held_out])
replayed.round(3)

# %%
gain = replayed.order["my value"] - replayed.order["plain"]
course.claim(gain > 0.02, "on the held-out prompts, your rule orders siblings better, for the same cost")

# %% [markdown]
r"""
Your rule gets about 40% of the gain of one token of roll-out, and pays nothing for it.

### Your turn: a better feature (15 minutes)

This step has no check and no single answer, like the project itself. A *feature* is something that we can read from a node's text, and so far we have used one: the last token. To find another, look at where your drifts fail. These nodes
have the largest moves that the drifts leave unexplained, each from another prompt.
"""

# %% tags=["varies"]
last = torch.tensor([text[-1] for text in seen.tokens])
misses = seen.assign(move=moves, drift=drifts[last], miss=(moves - drifts[last]).abs())
worst = misses.sort_values("miss", ascending=False).drop_duplicates("seed").head(6)
course.table(
    ["text", "rollout", "move", "drift"], worst[["text", "rollout", "move", "drift"]].values.tolist()
)

# %% [markdown]
r"""
What in the text could have told you that move? Write your guess as `my_feature`, which turns a list of tokens into a number or a tuple of numbers. The cell then fits a second table with your `fit_drifts`, to the part of each move
that the first table missed, and replays the sum of the two.

Our first guess is the text's length. Replace it, run the cell again, and try to raise the `order` by 0.01 or more, which is possible. Keep a list of all that you try, because your report will need it.
"""


# %% tags=["varies"]
def my_feature(text):
    return len(text)


def with_feature(feature):
    def features(texts):
        return torch.tensor([hash(feature(text)) % 100_000 for text in texts])  # each text's row in the table

    second = fit_drifts(features(seen.tokens), moves - drifts[last], 100_000, 2)

    def value(rollouts):
        texts = [row[:length] for row, length in zip(rollouts.tokens.tolist(), rollouts.length.tolist())]
        extra = (
            second[features(texts)].to(small_lm.device) * (2 * rollouts.target - 1) * (rollouts.remaining > 2)
        )
        return (drift_value(rollouts, drifts.to(small_lm.device)).logit() + 3 * extra).sigmoid()

    return ctgen.PPLMCTS(value=value)


project.replay({"my value": my_value, "with my feature": with_feature(my_feature)}, log[is_held_out]).round(3)

# %% [markdown]
r"""
The length changes nothing, and it is worth seeing why. Siblings all have the same length, so they all get the same extra drift, and their order stays. **A feature can help a replay only if it differs between siblings.** Siblings differ only in their last token,
so a useful feature combines that token with something else. (A real search also compares nodes of different lengths, so there the length can still matter.)

A replay rests on 25 prompts, so the best of many tries will look better than it is. And it cannot see which nodes the search would have visited next. Part 4 has the real test.

## Part 3: changing the search

### Idea 3: a back-up that forgets

Rules plug into the search. You can also replace one of its steps, by a subclass of `ctgen.Search`, and keep its batches and its cache.

Take the back-up. A node's value is the mean of all its scores, so the first scores count as much as the latest. But later simulations go deeper, and
know more. A running mean moves by a step of $1/n$ towards each new score. To favour recent scores, never let that step fall below a `rate`:

$$Q \leftarrow Q + \max\Big(\frac1n, \text{rate}\Big) \cdot (\text{score} - Q)$$

Here $n$ counts the new visit too. With a rate of 0, this is the usual mean. The tree stores sums, so return $Q \cdot n$.

If $Q = 0.2$ after nine visits and the tenth scores 1, the mean moves to 0.28. With a rate of 0.3, $Q$ moves to 0.44. The tables are those of lesson 08, with a column for each of the M nodes.

### Exercise: the new back-up (core, 10 min)

<details><summary>Hint</summary>

Work out the new sum as if every node were on the path, and then choose with `where`. An unvisited node has a value of 0, so divide by
`visits.clamp(min=1)`.

</details>
"""


# %%
def recent_back_up(visits, value_sum, path, score, rate):
    """Two tables [B, M], the path as booleans [B, M], and scores [B] -> the new visits and value_sum."""
    # BEGIN SOLUTION
    value, more = value_sum / visits.clamp(min=1), visits + 1
    step = (1 / more).clamp(min=rate)
    value = value + step * (score[:, None] - value)
    return visits + path, (value * more).where(path, value_sum)
    # END SOLUTION


recent_back_up = course.check("recent_back_up", recent_back_up)

# %% [markdown]
r"""
Here is your function on one node, with made-up scores. They lie near 0.3 at first. After 20 visits, the search finds a good branch below the node, and they lie near 0.8.
"""

# %%
torch.manual_seed(0)
arriving = torch.tensor([0.3] * 20 + [0.8] * 20) + 0.08 * torch.randn(40)
_, ax = plt.subplots(figsize=(7, 3))
ax.plot(range(1, 41), arriving, ".", label="the scores")
for rate in (0, 0.3):
    visits, value_sum, values = torch.zeros(1, 1), torch.zeros(1, 1), []
    for score in arriving:
        visits, value_sum = recent_back_up(visits, value_sum, torch.tensor([[True]]), score[None], rate)
        values.append((value_sum / visits).item())
    ax.plot(range(1, 41), values, label=f"Q, with a rate of {rate}")
ax.set(xlabel="visits of the node", ylabel="value", ylim=(0, 1))
ax.legend()
course.figure(
    "With a rate of 0.3, Q reaches the new level in a few visits. The plain mean is only halfway after twenty."
)

# %% [markdown]
r"""
Forgetting learns of the good branch much sooner. The price is that $Q$ also follows the noise. Only a real search can say which matters more, so we put your function into one.
"""


# %%
class Forgetful(ctgen.Search):
    def back_up(self, b, path, score):
        tree = self.tree  # `b` lists the rows that are being served
        tree.visits[b], tree.value_sum[b] = recent_back_up(
            tree.visits[b], tree.value_sum[b], path, score, 0.3
        )


# %% [markdown]
r"""
`docs/search.md` lists the other steps that you can replace: which children to propose, how to select, and which token to write.

## Part 4: a fair comparison

`project.sweep` runs several methods on one bench, and writes tables and a figure into a folder. If you call it again, it keeps the results of the fixed searches, and
runs only your own rules.

We run your three ideas on all 300 tuning prompts, each with no roll-out. We run three fixed searches too, and one of them is cheaper than any of your ideas.

**Predict:** which of your ideas will lie above the line? The cell takes about two minutes.
"""

# %% tags=["varies"]
methods = {
    "plain": plain,
    **project.simulations(35, 70),
    "my budget": replace(plain, enough=my_budget),
    "my value": my_value,
    "my back-up": replace(plain, search=Forgetful),
}
tables = project.sweep(methods, project.bench("tuning", course.size(300, quick=2)), "my-sweep")
project.draw(tables, axes=["model_evals"])
course.figure("Your value rule lies above the line of fixed searches. The other two ideas lie near it.")

# %% [markdown]
r"""
The line joins 35 and 70 simulations. The plain search lies just below it, and the line always takes the best that the fixed searches offer. Your budget rule saves less here than in part 1, with other models and no roll-out.

The error bars overlap, but all the methods had the same prompts. So we pair by prompt, as in lesson 09. Each idea is compared with the point of the grey line that has the same cost.
"""

# %% tags=["varies"]
tests = tables["comparisons"].query("metric == 'accuracy' and against == 'fixed, for the same evaluations'")
_, ax = plt.subplots(figsize=(7, 2))
intervals = figures.bars_of(
    tests.rename(columns={"low": "difference_low", "high": "difference_high"}), "difference"
)
ax.errorbar(tests.difference, tests.method, xerr=intervals, fmt="o", color=course.COLOURS["blue"])
ax.axvline(0, color="black", linewidth=0.8)
ax.set(xlabel="accuracy above the line, with its 95% interval", ylim=(2.5, -0.5))
course.figure("The interval of the value rule lies clear of zero.")
course.table(["idea", "reading"], zip(tests.method, tests.reading))

# %%
course.claim(tests.set_index("method").low["my value"] > 0, "your value rule is clearly above the line")

# %% [markdown]
r"""
Your value rule is clearly above the line. The other two lead it by a little, but their intervals include 0, so they may be no better than a fixed search. For those, the table says how many prompts you would need if the true gap were the
one that we measured.

The line itself needs care. It is straight between its points. But accuracy rises fast at first and then levels off, as the stored run showed. So if the points were far apart, any rule between them would seem to win. So always run fixed searches close to your rule's cost.

We have also worked out three rules at length: a value rule, a budget rule, and a *stop rule*, which ends a roll-out early (see the appendix). Here are those solutions, on the test bench.
"""

# %%
project.draw({"summary": stored}, axes=["model_evals"])
course.figure(
    "The stop and budget solutions lie on the line. The learned value lies above it, at half the cost of two tokens of roll-out."
)

# %% [markdown]
r"""
The value solution is your rule, with a larger log and two more inputs: the token before the last, and the text's length. It is the only one above the line: it is cheaper than every fixed search here, and about as accurate as two tokens of roll-out. Try your own feature in the sweep too: add `"my feature": with_feature(my_feature)` to the methods.

## Your project

Find a method that lies above the line: as accurate as the fixed searches for less cost, or more accurate for the same. Then find out
*why* it works, or why it does not. Take one direction, or combine them.

1. **How many simulations.** Which tokens decide the class of a text? Can you spend the simulations there?
2. **What value to back up.** Fit a small model to a log of some 300 prompts. What else does a roll-out's score depend on, besides the last token? Beat your rule of drifts.
3. **The search itself.** Does another back-up, selection rule or choice of token do more with the same simulations?
4. **When to stop a roll-out.** The appendix starts you on this. Our best stop rule only reaches the line. **Whether any lies above it is an open question.**

Your rules may learn from the guide and the LM. They must not use the oracle, or anything fitted to its answers, since
the oracle would then no longer be an independent judge. The one exception is that you may choose a few settings by its verdicts on the tuning bench. The factor of 3 is such a setting.

Hand in the folder `my-project`, renamed with your name, and a report of two pages:

- your hypothesis, written before the runs;
- the figure of your sweep on the test bench, and the paired comparisons with the line and with `project.BASELINE`, which is the fixed search with two tokens of roll-out;
- one **ablation**: remove the part of your rule that you think matters, and run again;
- every method that you ran on the tuning bench, and what your result does not show.

Your instructor will run your folder on new test prompts. **Your grade depends on your experiment, and not on your
place in the class.** A rule that fails can earn full marks, if you explain why. On two cores, a method takes one or two minutes
on the test bench, and less on the tuning bench.

Always read some texts, and look at perplexity and Self-BLEU in `tables["summary"]`. A rule can win accuracy by writing the same praise every time. For texts that are
fit for a report, take `project.bench("tuning", models="readable")`.

These are all the project's tools:

| In `project` | What it does |
|---|---|
| `bench(name, n)` | Gives the models, and the first `n` prompts |
| `fixed(0, 2)`, `simulations(35, 70)` | Give fixed searches by name, with those roll-outs or simulations |
| `log(bench)`, `replay(methods, log)` | Record roll-outs, and try rules on the record |
| `sweep(methods, bench, folder)`, `draw(tables)` | Run methods, compare them, and plot them |
| `load_method(folder)` | Runs the file that you hand in |

Your folder needs a file `rule.py` that defines `method`. The next two cells start one for you. A cell that begins with `%%writefile` is not run: it replaces the file with its own
text. The file cannot see the notebook's variables, so we save the drifts beside it.
"""

# %%
Path("my-project").mkdir(exist_ok=True)
torch.save(drifts, "my-project/drifts.pt")

# %% tags=["varies"]
# %%writefile my-project/rule.py
from pathlib import Path

import torch

from ctgen import PPLMCTS

drifts = torch.load(Path(__file__).with_name("drifts.pt"))  # `.to(rollouts.scores.device)` before you use it


def my_value(rollouts):
    return (3 * rollouts.scores[:, -1].logit()).sigmoid()  # this only sharpens: put your rule here


method = PPLMCTS(rollout=0, value=my_value)

# %% tags=["varies"]
project.replay({"my file": project.load_method("my-project")}, log[is_held_out]).round(3)

# %% [markdown]
r"""
The file only sharpens so far, so it replays as the plain search did. Paste your `drift_value` into it, and check that you get the `order` of part 2.

`project.load_method` runs the file as it is now. Always sweep what it returns, so that you measure what you hand in. The page *The project* in the book (`docs/project.md`) lists all that a rule can see, and says how to check your
folder as your instructor will.

## Appendix: stop rules (25 minutes)

Which roll-outs are worth their cost? Here is the score along forty roll-outs of your log.
"""

# %% tags=["varies"]
longest = max(map(len, log.scores))  # near the length limit, roll-outs are shorter
trails = torch.tensor([scores for scores in log.scores if len(scores) == longest])  # [roll-outs, 11]
_, ax = plt.subplots()
for scores in trails[:: len(trails) // 40 + 1]:
    crosses = (scores[0] > 0.5) != (scores[-1] > 0.5)
    ax.plot(scores, color=course.COLOURS["red" if crosses else "grey"], linewidth=1)
ax.set(xlabel="tokens of roll-out", ylabel="score on the target", title="In colour, those that cross 0.5")
course.figure("Most roll-outs hardly move the score, and a few carry it across 0.5.")

# %% [markdown]
r"""
Many of those lines hardly move, so their tokens told the search little. A **stop rule** is asked before the first token
of a roll-out, and then after every token, or every `ask_every` tokens. We call each such time a *question*. If the rule
says stop, the latest score is the node's value. The obvious rule stops once the score is very high or very low:

$$\text{stop} \iff p_D \ge \text{high} \quad\text{or}\quad p_D \le \text{low}$$

On a batch, write `|` and `&` in place of `or` and `and`.

### Exercise: the threshold rule (homework, 5 min)

<details><summary>Hint</summary>

The latest scores are the last column, `scores[:, -1]`. Put parentheses around each comparison.

</details>
"""


# %%
def thresholds(scores, low, high):
    """Scores so far [B, questions] -> booleans [B], true to stop."""
    # BEGIN SOLUTION
    latest = scores[:, -1]
    return (latest >= high) | (latest <= low)
    # END SOLUTION


thresholds = course.check("thresholds", thresholds)

# %% [markdown]
r"""
Now replay that rule by hand. For each roll-out, find
the question at which the rule first says stop. Then compare the score there with the final one.

### Exercise: where does it stop? (homework, 6 min)

<details><summary>Hint</summary>

`argmax` gives the index of the first 1 in a row of zeros and ones. It also gives 0 for a row with none.

</details>
"""


# %%
def first_stop(answers, every, limit):
    """Booleans [B, questions], asked after 0, `every`, 2 · `every`... tokens -> tokens written, [B].

    A roll-out that is never stopped has `limit` tokens.
    """
    # BEGIN SOLUTION
    first = answers.long().argmax(1) * every
    return torch.where(answers.any(1), first, limit)
    # END SOLUTION


first_stop = course.check("first_stop", first_stop)

# %% [markdown]
r"""
Asking is not free, since the guide must score the text for each question. A roll-out of $t$ tokens pays for each token, for each question before
$t$, and for its score at $t$. With a question every 3 tokens, 10 tokens have scores after 0, 3, 6, 9 and 10, so they cost 15. A fixed roll-out of 10 costs 11.

### Exercise: the price (homework, 5 min)

<details><summary>Hint</summary>

The number of questions before $t$ is `t / every`, rounded up.

</details>
"""


# %%
def price(tokens, every):
    """Tokens written, [B] -> model evaluations, [B], as floats."""
    # BEGIN SOLUTION
    return tokens + (tokens / every).ceil() + 1
    # END SOLUTION


price = course.check("price", price)

# %% [markdown]
r"""
Your three functions now make a replay. The plot has two more curves. One is for fixed lengths. The other is for a rule
that cheats: it knows each roll-out's final score, and stops as soon as it is near. The gap between those two is the
**headroom** for stop rules.

**Predict:** will the thresholds be nearer to the fixed lengths, or to the rule that cheats?
"""


# %% tags=["varies"]
def cost_and_error(tokens, cost):
    error = (trails.gather(1, tokens[:, None])[:, 0] - trails[:, -1]).abs()
    return cost.float().mean().item(), error.mean().item()


def show(every):
    limit = trails.shape[1] - 1
    asks, margins = range(0, limit, every), (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
    answers = {
        "thresholds": lambda t, margin: thresholds(trails[:, : t + 1], 0.5 - margin, 0.5 + margin),
        "knows the final score": lambda t, margin: (trails[:, t] - trails[:, -1]).abs() <= margin,
    }
    _, ax = plt.subplots()
    lengths = [torch.full((len(trails),), n) for n in range(limit + 1)]
    ax.plot(*zip(*(cost_and_error(n, n + 1) for n in lengths)), ".-", label="fixed lengths")
    for name, answer in answers.items():
        stops = [first_stop(torch.stack([answer(t, m) for t in asks], 1), every, limit) for m in margins]
        ax.plot(*zip(*(cost_and_error(n, price(n, every)) for n in stops)), ".-", label=name)
    ax.set(xlabel="evaluations for a roll-out", ylabel="distance from the final score")
    ax.legend()


course.explore(
    show,
    "every",
    [1, 2, 3, 5, 10],
    start=5,
    alt="Thresholds do no better than fixed lengths, and a rule that knew the end would do far better.",
)

# %% [markdown]
r"""
The thresholds do no better than a fixed length. Each question has its price, and the early stops do not save enough to pay for it. A good stop rule must predict *change*. The
rule that cheats shows how much there is to gain.

To run a stop rule in a search, give it as `stop`. For example, add this method to your sweep:

```python
replace(project.BASELINE, rollout=10, ask_every=3, stop=lambda rollouts: thresholds(rollouts.scores, 0.35, 0.65))
```

## What you learned

- A search can adapt in three places: the length of a roll-out, the value of a node, and the simulations for a token. You can
  also replace its steps.
- A replay is quick, but it cannot see what the search would have done next. Use it to discard ideas, and not to prove them.
- An adaptive method must beat the *best* fixed setting of the same cost, with every other trick that the method uses.

**Where it fails.** Fewer evaluations are not always fewer seconds, so `figure.png` in a sweep's folder shows both. Each question to a rule or a guide is a call of its own,
and with models this small a call costs much the same for ten rows as for one. The task has one small LM and one guide, so
a rule that is tuned here may not work elsewhere.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS*, NAACL, which proposes roll-outs of adaptive length.
"""
