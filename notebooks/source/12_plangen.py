# %% [markdown]
r"""
# 12 · Plan, then generate

**So far we have controlled what a text is about. Can we control the order in which it says things?**

After this lesson you can recover a text's plan, predict one with a CRF, train a model by REINFORCE, and write a guided search that makes a generator follow any
plan. Part 1, on plans, takes 55 minutes, and part 2, on following them, takes 65. They are two sittings. The first run downloads two models, about 330 MB.
"""

# %%
import itertools
import math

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
position for every key. These scores $e_i(y)$ are the **emissions**. A **conditional random field** (CRF) adds a
score $t$ for each pair of neighbouring labels, so that a key can react to the one before it in the record:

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
Here is the real planner on a longer record, about an invented astronaut. The white circles are each key's own favourite position.
"""

# %% tags=["varies"]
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
transitions = models.planner.head.transitions[positions, positions].cpu()
labels, alone = viterbi(emissions, transitions), emissions.argmax(1).tolist()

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
That is your plan, and the generator's text for it. It reads well.

The transitions have learned mainly one thing, the red diagonal: two neighbours should not share a position. Alone, *status* and *deathPlace* would both be last, and so Viterbi moves *status*. But a chain links only neighbours, so two keys that are further apart
can still get the same position. The library breaks such a tie by the two keys' emissions.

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
The training loss is $-\log p(y) = \log Z - \text{score}(y)$. Let us train the smallest CRF with your function. It has no emissions, and its data are all 24 orders of four keys. What can its transitions learn from those?
"""

# %%
data = torch.tensor(list(itertools.permutations(range(4))))
learned = torch.zeros(4, 4, requires_grad=True)
optimiser = torch.optim.SGD([learned], lr=1)
for _ in range(30):
    loss = log_normaliser(torch.zeros(4, 4), learned) - learned[data[:, :-1], data[:, 1:]].sum(1).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(learned.detach().numpy().round(1))
course.claim(learned.diag().max() < learned[0, 1] - 1, "your CRF learns the planner's red diagonal")

# %% [markdown]
r"""
## Part 2: following a plan

If you are starting afresh, run the cells above first.

### One record, any order

The generator is t5-small with an adapter. It is an *encoder-decoder*: one network reads an input line, and another writes the text. The plan reaches it as the order of the facts in that line:

```
in order: Port Selwyn Airport: operator = Kestrel Aviation; country = New Zealand.
```

It first learned the likelihood of each human text given its plan, and was then trained further
by REINFORCE, which comes next.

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
In two of the three, it drops a fact. There are two cures: change the training, or change the decoding.

### Training for what we want: REINFORCE

The likelihood teaches the generator to copy human texts, so it never sees its own mistakes. We would like to give it a **reward** $r(x)$ when $F$ finds the plan in its text, and raise the mean reward. But a sampled text has no
gradient, and neither has $F$. **REINFORCE** gets round that in three steps.

**1. Move the gradient inside.** The mean reward is a sum over all texts. The rewards are constants, and $\nabla p = p \, \nabla \log p$, so

$$\nabla \sum_x p(x)\, r(x) = \sum_x p(x)\, r(x)\, \nabla \log p(x)$$

**2. Sample.** The right side is a mean under $p$, so $S$ samples can estimate it. In words: make each sampled text likelier, in proportion to its reward.

**3. Subtract a baseline.** Our rewards are never negative, so step 2 makes even a poor text likelier. It is better to ask whether a text beat the others. So subtract $b_i$, the mean reward of the *other* samples for the same plan:

$$\text{gradient} \approx \nabla \; \frac1S \sum_{i=1}^S (r_i - b_i)\, \log p(x_i), \qquad b_i = \frac{\sum_j r_j - r_i}{S - 1}$$

| Sample | Reward $r_i$ | Baseline $b_i$ | Weight $r_i - b_i$ |
|---|---|---|---|
| 1 | 1 | 0.25 | 0.75 |
| 2 | 0.5 | 0.5 | 0 |
| 3 | 0 | 0.75 | −0.75 |

The baseline does not change the expected gradient. It does not depend on $x_i$, and $\sum_x p(x)\, \nabla \log p(x) = \nabla \sum_x p(x) = \nabla 1 = 0$. It changes only the noise, which we will measure.

We try it on a model that trains in a second: a table of logits, with a row for each plan and a column for each of the airport's 24 texts. Your step computes the sum above for every plan, and adds those up. Then it takes the gradient,
and moves the logits along it.

### Exercise: a step of REINFORCE (core, 15 min)

<details><summary>Hint</summary>

Start with `logits = logits.detach().requires_grad_()`. `gather` picks the samples' log-probabilities. Take the mean over a plan's samples and the sum over the
plans, and pass that to `torch.autograd.grad`.

</details>
"""


