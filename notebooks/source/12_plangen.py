# %% [markdown]
r"""
# 12 · Plan, then generate

**So far we have controlled what a text is about. Can we control the order in which it says things?**

After this lesson you can recover a text's plan, predict one with a CRF, and steer a generator to follow it.
The core takes 45 minutes. The first run downloads two models, about 330 MB.
"""

# %%
import itertools
import math

import matplotlib.pyplot as plt
import torch

import ctgen
from ctgen import course

course.start()
models = ctgen.PlanGen()

# %% [markdown]
r"""
## From data to text

A **record** is a set of facts, each with a **key** and a **value**. A data-to-text model turns it into prose,
and on its own it picks the order. PlanGen splits that job in two. A **planner** chooses a **plan** $\pi$, which
is just the keys in order, and a **generator** writes the text given both:

$$p(x \mid \text{data}) = \sum_\pi p(\pi \mid \text{data})\; p(x \mid \text{data}, \pi)$$

The plan is what gives you control. You can let the planner set it, or set it yourself. This record is invented.
"""

# %% tags=["varies"]
record = {
    "name": "Port Selwyn Airport",
    "cityServed": "Marlow Bay",
    "operator": "Kestrel Aviation",
    "runwayLength": "2400",
    "country": "New Zealand",
}
facts = {key: value for key, value in record.items() if key != "name"}
first = models.describe(record)
print(first.plan, first.text, sep="\n")

# %% [markdown]
r"""
## Where do plans come from?

To train either model we need texts with their plans, and people write only the texts. The **delexicaliser** $F$
recovers a plan from a text: find each value in it, and list the keys in the order in which their values appear.

### Exercise: the delexicaliser (core, 7 min)

<details><summary>Hint</summary>

`text.lower().find(value.lower())` is a value's place, or -1 if it is not there.

</details>
"""


# %%
def find_plan(facts, text):
    """A dict from key to value, and a text -> the keys whose values it has, in any case, in the text's order."""
    # BEGIN SOLUTION
    places = {key: text.lower().find(value.lower()) for key, value in facts.items()}
    return sorted((key for key in facts if places[key] >= 0), key=places.get)
    # END SOLUTION


find_plan = course.check("find_plan", find_plan)

# %%
print(
    find_plan(facts, "Kestrel Aviation runs the airport of Marlow Bay, New Zealand. Its runway is 2,400 m.")
)
course.reproduced("plangen")["delexicaliser"].round(2)

# %% [markdown]
r"""
A plain match, as in the exercise, misses "2,400": the record spells it 2400. The library's $F$ also knows numbers, dates and accents, and waits for a fact's subject as
well as its value. The table sets it against plans that people marked in the test set of WebNLG, a data set of records and texts. *Seen* records are
of the ten categories in the training set, such as airports, and *unseen* ones of five others.

## The planner

The planner gives each key a label: its position in the text. An encoder reads the record, and scores every
position for every key. These scores $e_i(y)$ are the **emissions**. A **conditional random field** (CRF) adds a
score $t$ for each pair of neighbouring labels, so that a key can react to the one before it in the record:

$$p(y \mid \text{data}) = \frac{1}{Z} \exp\Big(\sum_i e_i(y_i) + \sum_{i>1} t(y_{i-1}, y_i)\Big)$$

With $n$ keys and $L$ labels there are $L^n$ labellings, but we need not list them. The best one that ends in label
$y$ at key $i$ must extend the best one that ends in *some* label at key $i - 1$:

$$\text{best}_i(y) = e_i(y) + \max_{y'} \big(\text{best}_{i-1}(y') + t(y', y)\big)$$

Remember which $y'$ won each time, and follow those pointers back from the end. That is **Viterbi's algorithm**.

### Exercise: Viterbi (core, 15 min)

<details><summary>Hint</summary>

`(best[:, None] + transitions).max(0)` gives both the new scores and the pointers. The walk back produces the
labels last first.

</details>
"""


# %%
def viterbi(emissions, transitions):
    """Emissions [n, L] and transitions [from, to] -> the best labelling, as a list of n ints."""
    # BEGIN SOLUTION
    best, pointers = emissions[0], []
    for scores in emissions[1:]:
        best, previous = (best[:, None] + transitions).max(0)
        best = best + scores
        pointers.append(previous)
    labels = [int(best.argmax())]
    for previous in reversed(pointers):
        labels.append(int(previous[labels[-1]]))
    return labels[::-1]
    # END SOLUTION


