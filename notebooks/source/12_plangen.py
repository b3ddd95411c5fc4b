# %% [markdown]
r"""
# 12 · Plan, then generate

**So far we have controlled what a text is about. Can we control the order in which it says things?**

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Plans | Recover a text's plan, and train a CRF that predicts one | 60 |
| 2. Training for an order | Train a real generator by REINFORCE | 40 |
| 3. Decoding for an order | Make a generator follow far more of its plans, and close a loophole in your own guide | 50 |

The first run downloads two models, about 330 MB.
"""

# %%
import copy
import itertools
import math
from functools import partial

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.experiments import figures
from ctgen.plangen.service import Service

course.start()
models = ctgen.PlanGen()
course.diagram("plan")

# %% [markdown]
r"""
## Part 1: plans

### From data to text

A **record** is a set of facts, each with a **key** and a **value**. (These are not the keys and values of attention, nor the value of a prefix.) A data-to-text model turns it into prose,
and on its own it picks the order. PlanGen, by Su et al. (2021), splits that job in two. A **planner** chooses a **plan** $\pi$, which
is just the keys in order, and a **generator** writes the text given both:

$$p(x \mid \text{data}) = \sum_\pi p(\pi \mid \text{data})\; p(x \mid \text{data}, \pi)$$

The plan is what gives you control. You can let the planner set it, or set it yourself. This record is invented, and you may change it.
"""

# %% tags=["varies"]
record = {
    "name": "Port Selwyn Airport",
    "cityServed": "Marlow Bay",
    "operator": "Kestrel Aviation",
    "runwayLength": "2400",
    "country": "New Zealand",
}
facts = {key: str(value) for key, value in record.items() if key != "name"}
first = models.describe(record)
print(first.plan, first.text, sep="\n")

# %% [markdown]
r"""
### Where do plans come from?

To train either model we need texts with their plans, and people write only the texts. The **delexicaliser** $F$
recovers a plan from a text: find each value in it, and list the keys in the order in which their values appear.

### Exercise: the delexicaliser (core, 7 min)

<details><summary>Hint</summary>

`text.lower().find(value.lower())` is a value's place, or -1 if it is not there.

</details>
"""


# %%
def find_plan(facts, text):
    """A dict from key to value, and a text -> the keys whose values it has, in the text's order.

    Upper and lower case count as the same.
    """
    # BEGIN SOLUTION
    places = {key: text.lower().find(value.lower()) for key, value in facts.items()}
    return sorted((key for key in facts if places[key] >= 0), key=places.get)
    # END SOLUTION


find_plan = course.check("find_plan", find_plan)

# %%
example = {"runwayLength": "2400", "cityServed": "Marlow Bay", "operator": "Kestrel Aviation"}
print(find_plan(example, "Kestrel Aviation runs the airport of Marlow Bay. Its runway is 2,400 m."))
found = course.reproduced("plangen")["delexicaliser"][
    ["categories", "references", "finds_every_slot", "same_plan"]
]
course.table(["categories", "texts", "F finds every value", "F finds the marked plan"], found.values)

# %% [markdown]
r"""
A plain match, as in the exercise, misses "2,400": the record spells it 2400. The library's $F$ also knows numbers, dates and accents.
The table sets it against plans that people marked in the test set of WebNLG, a data set of records and texts. *Seen* records are
of the ten categories in the training set, such as airports, and *unseen* ones of five others.

### The planner

The planner gives each key a label: its position in the text. A small pretrained transformer reads the record, and scores every
position for every key. These scores $e_i(y)$ are the **emissions**. Why not give each key its best position? Try that on a longer record, about an invented astronaut.
"""

# %%
life = {
    "birthPlace": "Leeds",
    "birthDate": "1931",
    "almaMater": "Kestrel College",
    "occupation": "Test pilot",
    "mission": "Apollo 19",
    "status": "Retired",
    "deathPlace": "Houston",
}
astronaut, n = ctgen.as_record({"name": "Adam Reed", **life}), len(life)
positions = slice(1, n + 1)  # label 0 means "omitted", which this data set never does
emissions = models.planner.emissions([astronaut])[0][:, positions].cpu()
alone = emissions.argmax(1).tolist()
course.table(["key", *life], [["its best position", *(label + 1 for label in alone)]])