# %%
def reinforce_step(logits, samples, rewards, rate):
    """Logits [plans, texts], and each plan's sampled texts and rewards [plans, S] -> the new logits.

    Each plan's row moves up its own estimated gradient, by `rate` times it.
    """
    # BEGIN SOLUTION
    logits = logits.detach().requires_grad_()
    log_likelihood = logits.log_softmax(1).gather(1, samples)
    baseline = (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    objective = ((rewards - baseline) * log_likelihood).mean(1).sum()
    [gradient] = torch.autograd.grad(objective, logits)
    return logits.detach() + rate * gradient
    # END SOLUTION


reinforce_step = course.check("reinforce_step", reinforce_step)

# %% [markdown]
r"""
This model is so small that we can also compute the *exact* gradient. So we can test both claims about the baseline. We take 500 estimates, each from four samples, with your step and with one that has no baseline.
"""


# %% tags=["varies"]
def reward(plan, text):
    """The share of pairs of keys that the text tells in the plan's order."""
    pairs, told = (
        list(itertools.combinations(plan, 2)),
        set(itertools.combinations(find_plan(facts, text), 2)),
    )
    return sum(pair in told for pair in pairs) / max(1, len(pairs))


table = torch.tensor([[reward(plan, text) for text in texts.values()] for plan in orders])


def without_baseline(logits, samples, rewards, rate):
    """Each sample pulls its row towards itself, by its whole reward."""
    pulls = torch.eye(logits.shape[1])[samples] - logits.softmax(1)[:, None]
    return logits + rate * (rewards[..., None] * pulls).mean(1)


start = torch.zeros_like(table).requires_grad_()  # at first, the model ignores its plan
[exact] = torch.autograd.grad((start.softmax(1) * table).sum(), start)
updates, errors = {"with no baseline": without_baseline, "your step": reinforce_step}, {}
for name, step in updates.items():
    batches = torch.randint(len(texts), (500, len(orders), 4))
    estimates = torch.stack([step(start.detach(), each, table.gather(1, each), 1.0) for each in batches])
    errors[name] = [(each - exact).norm().item() for each in (estimates[0], estimates.mean(0))]
course.table(
    ["distance from the exact gradient", "one estimate", "the mean of 500"],
    [(k, *v) for k, v in errors.items()],
)

# %%
course.claim(
    errors["your step"][0] < 0.7 * errors["with no baseline"][0], "the baseline makes an estimate less noisy"
)
course.claim(all(mean < one / 10 for one, mean in errors.values()), "both are right on average")

# %% [markdown]
r"""
Both are right on average, and yours has about half of the noise. Now we train with each.
"""

# %%
followed = {}
for name, step in updates.items():
    torch.manual_seed(0)
    logits, followed[name] = torch.zeros_like(table), []
    for _ in range(course.size(200, quick=2)):
        followed[name].append((logits.softmax(1) * (table == 1)).sum(1).mean().item())
        samples = torch.multinomial(logits.softmax(1), 4, replacement=True)
        logits = step(logits, samples, table.gather(1, samples), 2.0)
    plt.plot(followed[name], label=name)
plt.gca().set(xlabel="steps of REINFORCE", ylabel="chance of following the plan", ylim=(0, 1))
plt.legend()
course.figure(
    "With your step, the chance of following the plan rises to almost 0.9. With no baseline it stays far lower."
)
course.claim(followed["your step"][-1] > 0.8, "from rewards alone, the model learns to follow its plan")
course.claim(followed["your step"][-1] > followed["with no baseline"][-1] + 0.1, "the baseline matters")

# %% [markdown]
r"""
The curve stops short of 1. For a few plans, a nearly right text becomes likely first, and then the right one is seldom drawn. REINFORCE learns only from what it tries. With no baseline that happens far more often, because every sample is made likelier, good or not.

The real generator takes the same step on its adapter's weights. There, $\log p(x)$ is a sum over a text's tokens, and the reward also counts how much
the text resembles a human one. This stored run on WebNLG's test set shows what that training did.
"""

# %%
webnlg = course.reproduced("plangen")
tests = webnlg["comparisons"].query("metric == 'follows' and against.str.startswith('likelihood')")
rows = [
    (
        row.plan,
        row.categories,
        f"{row.difference:+.2f}",
        f"{row.difference_low:+.2f} to {row.difference_high:+.2f}",
    )
    for row in tests.query("training == 'rl' and plan != 'oracle'").itertuples()
]
course.table(["plans", "categories", "gain in the share that follow their plan", "95% interval"], rows)

# %% [markdown]
r"""

### The plan as a guide

The gains are real. But they are small, and the astronaut's failures came *after* that training. So we turn to decoding. "Follows the plan" is a function from a text to a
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

A beam stores only $\log p(x)$, because the guide scores the whole text anew each time. Your loop gets the models as three functions:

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
def write(plan, guided):
    generator = models.generator
    service = Service(generator, [generator.source(astronaut, astronaut.plan_of(plan))])
    prompt = generator.tokenizer.encode(service.prompts[0])

    def ends(tokens):
        return tokens[-1:] == [generator.tokenizer.eos_token_id]

    def guide(tokens):
        is_wrong = guided and not on_course(life, plan, generator.text(tokens, astronaut), ends(tokens))
        return 1e-4 if is_wrong else 1.0

    tokens = guided_beam(lambda texts: service([prompt + text for text in texts]), guide, ends, 4)
    return generator.text(tokens, astronaut)


runs = {name: [write(plan, name == "guided") for plan in tqdm(plans)] for name in ("unguided", "guided")}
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
The table has the first three plans that the unguided search got wrong. Read the guided texts closely. Each one gets *Leeds* into its place by putting Apollo 19 there, and so each says something false. $F$ checks spelling and order, and not truth, so this guide can be gamed like any
other. And $F$ is both the guide and the judge here, so only reading can reveal that.

The library offers the same guide to the course's other methods: `models.describe(record, plan, "rerank")`, or `"ppl-mcts"`.

### What the plan is worth

This is the stored run on all 1,862 test records of WebNLG. A *reference* is a text that a person wrote
for a record, and **BLEU** measures how many of our text's word sequences the references have. An *oracle* plan is one that is taken from a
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
Both. On seen categories a predicted plan adds 2 points of BLEU, and an oracle plan about as much again. On unseen ones, the predicted plan's gain cannot be told from zero.

And how often does the plan as a guide succeed, beyond our one astronaut? This stored run has shuffled plans, for test records of three facts or more. It gives your guide to two methods of earlier lessons.
"""

# %%
shuffled = webnlg["summary"].query("records == 'guided' and plan == 'shuffled'").set_index("decoding")
names = {"greedy": "unguided", "rerank": "re-ranking", "ppl-mcts": "PPL-MCTS"}
_, ax = plt.subplots(figsize=(8, 2.4))
for shift, (categories, own) in zip((-0.1, 0.1), shuffled.loc[list(names)].groupby("categories")):
    places = [i + shift for i in range(3)]
    ax.errorbar(own.follows, places, xerr=figures.bars_of(own, "follows"), fmt="o", label=categories)
ax.set(yticks=range(3), yticklabels=names.values(), ylim=(2.5, -0.5), xlabel="share that follow their plan")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure("With the plan as a guide, both methods follow more shuffled plans than greedy decoding does.")

# %% [markdown]
r"""
Greedy decoding follows about two plans in three, and the guide adds 10 to 17 points. These runs are small, so the intervals are wide. The unseen records are other records, so their higher shares do not mean better texts. A model that has no words for a key may still copy its
value to the right place.

## What you learned

- A discrete plan between data and text is something that a person can read and change.
- Plans can be recovered from texts by matching, so they need no annotation.
- Viterbi and the normaliser are one recursion, with a maximum or a sum.
- Any constraint that you can check can be a reward in training, or a guide in decoding.

**Where it fails.** The generator has seen ten kinds of thing, so it has no words for a key that it never saw. An order that no person would choose gives stilted prose. $F$ misses paraphrases such as "an American", so
it underrates a good text. Check every text against its data.

**Sources.** Su et al. (2021), *Plan-then-Generate: Controlled Data-to-Text Generation via Planning*, Findings of
EMNLP. Gardent et al. (2017), *The WebNLG Challenge*, INLG. Castro Ferreira et al. (2018), *Enriching the WebNLG
corpus*, INLG, whose authors marked the plans. Williams (1992), *Simple Statistical Gradient-Following Algorithms for Connectionist
Reinforcement Learning*, Machine Learning.
"""