viterbi = course.check("viterbi", viterbi)

# %% tags=["varies"]
[emissions] = models.planner.emissions([ctgen.as_record(record)])
positions = slice(1, len(facts) + 1)  # label 0 means "omitted", which this data set never does
emissions, transitions = (
    emissions[:, positions].cpu(),
    models.planner.head.transitions[positions, positions].cpu(),
)
labels = viterbi(emissions, transitions)

_, ax = plt.subplots(figsize=(5.5, 2.6))
plt.colorbar(
    ax.imshow(emissions.softmax(1), cmap="Blues", vmin=0, aspect="auto"), label="softmax of the emissions"
)
ax.plot(labels, range(len(facts)), "o-", color=course.COLOURS["red"])
ax.set_yticks(range(len(facts)), facts)
ax.set_xticks(range(len(facts)), range(1, len(facts) + 1))
ax.set(xlabel="position in the text", title="Your Viterbi path")
plt.show()


# %%
def score(y):
    return emissions[range(len(y)), y].sum() + transitions[y[:-1], y[1:]].sum()


everything = [list(y) for y in itertools.product(range(len(facts)), repeat=len(facts))]
course.claim(
    labels == max(everything, key=score), f"your path is the best of all {len(everything)} labellings"
)

# %% [markdown]
r"""
A chain links only neighbours, so nothing stops two keys from taking the same position, as two do here. The
library then puts first the one whose emissions lean earlier.

To *train* a CRF we also need $\log Z$, the log of the sum over all labellings. It is the same recursion, with a
sum in place of the maximum, and no pointers.

### Exercise: the normaliser (homework, 8 min)

<details><summary>Hint</summary>

The scores are logs, so a sum of them is `logsumexp`.

</details>
"""


# %%
def log_normaliser(emissions, transitions):
    """Emissions [n, L] and transitions [from, to] -> log Z."""
    # BEGIN SOLUTION
    total = emissions[0]
    for scores in emissions[1:]:
        total = (total[:, None] + transitions).logsumexp(0) + scores
    return total.logsumexp(0)
    # END SOLUTION


log_normaliser = course.check("log_normaliser", log_normaliser)

# %% tags=["varies"]
print(
    f"The planner gives its best labelling {math.exp(score(labels) - log_normaliser(emissions, transitions)):.2f}"
)

# %% [markdown]
r"""
## One record, any order

The generator is t5-small with an adapter. It first learned the likelihood of each human text given its plan. Then
REINFORCE rewarded its own samples for resembling the reference, and for $F(\text{sample})$ resembling the plan.

Four keys have 24 orders, and we write them all. Press a key to move it one place earlier.

**Predict:** how will the text begin if the runway's length must come first?
"""

# %% tags=["varies"]
orders, data = list(itertools.permutations(facts)), ctgen.as_record(record)
described = models.describe_all([data] * len(orders), [data.plan_of(order) for order in orders])
texts = {order: each.text for order, each in zip(orders, described)}


def show(*plans):
    return course.marked(
        facts, [(plan, texts[plan], find_plan(facts, texts[plan]) == list(plan)) for plan in plans]
    )


course.reorder(show, first.plan)

# %% [markdown]
r"""
Here are three of them. The last column is your $F$: does the text have every value, in the order that was asked?
"""

# %% tags=["varies"]
obeyed = [order for order in orders if find_plan(facts, texts[order]) == list(order)]
print(f"{len(obeyed)} of {len(orders)} texts follow their plan")
show(orders[0], orders[9], orders[23])

# %%
course.claim(len(obeyed) > len(orders) / 2, "most orders are followed")

# %% [markdown]
r"""
## The plan as a guide

On longer records the generator slips more often. But "follows the plan" is a function from a text to a score, and
that is all that a guide is. So the generator goes behind the black-box interface, and lesson 03's re-ranking or
lesson 07's search steers it, unchanged. An unfinished text scores 1 for as long as it is on course.

We try a longer record in twelve random orders, and steer where the first text has a fault. The last method,
*split*, does not search: it tells each half of the plan by itself, and halves again where that fails. The table
shows one order that greedy decoding got wrong, and the text of each method that got it right.
"""