# %% [markdown]
r"""
Two keys want to be last, and none wants to be first. The labels depend on each other, so they must be chosen together. A **conditional random field** (CRF) does that in the cheapest way. It adds a
**transition** score $t$ for each pair of neighbouring labels, so that a key can react to the one before it in the record:

$$p(y \mid \text{data}) = \frac{1}{Z} \exp\Big(\sum_i e_i(y_i) + \sum_{i>1} t(y_{i-1}, y_i)\Big)$$

Here $Z$ makes the probabilities sum to 1. With $n$ keys and $L$ labels there are $L^n$ labellings, but we need not list them. The best one that ends in label
$y$ at key $i$ must extend the best one that ends in *some* label at key $i - 1$:

$$\text{best}_i(y) = e_i(y) + \max_{y'} \big(\text{best}_{i-1}(y') + t(y', y)\big)$$

For the first key, $\text{best}_1(y) = e_1(y)$. Remember which $y'$ won each time, and follow those pointers back from the end. That is **Viterbi's algorithm**.

Take two keys and two positions. The transition score is −2 for taking the same position as the key before, and 0 otherwise. Each box in the picture is one value of $\text{best}$, and the arrows have the transitions.
"""

# %%
course.diagram("trellis")

# %% [markdown]
r"""
Each key alone would like position 1. But the best total is 4, so food gets position 2, and its pointer gives city position 1.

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

# %% [markdown]
r"""
Here is your path through the astronaut's emissions, with the real planner's transitions. The white circles are each key's own best position.
"""

# %% tags=["varies"]
transitions = models.planner.head.transitions[positions, positions].cpu()
labels = viterbi(emissions, transitions)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), width_ratios=[3, 2])
plt.colorbar(left.imshow(emissions, cmap="RdBu", vmin=-6, vmax=6, aspect="auto"))
left.plot(alone, range(n), "o", color="white", mec="grey", markersize=14, label="each key alone")
left.plot(labels, range(n), "o-", color="black", label="your Viterbi path")
left.set_yticks(range(n), life)
left.set_xticks(range(n), range(1, n + 1))
left.set(xlabel="position in the text", title="Emissions")
plt.colorbar(right.imshow(transitions, cmap="RdBu", vmin=-2, vmax=2, extent=(0.5, n + 0.5, n + 0.5, 0.5)))
right.set(xlabel="this key's position", ylabel="the previous key's position", title="Transitions")
figure.legend(loc="outside lower center", ncols=2)
course.figure(
    "The transitions punish neighbours that share a position, so Viterbi moves keys from their favourites."
)


# %%
def score(y):
    """Labellings [M, n] -> their scores [M]."""
    return emissions[torch.arange(n), y].sum(1) + transitions[y[:, :-1], y[:, 1:]].sum(1)


everything = torch.cartesian_prod(*[torch.arange(n)] * n)
best = everything[score(everything).argmax()]
course.claim(labels == best.tolist(), f"your path is the best of all {len(everything):,} labellings")
course.claim(labels != alone, "the transitions change it")

# %% tags=["varies"]
your_plan = sorted(life, key=dict(zip(life, labels)).get)
print(your_plan, models.describe(astronaut, your_plan).text, sep="\n")

# %% [markdown]
r"""
That is your plan, and the generator's text for it.

The transitions have learned mainly one thing, the red diagonal: two neighbours should not share a position. Alone, *status* and *deathPlace* would both be last, and so Viterbi moves *status*. But a chain links only neighbours, so two keys that are further apart
can still get the same position. The library breaks such a tie by the two keys' emissions.

### Training a planner

To *train* a CRF we also need $\log Z$, the log of the sum over all labellings. It is the same recursion, with a
sum in place of the maximum, and no pointers. It starts from $a_1(y) = e_1(y)$:

$$a_i(y) = e_i(y) + \log \sum_{y'} \exp\big(a_{i-1}(y') + t(y', y)\big), \qquad \log Z = \log \sum_y \exp a_n(y)$$

### Exercise: the normaliser (core, 8 min)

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

# %% [markdown]
r"""
The training loss of one true labelling $y$ is $-\log p(y)$. That is $\log Z$ minus the labelling's own score: the sum of its $n$ emissions and its $n - 1$ transitions. In the example of city and food, the best path has a score of 4. The four labellings
score 3, 4, 3 and 0, so $\log Z = 4.56$, and the best path's loss is 0.56.

### Exercise: the CRF's loss (core, 5 min)

<details><summary>Hint</summary>

`transitions[labels[:-1], labels[1:]]` picks the transitions along the path.

</details>
"""


# %%
def crf_loss(emissions, transitions, labels):
    """Emissions [n, L], transitions [from, to], and a tensor of the true labels [n] -> -log p(labels)."""
    # BEGIN SOLUTION
    score = emissions.gather(1, labels[:, None]).sum() + transitions[labels[:-1], labels[1:]].sum()
    return log_normaliser(emissions, transitions) - score
    # END SOLUTION


crf_loss = course.check("crf_loss", crf_loss)

# %% [markdown]
r"""
Now you have a whole planner. Your $F$ finds the plans of five texts about our airport, which a language model wrote. Your loss trains a table of emissions and one of transitions on them. Your Viterbi predicts a plan, and the generator writes it.
"""

# %% tags=["varies"]
corpus = [
    "Kestrel Aviation runs the airport of Marlow Bay, New Zealand. Its runway is 2400 metres long.",
    "Kestrel Aviation operates it for Marlow Bay in New Zealand, with a runway of 2400 metres.",
    "In New Zealand, the town of Marlow Bay has a 2400 metre runway, run by Kestrel Aviation.",
    "It serves Marlow Bay, is run by Kestrel Aviation, lies in New Zealand and has a 2400 metre runway.",
    "A runway of 2400 metres serves Marlow Bay, New Zealand. Kestrel Aviation is the operator.",
]
found_plans = [find_plan(facts, text) for text in corpus]
truths = [torch.tensor([plan.index(key) for key in facts]) for plan in found_plans]

tables = [torch.zeros(4, 4, requires_grad=True) for _ in ("emissions", "transitions")]
optimiser, losses = torch.optim.SGD(tables, lr=0.5), []
for _ in range(60):
    loss = sum(crf_loss(*tables, truth) for truth in truths) / len(truths)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

predicted = sorted(facts, key=dict(zip(facts, viterbi(*tables))).get)
print(
    f"The loss falls from {losses[0]:.2f} to {losses[-1]:.2f}.",
    predicted,
    models.describe(record, predicted).text,
    sep="\n",
)

# %%
course.claim(
    predicted == max(found_plans, key=found_plans.count),
    "your planner predicts the commonest plan of its texts",
)

# %% [markdown]
r"""
The real planner has the same loss. The difference is that a transformer computes its emissions from the record, so that it can plan for records that it has never seen.

## Part 2: training for an order

### One record, any order

The generator is t5-small with an adapter. It is an *encoder-decoder*: one network reads an input line, and another writes the text. The plan reaches it as the order of the facts in that line:

```
in order: Port Selwyn Airport: operator = Kestrel Aviation; country = New Zealand.
```

The airport's four keys have 24 orders, and we write them all. Click a key's button to move it one place earlier.

**Predict:** how will the text begin if the runway's length must come first?
"""

# %% tags=["varies"]
orders, data = list(itertools.islice(itertools.permutations(facts), 24)), ctgen.as_record(record)
described = models.describe_all([data] * len(orders), [data.plan_of(order) for order in orders])
texts = {order: each.text for order, each in zip(orders, described)}


def show(*plans):
    written = [texts.get(plan) or models.describe(record, plan).text for plan in plans]
    rows = [(plan, text, find_plan(facts, text) == list(plan)) for plan, text in zip(plans, written)]
    return course.marked(facts, rows)


course.reorder(show, first.plan)

# %% [markdown]
r"""
Here are three of them. The last column is your $F$: does the text have every value, in the order that was asked?
"""

# %% tags=["varies"]
obeyed = [order for order in orders if find_plan(facts, texts[order]) == list(order)]
print(f"{len(obeyed)} of {len(orders)} texts follow their plan")
show(orders[0], orders[len(orders) // 2], orders[-1])

# %%
course.claim(len(obeyed) > len(orders) / 2, "most orders are followed")

# %% [markdown]
r"""
Four keys are easy. Now give the generator the astronaut's seven, in three random orders.
"""

# %% tags=["varies"]
shuffler, keys = torch.Generator().manual_seed(0), list(life)
plans = [[keys[i] for i in torch.randperm(n, generator=shuffler)] for _ in range(course.size(12, quick=1))]
attempts = {tuple(plan): models.describe(astronaut, plan).text for plan in plans[:3]}
course.marked(life, [(plan, text, find_plan(life, text) == list(plan)) for plan, text in attempts.items()])

# %% [markdown]
r"""
In two of the three, it leaves its plan. There are two cures: change the training, which is this part, or change the decoding, which is part 3.

### REINFORCE

A generator is first trained on the likelihood of human texts, so it never sees its own mistakes. We would like to give it a **reward** $r(x)$ when $F$ finds the plan in its text, and raise the mean reward. But a sampled text has no
gradient, and neither has $F$. **REINFORCE** gets round that. It lets the generator try, and makes its better tries likelier.
"""

# %%
course.diagram("tries")

# %% [markdown]
r"""
The derivation has three steps.

**1. Move the gradient inside.** The mean reward is a sum over all texts. The rewards are constants, and $\nabla p = p \, \nabla \log p$, so

$$\nabla \sum_x p(x)\, r(x) = \sum_x p(x)\, r(x)\, \nabla \log p(x)$$

**2. Sample.** The right side is a mean under $p$, so $S$ samples can estimate it. In words: make each sampled text likelier, in proportion to its reward.

**3. Subtract a baseline.** Our rewards are never negative, so step 2 makes even a poor text likelier. It is better to ask whether a text beat the others. So subtract $b_i$, the mean reward of the *other* samples for the same record:

$$\text{gradient} \approx \nabla \; \frac1S \sum_{i=1}^S (r_i - b_i)\, \log p(x_i), \qquad b_i = \frac{\sum_j r_j - r_i}{S - 1}$$

In the picture, the first sample's baseline is the mean of 0.5 and 0, so its weight is $1 - 0.25 = 0.75$.

The baseline does not change the expected gradient. It does not depend on $x_i$, and $\sum_x p(x)\, \nabla \log p(x) = \nabla \sum_x p(x) = \nabla 1 = 0$. It changes only the noise, which we will measure.

An optimiser goes *down* a gradient, so our loss is minus that sum. The weights are plain numbers, and the gradient flows through $\log p(x_i)$ alone.

### Exercise: the REINFORCE loss (core, 6 min)

<details><summary>Hint</summary>

`rewards.sum() - rewards` is the sum of the others, for every sample at once.

</details>
"""


# %%
def reinforce_loss(log_likelihood, rewards):
    """Each sample's log p(x) and its reward, [S] twice -> one number."""
    # BEGIN SOLUTION
    baseline = (rewards.sum() - rewards) / (len(rewards) - 1)
    return -((rewards - baseline) * log_likelihood).mean()
    # END SOLUTION


reinforce_loss = course.check("reinforce_loss", reinforce_loss)

# %% [markdown]
r"""
Our reward is the share of the pairs of keys that a text tells in the plan's order. So a text that is nearly right gets part of it.

First we test the two claims about the baseline, on a model so small that we know the *exact* gradient. It has 24 logits, and picks one of the airport's 24 texts. We take 2,000 estimates, each from four samples.
"""


# %% tags=["varies"]
def in_order(facts, plan, text):
    pairs, told = (
        list(itertools.combinations(plan, 2)),
        set(itertools.combinations(find_plan(facts, text), 2)),
    )
    return sum(pair in told for pair in pairs) / len(pairs)


logits = torch.zeros(len(texts), requires_grad=True)
rewards = torch.tensor([in_order(facts, orders[0], text) for text in texts.values()])
[exact] = torch.autograd.grad(-(logits.softmax(0) * rewards).sum(), logits)

kinds = {"no baseline": lambda log_p, rewards: -(rewards * log_p).mean(), "your loss": reinforce_loss}
draws, errors = torch.randint(len(texts), (2000, 4)), {}
for name, kind in kinds.items():
    estimates = torch.stack(
        [torch.autograd.grad(kind(logits.log_softmax(0)[x], rewards[x]), logits)[0] for x in draws]
    )
    errors[name] = (estimates - exact).norm(dim=1).mean().item(), (estimates.mean(0) - exact).norm().item()
course.table(
    ["distance from the exact gradient", "of one estimate", "of the mean of 2,000"],
    [(k, *v) for k, v in errors.items()],
)

# %%
course.claim(
    errors["your loss"][0] < 0.7 * errors["no baseline"][0], "the baseline makes an estimate less noisy"
)
course.claim(all(mean < one / 10 for one, mean in errors.values()), "both are right on average")

# %% [markdown]
r"""
Both are right on average, and yours has about half of the noise.

### Train the real generator

Teaching it every plan takes longer than a lesson. So we take a smaller task, on which you can watch it learn. The generator gets *no plan* in its input. A customer wants one fixed order, the operator, then the runway and then the city, and the generator must find that
out from the reward alone.

For each record, your loop does this:

1. Draw texts with `model.sample(record)`. They come as a list of strings and a list of their tokens.
2. Give each string its `reward(record, text)`.
3. Get their log-likelihoods from `model.log_likelihood(record, tokens)`. Each is the sum over a text's tokens, and it has a gradient.
4. Take one step of Adam on your loss.

### Exercise: steps of REINFORCE (core, 12 min)

<details><summary>Hint</summary>

Make the optimiser once, from `model.parameters()`. `log_likelihood.new_tensor(...)` makes a tensor of the rewards on the right device.

</details>
"""


# %%
def reinforce(model, records, reward, rate):
    """One step for each record, with the learning rate `rate` -> a list of (mean reward, loss), as floats."""
    # BEGIN SOLUTION
    optimiser, history = torch.optim.Adam(model.parameters(), lr=rate), []
    for record in records:
        texts, tokens = model.sample(record)
        log_likelihood = model.log_likelihood(record, tokens)
        rewards = log_likelihood.new_tensor([reward(record, text) for text in texts])
        loss = reinforce_loss(log_likelihood, rewards)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        history.append((rewards.mean().item(), loss.item()))
    return history
    # END SOLUTION


reinforce = course.check("reinforce", reinforce)

# %% [markdown]
r"""
We train a copy of the generator, and only the layers through which its decoder reads the input. It sees eight invented airports, with 16 samples in each step, and we test it on four others. The cell takes under a minute.
"""


# %% tags=["varies"]
class Trainee:
    def __init__(self):
        self.generator = copy.deepcopy(models.generator)

    def parameters(self):
        weights = self.generator.model.decoder.named_parameters()
        return [weight.requires_grad_() for name, weight in weights if "EncDecAttention" in name]

    def sample(self, airport):
        data = ctgen.as_record(airport)
        tokens = self.generator.continue_all(
            [self.generator.source(data, None)] * course.size(16, quick=2), sample=True
        )
        return [self.generator.text(each, data) for each in tokens], tokens

    def log_likelihood(self, airport, tokens):
        source = self.generator.source(ctgen.as_record(airport), None)
        return self.generator.log_likelihood([source] * len(tokens), tokens)


names = ["North", "South", "East", "West", "Elm", "Oak", "Bay", "Lake", "Hill", "River", "Stone", "Vale"]
towns = [
    "Alder",
    "Bath",
    "Cork",
    "Derby",
    "Elgin",
    "Fife",
    "Gent",
    "Hull",
    "Irvine",
    "Jarrow",
    "Kent",
    "Lund",
]
firms = ["Hawk", "Heron", "Owl", "Raven", "Swift", "Tern", "Eagle", "Robin", "Crane", "Finch", "Lark", "Wren"]
airports = [
    {
        "name": f"{name} Airport",
        "cityServed": town,
        "operator": f"{firm} Aviation",
        "runwayLength": str(1500 + 130 * i),
    }
    for i, (name, town, firm) in enumerate(zip(names, towns, firms))
]
wanted = ["operator", "runwayLength", "cityServed"]


def reward(airport, text):
    return in_order(airport, wanted, text)


torch.manual_seed(0)
trainee, lessons = Trainee(), (airports[:8] * 2)[: course.size(12, quick=1)]
mean_rewards, _ = zip(*reinforce(trainee, tqdm(lessons), reward, 3e-4))
plt.subplots(figsize=(6.5, 2.8))[1].plot(
    range(1, len(lessons) + 1), mean_rewards, "o-", color=course.COLOURS["blue"]
)
plt.gca().set(xlabel="step of REINFORCE", ylabel="mean reward of the samples", ylim=(0, 1.05))
course.figure("In twelve steps, the mean reward rises from about a third to nearly 1.")

tests = [ctgen.as_record(airport) for airport in airports[8:]]
before, after = (each.write(tests, [None] * 4) for each in (models.generator, trainee.generator))
course.table(["greedy text, before", "after your training"], zip(before, after))

# %%
was, now = (sum(map(reward, airports[8:], written)) / 4 for written in (before, after))
course.claim(
    was < 0.5 and now > 0.75,
    "from rewards alone, the generator learns the order, on airports that it never saw",
)

# %% [markdown]
r"""
Its input never asked for that order. It tried the order by chance, and was rewarded.

Now read the new texts closely. The reward knows only the order, so nothing protects the grammar, or punishes a fact that is told twice. That is why the reward that trained the course's generator also counts how much a text resembles a human one.
The general cure is a KL penalty, which keeps the model near its old self. Lesson 13 derives it.

This stored run on WebNLG's test set shows what REINFORCE did for that generator, on the full task. *Shuffled* plans are random orders.
"""

# %%
webnlg = course.reproduced("plangen")
share = (
    webnlg["summary"]
    .query("records == 'all' and decoding == 'greedy'")
    .set_index(["training", "plan", "categories"])
    .follows
)
gains = webnlg["comparisons"].query(
    "metric == 'follows' and training == 'rl' and against.str.startswith('likelihood')"
)
rows = [
    (
        row.plan,
        row.categories,
        *(f"{share[training, row.plan, row.categories]:.2f}" for training in ("likelihood", "rl")),
        f"{row.difference_low:+.2f} to {row.difference_high:+.2f}",
    )
    for row in gains.query("plan != 'oracle'").itertuples()
]
course.table(["plans", "categories", "follow their plan, before", "after", "the gain's 95% interval"], rows)

# %% [markdown]
r"""
The gains are real, but they are small, and the astronaut's failures came *after* that training.

## Part 3: decoding for an order

### The plan as a guide

"Follows the plan" is a function from a text to a
score, and that is all that a guide is.

To steer while the text is being written, the guide must also score an *unfinished* text. Such a text is **on course** if the keys that it has told are a beginning of the plan. For the
plan (food, city):

| Text | It has told | Unfinished | Finished |
|---|---|---|---|
| They eat | nothing | on course | wrong |
| They eat fish | food | on course | wrong: the city is missing |
| In Oslo they | city | wrong | wrong |
| They eat fish in Oslo | food, city | on course | right |

Our guide will score a wrong text 0.0001, and every other text 1. With a score of 0, a search could not choose among wrong texts.

### Exercise: on course? (core, 6 min)

<details><summary>Hint</summary>

Use your `find_plan`. Compare its keys with the whole plan, or with as many keys of the plan as it has found.

</details>
"""


# %%
def on_course(facts, plan, text, finished):
    """`plan` is a list of keys -> True if the text is right or on course."""
    # BEGIN SOLUTION
    told = find_plan(facts, text)
    wanted = plan if finished else plan[: len(told)]
    return told == wanted
    # END SOLUTION


on_course = course.check("on_course", on_course)

# %% [markdown]
r"""
Now put that guide into the beam search of lesson 01. A *beam* is a pair of a list of tokens and its log-probability. Start with one empty beam, and repeat until the best beam is finished:

1. Keep each finished beam as a candidate. Each of the others gives a candidate for every token that may come next.
2. Keep the `width` candidates with the highest $\log p(x) + \log p_D(x)$. That is Bayes' rule of lesson 02, on the log scale.

A beam stores only $\log p(x)$, because the guide scores the whole text anew each time. Your loop gets the models as three functions, and for those a text is a list of tokens:

| Function | Takes | Returns |
|---|---|---|
| `next_tokens` | A list of unfinished texts | For each, a dict from its likeliest next tokens to their log-probabilities |
| `score` | A text | The guide's score |
| `ends` | A text, even an empty one | Whether it is finished |

### Exercise: guided beam search (core, 15 min)

<details><summary>Hint</summary>

Call `next_tokens` once in each round, with all the unfinished texts. `sorted(candidates, key=..., reverse=True)` puts the best first.

</details>
"""


# %%
def guided_beam(next_tokens, score, ends, width):
    """-> the best text, as a list of tokens."""

    # BEGIN SOLUTION
    def rank(beam):
        tokens, log_p = beam
        return log_p + math.log(score(tokens))

    beams = [([], 0.0)]
    while not ends(beams[0][0]):
        candidates = [beam for beam in beams if ends(beam[0])]
        growing = [beam for beam in beams if not ends(beam[0])]
        answers = next_tokens([tokens for tokens, _ in growing])
        for (tokens, log_p), answer in zip(growing, answers):
            for token, log_next in answer.items():
                candidates.append(([*tokens, token], log_p + log_next))
        beams = sorted(candidates, key=rank, reverse=True)[:width]
    return beams[0][0]
    # END SOLUTION


guided_beam = course.check("guided_beam", guided_beam)

# %% [markdown]
r"""
Your three functions now steer the real generator, on twelve random orders. To be fair, the unguided search has the same four beams. `Service` runs the generator, and gives the likeliest next tokens of each text.

**Predict:** how many of the twelve plans will each search follow?
"""


# %% tags=["varies"]
def write(plan, is_right):
    """`is_right(plan, text, finished)` is the guide's test."""
    generator = models.generator
    service = Service(generator, [generator.source(astronaut, astronaut.plan_of(plan))])
    prompt = generator.tokenizer.encode(service.prompts[0])

    def ends(tokens):
        return tokens[-1:] == [generator.tokenizer.eos_token_id]

    def guide(tokens):
        return 1.0 if is_right(plan, generator.text(tokens, astronaut), ends(tokens)) else 1e-4

    tokens = guided_beam(lambda texts: service([prompt + text for text in texts]), guide, ends, 4)
    return generator.text(tokens, astronaut)


guides = {"unguided": lambda plan, text, finished: True, "guided": partial(on_course, life)}
runs = {name: [write(plan, guide) for plan in tqdm(plans)] for name, guide in guides.items()}
follows = {name: [find_plan(life, text) == plan for text, plan in zip(runs[name], plans)] for name in runs}
print(
    f"Of {len(plans)} plans, the unguided search follows {sum(follows['unguided'])}, and yours {sum(follows['guided'])}."
)

failed = [i for i, right in enumerate(follows["unguided"]) if not right][:3]
rows = [(plans[i], runs[name][i], follows[name][i]) for i in failed for name in runs]
course.marked(life, rows, list(runs) * len(failed))

# %%
course.claim(
    sum(follows["guided"]) >= sum(follows["unguided"]) + 3,
    "your guide mends the order of texts that left their plan",
)

# %% [markdown]
r"""
The table has the first three plans that the unguided search got wrong. Read the guided texts closely. Each one gets *Leeds* into its place by putting Apollo 19 there, and so each says something false. $F$ checks spelling and order, and not truth. The search found that
loophole, as a search always will. And $F$ is also the judge here, so only reading could reveal it.

### Close the loophole

"In Leeds" is true only after "born". So give some keys a **cue**, a word that must introduce their value: *born* for the place and date of birth, and *died* for the place of death. Go through the values in the text's order. A value passes in any of three cases:

1. Its key has no cue.
2. The previous value's key has the same cue.
3. Its cue stands between the start of the previous value and its own start. For the first value, look from the start of the text.

The text is right if all its values pass. Upper and lower case count as the same.

| Text | Verdict |
|---|---|
| He was born in Leeds in 1931 | Right: both values have the cue *born* |
| He was on Apollo 19 in Leeds | Wrong: no *born* stands between the two |
| He was born in Leeds and died in Houston in 1931 | Wrong: Houston has another cue, so 1931 needs its own *born* |

### Exercise: cues (core, 10 min)

<details><summary>Hint</summary>

Loop over your `find_plan`, and remember the previous value's place and cue. `cues.get(key, "")` gives an empty cue, and an empty string is `in` every string.

</details>
"""


# %%
def has_cues(facts, cues, text):
    """`cues` is a dict from some keys to a lower-case word -> True if every value in the text has its cue."""
    # BEGIN SOLUTION
    text, start, previous = text.lower(), 0, ""
    for key in find_plan(facts, text):
        cue, place = cues.get(key, ""), text.find(facts[key].lower())
        if cue != previous and cue not in text[start:place]:
            return False
        start, previous = place, cue
    return True
    # END SOLUTION


has_cues = course.check("has_cues", has_cues)

# %% [markdown]
r"""
The stricter guide asks for both of your tests. We write again every text that lacks a cue.
"""

# %% tags=["varies"]
cues = {"birthPlace": "born", "birthDate": "born", "deathPlace": "died"}


def is_strictly_right(plan, text, finished):
    return on_course(life, plan, text, finished) and has_cues(life, cues, text)


gamed = {i: text for i, text in enumerate(runs["guided"]) if not has_cues(life, cues, text)}
mended = {i: write(plans[i], is_strictly_right) for i in tqdm(gamed)}
passes = sum(is_strictly_right(plans[i], text, True) for i, text in mended.items())
print(f"{len(gamed)} of the {len(plans)} guided texts lacked a cue. Now {passes} of them pass both tests.")
course.table(["with the plan as the guide", "with the cues too"], zip(gamed.values(), mended.values()))

# %%
course.claim(passes > len(gamed) / 2, "your stricter guide mends most of the gamed texts")

# %% [markdown]
r"""
The cues show that the loophole was wider than we had seen: in some texts he also dies, or graduates, in the year of his birth. Six of the seven texts are now true. The other is unchanged. A guide can only choose among the texts that the search offers it, and its penalty is finite.

The library offers the same guide to the course's other methods: `models.describe(record, plan, "rerank")`, or `"ppl-mcts"`.

### What the plan is worth

This is the stored run on all 1,862 test records of WebNLG. A *reference* is a text that a person wrote
for a record, and **BLEU** measures how many of our text's word sequences the references have. An *oracle* plan has nothing to do with a judge. It is taken from a
reference, so it is the best that a planner could give.

**Predict:** does a predicted plan raise BLEU, or only give control?
"""

# %%
steps = {
    "a predicted plan, against none": ("rl, predicted, greedy", "rl, none, greedy"),
    "an oracle plan, against a predicted one": ("rl, oracle, greedy", "rl, predicted, greedy"),
}
gains = (
    webnlg["comparisons"]
    .query("metric == 'bleu' and records == 'all'")
    .set_index(["categories", "method", "against"])
)
_, ax = plt.subplots(figsize=(8, 2.6))
for shift, categories in ((-0.1, "seen"), (0.1, "unseen")):
    own = gains.loc[[(categories, *pair) for pair in steps.values()]]
    ax.errorbar(
        own.difference, [shift, 1 + shift], xerr=figures.bars_of(own, "difference"), fmt="o", label=categories
    )
ax.axvline(0, color="black", linewidth=0.8)
ax.set(yticks=[0, 1], yticklabels=list(steps), ylim=(1.5, -0.5), xlabel="gain in BLEU, with its 95% interval")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure(
    "A predicted plan clearly raises BLEU on seen categories, and an oracle plan raises it further on both kinds."
)

# %% [markdown]
r"""
Both. On seen categories a predicted plan adds 2 points of BLEU, on a scale of 0 to 100, and an oracle plan about as much again. On unseen ones, the predicted plan's gain cannot be told from zero.

And how often does the plan as a guide succeed, beyond our one astronaut? This stored run has shuffled plans, for 200 test records of three facts or more. It gives the plan as a guide to two methods of earlier lessons, and pairs each with greedy decoding.
"""

# %%
shuffled = (
    webnlg["summary"]
    .query("records == 'guided' and plan == 'shuffled'")
    .set_index(["decoding", "categories"])
)
names = {"rerank": "re-ranking", "ppl-mcts": "PPL-MCTS"}
paired = webnlg["comparisons"].query(
    "metric == 'follows' and plan == 'shuffled' and decoding in ['rerank', 'ppl-mcts']"
)
rows = [
    (
        names[row.decoding],
        row.categories,
        *(f"{shuffled.follows[decoding, row.categories]:.2f}" for decoding in ("greedy", row.decoding)),
        f"{row.difference_low:+.2f} to {row.difference_high:+.2f}",
    )
    for row in paired.itertuples()
]
course.table(
    ["method", "categories", "follow their plan, unguided", "guided", "the gain's 95% interval"], rows
)

# %% [markdown]
r"""
The guide adds 10 to 17 points, on top of what REINFORCE gave, and needs no training. Remember that $F$ is the judge here too, so some of those texts may be gamed.

## What you learned

- A discrete plan between data and text is something that a person can read and change.
- Plans can be recovered from texts by matching, so they need no annotation.
- Viterbi and the normaliser are one recursion, with a maximum or a sum.
- Any constraint that you can check can be a reward in training, or a guide in decoding. Both get exactly what the check asks for, so read the texts.

**Where it fails.** The generator has seen ten kinds of thing, so it has no words for a key that it never saw. An order that no person would choose gives unnatural prose. $F$ misses paraphrases such as "an American", so
it underrates a good text. Check every text against its data.

**Sources.** Su et al. (2021), *Plan-then-Generate: Controlled Data-to-Text Generation via Planning*, Findings of
EMNLP. Gardent et al. (2017), *The WebNLG Challenge*, INLG. Castro Ferreira et al. (2018), *Enriching the WebNLG
corpus*, INLG, whose authors marked the plans. Williams (1992), *Simple Statistical Gradient-Following Algorithms for Connectionist
Reinforcement Learning*, Machine Learning.
"""