# %% tags=["varies"]
longer = ctgen.as_record(
    [
        ("Lantern Pie", "country", "Norway"),
        ("Lantern Pie", "ingredient", "Cloudberry"),
        ("Lantern Pie", "course", "Dessert"),
        ("Lantern Pie", "region", "Finnmark"),
        ("Norway", "capital", "Oslo"),
        ("Norway", "currency", "Norwegian krone"),
    ]
)
shuffler = torch.Generator().manual_seed(0)
plans = [tuple(torch.randperm(6, generator=shuffler).tolist()) for _ in range(course.size(12, quick=1))]
runs = {
    name: models.describe_all([longer] * len(plans), plans, name)
    for name in (None, "rerank", "ppl-mcts", "split")
}
followed = {name or "greedy": sum(each.follows_plan for each in run) for name, run in runs.items()}
print("Plans followed:", followed)
right = [sum(run[i].follows_plan for run in runs.values()) for i in range(len(plans))]
hard = min(range(len(plans)), key=lambda i: (runs[None][i].follows_plan, -right[i]))
values = {slot.key: slot.value for slot in longer.slots}
shown = {name or "greedy": run[hard] for name, run in runs.items() if name is None or run[hard].follows_plan}
course.marked(values, [(each.plan, each.text, each.follows_plan) for each in shown.values()], list(shown))

# %% [markdown]
r"""
Read the steered texts closely. $F$ checks spelling and order, and not truth, so this guide can be gamed like any
other: a text may put every value in its place and still say the wrong thing about it. And it can ask the
impossible. Telling Norway's currency names Norway, so $F$ counts *country* as told, wherever the plan has put it.

## What the plan is worth

This is the stored run on all 1,862 test records of WebNLG. A *reference* is a text that a person wrote
for a record, and **BLEU** measures how many of its word sequences our text has. An *oracle* plan is taken from a
reference. RL is the reinforcement learning described above.

**Predict:** does a predicted plan raise BLEU, or only give control?
"""

# %%
cells = course.reproduced("plangen")["summary"].query("training == 'rl' and plan != 'reversed'")
whole = cells.query("records == 'all' and decoding == 'greedy' and plan != 'shuffled'")
series = {name: own.bleu.tolist() for name, own in whole.groupby("categories")}
course.bars(list(whole.plan.unique()), series, xlabel="plan", ylabel="BLEU", title="A plan raises BLEU")
plt.show()

# %% [markdown]
r"""
Both. On seen categories a predicted plan adds two to four points of BLEU, and an oracle plan about two more.
On unseen ones BLEU is some twenty points lower, and the predicted plan's gain cannot be told from zero. The paper
finds that RL raises quality too. Our short RL hardly moves BLEU; but its texts follow their plans more often.

A shuffled plan is the hard case. It is given only to records of three facts or more.
"""

# %%
shuffled = cells.query("records == 'guided' and plan == 'shuffled'")
series = {name: own.follows.tolist() for name, own in shuffled.groupby("categories")}
course.bars(list(shuffled.decoding.unique()), series, ylabel="share of texts that follow a shuffled plan")
plt.show()

# %% [markdown]
r"""
Greedy decoding follows
about two in three, and the guide lifts that to about four in five. Splitting does a little better than either
search, and reads like a list. `method="all"` tries the three in turn, and follows nine in ten.

## What you learned

- A discrete plan between data and text is something that a person can read and change.
- Plans can be recovered from texts by matching, so they need no annotation.
- Viterbi and the normaliser are one recursion, with a maximum or a sum.
- Any constraint that you can check is a guide.

**Where it fails.** The generator has seen ten kinds of thing, and words a key that it never saw clumsily or
wrongly. An order that no person would choose gives stilted prose. $F$ misses paraphrases such as "an American", so
it underrates a good text. Check every text against its data.

**Sources.** Su et al. (2021), *Plan-then-Generate: Controlled Data-to-Text Generation via Planning*, Findings of
EMNLP. Gardent et al. (2017), *The WebNLG Challenge*, INLG. Castro Ferreira et al. (2018), *Enriching the WebNLG
corpus*, INLG, whose authors marked the plans.
"""
