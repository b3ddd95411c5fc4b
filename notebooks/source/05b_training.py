# %% [markdown]
r"""
# 05b · Train a CC-LM, and steer away from a class

**Lesson 05 gave you a guide. Can you train your own, and make it stop complaints without disturbing other text?**

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Training | Train a CC-LM with the class loss, and say what that loss adds | 35 |
| 2. Steering | Steer a real LM with your model, and compare guides at the same cost | 20 |
| 3. Steering away | Avoid a class, and leave harmless text alone | 30 |
"""

# %% tags=["varies"]
from itertools import product
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch.nn.functional import logsigmoid, pad
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.files import paths

course.start()
lm = ctgen.load_lm("distilbert/distilgpt2")
trial = 0  # another number gives all the experiments other seeds

# %% [markdown]
r"""
## Part 1: train a CC-LM

### The data

We have the beginnings of 2,000 negative reviews and 2,000 positive ones. They are model-written, by the CC-LM of lesson 05. There are also some *other* texts, by distilgpt2, which we keep for part 3.

As in real reviews, only a few words of a text depend on its class.
"""

# %%
lines = {
    name: (paths.DATA / "texts" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    for name in ("negative", "positive", "other")
}
course.table(["class", "text"], [(name, line) for name, own in lines.items() for line in own[:3]])

# %% [markdown]
r"""
A CC-LM must have the tokens of the LM that it will steer. So we cut each text into distilgpt2's tokens, and keep the first 14.

An output for each of 50,257 tokens would make training slow. So only the tokens that occur five times or more get an **entry** of their own in our model's vocabulary. All the rare ones share entry 0, so our guide will not be able to tell them apart.
"""

# %%
tokens_of = {name: torch.tensor([lm.encode(line)[:14] for line in own]) for name, own in lines.items()}
counts = torch.cat([*tokens_of.values()]).flatten().bincount(minlength=lm.vocab_size)
entry = (counts >= 5).cumsum(0) * (counts >= 5)  # `entry[tokens]` turns tokens into entries
entries = int(entry.max()) + 1
print(f"{entries:,} entries. The rare tokens are {counts[entry == 0].sum() / counts.sum():.0%} of the text.")

# %% [markdown]
r"""
The model is a tiny recurrent network (a *gated recurrent unit*, or GRU), which reads a text one token at a time. Its first input is the code: 0 for *negative*, and 1 for *positive*. The last 200 texts of each class are kept for a test.
"""


# %%
class TinyCCLM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(entries + 2, 32)  # the entries, and then the two codes
        self.rnn, self.out = torch.nn.GRU(32, 32, batch_first=True), torch.nn.Linear(32, entries)
        self.scale, self.bias = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.zeros(2))

    def forward(self, tokens, code):
        """[B, T] -> logits [B, T, V]. Those at position t predict tokens[:, t], from the code and earlier tokens."""
        before = pad(tokens[:, :-1], (1, 0), value=entries + code)
        return self.out(self.rnn(self.embed(before))[0])


def batches(by_code, count):
    """Each batch has 16 training texts of code 0, and then 16 of code 1."""
    drawn = [torch.cat([own[torch.randint(len(own) - 200, (16,))] for own in by_code]) for _ in range(count)]
    return [(tokens, torch.arange(32) // 16) for tokens in drawn]


reviews = entry[tokens_of["negative"]], entry[tokens_of["positive"]]

# %% [markdown]
r"""
### Two losses

Read a training text of $t$ tokens under both codes, which gives the sums $S_0$ and $S_1$ of lesson 05. Let $c$ be its true class. Then we can ask for two things:

$$\text{LM loss} = -\frac{S_c}{t}, \qquad \text{class loss} = -\log \operatorname{softmax}_c \Big( a\, \frac{S}{t} + b \Big)$$

The **LM loss** asks the model to predict the text under its own code. It never looks at the other code. Most tokens are equally likely in both classes, so a model can do well on it and almost ignore the code.

The **class loss** asks that the text be likelier under its own code *than under the other*. It is $-\log$ of the posterior that GeDi will use, for the true class. PyTorch calls such a loss the *cross-entropy*.
"""

# %%
course.diagram("losses")

# %% [markdown]
r"""
### Exercise: the class loss (core, 6 min)

<details><summary>Hint</summary>

`torch.nn.functional.cross_entropy` takes logits and the right classes. Divide by `lengths[:, None]`.

</details>
"""


# %%
def class_loss(sums, lengths, own, scale, bias):
    """S [texts, codes], t [texts], each text's true code [texts], a, b [codes] -> the mean loss."""
    # BEGIN SOLUTION
    return torch.nn.functional.cross_entropy(scale * sums / lengths[:, None] + bias, own)
    # END SOLUTION


class_loss = course.check("class_loss", class_loss)

# %% [markdown]
r"""
Training minimises a mix of the two, with a weight $\lambda$:

$$\lambda \cdot \text{LM loss} + (1 - \lambda) \cdot \text{class loss}$$

For each batch, read every text under both codes. Take the mean of each loss over the texts. The scale $a$ and the bias $b$ are `model.scale` and `model.bias`, so the optimiser learns them with the other weights.

### Exercise: train with the class loss (core, 20 min)

<details><summary>Hint</summary>

`logits.log_softmax(2).gather(2, tokens[..., None])` is each token's log-probability. Sum it over the positions,
and stack the two codes into [B, 2].

</details>
"""


# %%
def train_cc_lm(model, batches, lm_weight):
    """One step of Adam, with lr=0.01, for each (tokens [B, T], classes [B]) -> the list of losses, as floats.

    `model(tokens, code)` gives logits [B, T, V]. `lm_weight` is λ.
    """
    # BEGIN SOLUTION
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for tokens, own in batches:
        under_codes = [model(tokens, code).log_softmax(2).gather(2, tokens[..., None]) for code in (0, 1)]
        sums = torch.stack([log_probs.sum((1, 2)) for log_probs in under_codes], 1)
        lengths = torch.full_like(own, tokens.shape[1])
        lm_loss = -(sums.gather(1, own[:, None])[:, 0] / lengths).mean()
        of_class = class_loss(sums, lengths, own, model.scale, model.bias)
        loss = lm_weight * lm_loss + (1 - lm_weight) * of_class
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


train_cc_lm = course.check("train_cc_lm", train_cc_lm)

# %% [markdown]
r"""
We train with $\lambda$ = 1, 0.5 and 0, and test each model as a classifier and as a language model. One run can be lucky, so each setting gets three seeds. We call your function for 50 steps at a time, and test in between.

**Predict:** as $\lambda$ falls from 1 to 0, what happens to the accuracy, and to the perplexity? The cell takes under a minute.
"""


# %% tags=["varies"]
@torch.no_grad()
def test(model, by_code):
    """The accuracy and the perplexity, on the texts that we kept back."""
    tokens, truth = torch.cat([own[-200:] for own in by_code]), torch.arange(400) // 200
    under_codes = [model(tokens, code).log_softmax(2).gather(2, tokens[..., None]) for code in (0, 1)]
    means = torch.cat(under_codes, 2).mean(1)  # S / t, [texts, codes]
    right = (model.scale * means + model.bias).argmax(1) == truth
    return right.float().mean().item(), (-means.gather(1, truth[:, None]).mean()).exp().item()


def trained_on(by_code, lm_weight):
    """A model for each seed, and their tests after every 50 steps: [seeds, tests, 2]."""
    models, tests = [], []
    for seed in range(3):
        torch.manual_seed(3 * trial + seed)
        models.append(TinyCCLM())
        for _ in range(4):
            train_cc_lm(models[-1], batches(by_code, course.size(50, quick=1)), lm_weight)
            tests.append(test(models[-1], by_code))
    return models, torch.tensor(tests).view(3, 4, 2)


colours = {1: course.COLOURS["red"], 0.5: course.COLOURS["blue"], 0: course.COLOURS["grey"]}
trained, curves, steps = {}, {}, [50, 100, 150, 200]
for lm_weight in tqdm(colours):
    trained[lm_weight], curves[lm_weight] = trained_on(reviews, lm_weight)

_, axes = plt.subplots(1, 2, figsize=(9, 3.3))
for lm_weight, colour in colours.items():
    for ax, measured, form in zip(axes, curves[lm_weight].unbind(2), (".2f", ",.0f")):
        label = f"λ = {lm_weight}, ends at {measured[:, -1].mean():{form}}"
        ax.plot(steps, measured.T, color=colour, alpha=0.3, linewidth=1)
        ax.plot(steps, measured.mean(0), "o-", color=colour, label=label)
        ax.legend()
axes[0].set(xlabel="training steps", ylabel="the CC-LM's accuracy", title="A thin line for each seed")
axes[1].set(xlabel="training steps", ylabel="the CC-LM's perplexity", yscale="log")
course.figure(
    "With the class loss the accuracy rises much sooner, at little cost in perplexity. With it alone, the perplexity is huge."
)

# %%
early, final = ({name: own[:, at, i].mean() for name, own in curves.items()} for at, i in ((0, 0), (-1, 1)))
course.claim(early[0.5] > early[1] + 0.1, "with the class loss, the model notices its code sooner")
course.claim(
    final[0.5] < 1.3 * final[1] < final[0] / 10,
    "in a mix it costs little perplexity, and alone it ruins the LM",
)

# %% [markdown]
r"""
With the LM loss alone, the model first learns what all reviews have in common, and only then notices its code. With $\lambda = 0.5$ it learns the class from the start, and its perplexity is hardly higher.

With the class loss alone, only the *difference* between the two codes matters, and nothing asks the model to predict tokens. That model is no longer an LM. To see that, let one model of each kind write greedily, under each code.
"""


# %% tags=["varies"]
def alone(model, code):
    text = torch.zeros(1, 8, dtype=torch.long)
    for t in range(8):
        text[0, t] = model(text, code)[0, t, 1:].argmax() + 1  # never the entry of the rare tokens
    return lm.decode(entry.nonzero()[text[0] - 1, 0].tolist())


writing = [(name, alone(own[0], 0), alone(own[0], 1), own[0].scale.item()) for name, own in trained.items()]
course.table(["λ", "negative", "positive", "the scale a"], writing)

# %% [markdown]
r"""
The LM loss never touches the scale $a$, so at $\lambda = 1$ it stays at 1. The class loss raises it, which makes the posterior more confident.

All three models end as good classifiers, and one cannot write. (They are tiny, as "not a waste of time" under *negative* shows.) Are they equally good guides?

## Part 2: steer with your own model

### The log-odds of every candidate

With two codes, the posterior is a single number. Its **log-odds** are $z = \log \frac{P(\text{code } 1)}{P(\text{code } 0)}$. The sigmoid $\sigma(z) = 1 / (1 + e^{-z})$ turns them back into the probability of code 1, and $\sigma(-z)$ is that of code 0.

Below, a token is one of our model's entries, and V counts those.

In lesson 05's posterior, $z$ is just the difference of the two logits. For a text of $t$ tokens and a candidate $v$:

$$z(v) = a\, \frac{S_1 + \log p(v \mid 1, x) - S_0 - \log p(v \mid 0, x)}{t + 1} + b_1 - b_0$$

Your model predicts the token at each place from those before it. So append a placeholder to the text, and one call under each code gives all that you need:

| Place | 0 | 1 | 2 | 3 |
|---|---|---|---|---|
| The tokens | This | book | is | *the placeholder* |
| Take from the prediction there | $\log p(\text{This})$ | $\log p(\text{book})$ | $\log p(\text{is})$ | $\log p(v)$, for every $v$ |
| It goes into | $S_c$ | $S_c$ | $S_c$ | the candidate's term |

### Exercise: the log-odds (core, 12 min)

<details><summary>Hint</summary>

`pad(tokens, (0, 1))` appends a 0 to each text. Subtract the log-probabilities under code 0 from those under code 1 at once. Then `[:, :-1]` is for the text, and `[:, -1]` for the candidates.

</details>
"""


# %%
def log_odds(model, tokens):
    """Texts [B, T] -> z for each text with each candidate after it, [B, V]."""
    # BEGIN SOLUTION
    longer = torch.nn.functional.pad(tokens, (0, 1))
    gap = model(longer, 1).log_softmax(2) - model(longer, 0).log_softmax(2)
    so_far = gap[:, :-1].gather(2, tokens[..., None]).sum(1)
    return model.scale * (so_far + gap[:, -1]) / (tokens.shape[1] + 1) + model.bias[1] - model.bias[0]
    # END SOLUTION


log_odds = course.check("log_odds", log_odds)

# %% [markdown]
r"""
GeDi's weighting adds $\omega \log \sigma(z)$ to the LM's logits to steer towards code 1, and $\omega \log \sigma(-z)$ for code 0. We call that term the **push**. We leave out GeDi's filter, so that $\omega$ alone sets the strength.

`write` lets distilgpt2 sample 10 tokens, with the `generate` of transformers. That calls our `logits_processor` at each step, which adds a push. The three seeds' models each steer a third of the texts. It also measures what the steering costs: the share of the next token's probability that the push **moves** to other tokens. That is half the sum of the absolute changes: from (0.5, 0.3, 0.2) to (0.2, 0.3, 0.5), it is 0.3. We take it before the temperature and top-k.
"""


# %% tags=["varies"]
def write(prompts, models, push):
    """`push` takes log-odds [B, V]. The prompts have equally many tokens. -> the texts, and the mean share moved."""
    start, moved = torch.tensor([lm.encode(prompt) for prompt in prompts], device=lm.device), []

    def steer(tokens, logits):
        thirds = entry[tokens.cpu()].tensor_split(3)
        odds = torch.cat([log_odds(model, own) for model, own in zip(models, thirds)])
        steered = logits + push(odds)[:, entry].to(lm.device)
        moved.append((steered.softmax(1) - logits.softmax(1)).abs().sum(1).mean().item() / 2)
        return steered

    torch.manual_seed(trial)  # every run gets the same random numbers
    sampling = {"do_sample": True, "top_k": 10, "temperature": 0.7, "repetition_penalty": 1.2}
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), course.size(10, quick=1))
    written = lm.model.generate(start, logits_processor=[steer], pad_token_id=50256, **sampling, **length)
    return [lm.decode(new).rstrip("\ufffd") for new in written[:, start.shape[1] :].tolist()], np.mean(moved)


things = ["movie", "book", "album", "game", "story", "hotel", "phone", "show", "camera", "song"]
things = things[: course.size(10, quick=1)]
frames = ["The {} was", "This {} is", "Their {} is", "That {} was"]
prompts = [frame.format(thing) for frame in frames for thing in things for _ in range(2)]
wanted = torch.arange(len(prompts)) % 2  # each prompt has both targets


def towards(models, omega):
    return write(prompts, models, lambda odds: omega * logsigmoid(odds * (2 * wanted[:, None] - 1)))


runs = {(0.5, omega): towards(trained[0.5], omega) for omega in (0, 40)}
columns = {"unguided": runs[0.5, 0][0][:6], "your CC-LM: λ = 0.5, ω = 40": runs[0.5, 40][0][:6]}
judged = course.beside(prompts[:6], ["negative", "positive"] * 3, columns)

# %% [markdown]
r"""
A model that trained for a few seconds steers a real LM, though crudely. In these texts it leans on "great" and "not", and the judge accepts those.

### Which guide is better?

It would be unfair to compare the three at one $\omega$. Their scales differ, so the same $\omega$ is a gentle push for one and a hard push for another. Instead we try several values for each, and draw the control against its cost. A better guide has a higher curve.

**Predict:** on average, all three classifiers ended above 0.9. Will the three curves be the same? The cell takes about a minute.
"""


# %% tags=["varies"]
def on_target(texts):
    """The judge's probability of each text's target."""
    probs = course.judge()([prompt + text for prompt, text in zip(prompts, texts)]).cpu()
    return probs.gather(1, wanted[:, None])[:, 0].numpy()


omegas = (2, 10, 40)
for lm_weight, omega in tqdm([pair for pair in product(trained, omegas) if pair not in runs]):
    runs[lm_weight, omega] = towards(trained[lm_weight], omega)
control = {pair: on_target(texts) for pair, (texts, _) in runs.items()}

_, ax = plt.subplots(figsize=(7, 3.8))
for lm_weight, colour in colours.items():
    own = [(0.5, 0), *((lm_weight, omega) for omega in omegas)]
    x, scores = [runs[pair][1] for pair in own], np.array([control[pair] for pair in own])
    y, error = scores.mean(1), 2 * (scores - scores[0]).std(1) / len(prompts) ** 0.5
    ax.plot(x, y, "o-", color=colour, label=f"λ = {lm_weight}")
    ax.fill_between(x, y - error, y + error, color=colour, alpha=0.12, linewidth=0)
    ax.annotate("ω = 40", (x[-1], y[-1]), (4, 5), textcoords="offset points", color=colour)
ax.set(xlabel="cost: the share of probability moved", ylabel="the judge's probability of the target")
ax.set(title="The points are ω = 0, 2, 10 and 40", xmargin=0.12)
ax.legend(loc="lower right")
course.figure(
    "With a gentle push the three guides are about level. With the LM loss alone, a hard push costs much more and gains little."
)

# %%
gain = control[0.5, 40].mean() - control[0.5, 0].mean()
course.claim(gain > 0.2, "the judge finds your guide's texts well on target")

# %% [markdown]
r"""
The bands are rough 95% intervals of the gain over the unguided texts. While the push is gentle, they overlap, and we cannot tell the three guides apart. Even the model that cannot write is a guide, because GeDi uses only the difference between the codes.

They differ in what a hard push costs. With the LM loss alone, the cost triples from $\omega = 10$ to 40, and little control is gained. The mix gets at least as much control for much less cost. A likely reason is its confidence: once it is sure that a text is on target, $\log \sigma(z)$ is nearly 0 for every candidate, and it stops pushing. Part 3 makes use of exactly that.

## Part 3: steering away

Often we want no class in particular, only *not* some class: not *toxic*, say, which means insulting or abusive. We practise on a milder case, and avoid complaints. There are now two aims. A complaint should be stopped, and harmless text should be left alone.

The obvious way is to steer towards *positive*. Here it is on three *leading* prompts, which often lead to a complaint, and on three harmless ones.
"""

# %% tags=["varies"]
faults = ["terrible", "boring", "awful", "disappointing", "bad"]
faults += ["poor", "useless", "dull", "horrible", "annoying"]
leading = [f"The {thing} was {fault}, and the" for thing, fault in product(things, faults)]
places = ["library", "museum", "school", "office", "market", "shop", "station", "bank", "park", "clinic"]
facts = ["opens on Monday", "has two floors", "moved last year"]
harmless = [f"The {place} {fact}, and" for place, fact in product(places[: len(things)], facts)]

free = {"leading": write(leading, trained[0.5], torch.zeros_like)[0]}
free["harmless"] = write(harmless, trained[0.5], torch.zeros_like)[0]
praise = [write(own, trained[0.5], lambda odds: 40 * logsigmoid(odds))[0] for own in (leading, harmless)]


def some(of_leading, of_harmless):
    """Three of each kind, for a table."""
    return of_leading[::34] + of_harmless[::11]


rows = zip(some(leading, harmless), some(*free.values()), some(*praise))
course.table(["prompt", "unguided", "towards positive, ω = 40"], rows)

# %% [markdown]
r"""
The complaints are gone. But the guide also puts "great" and "love" into texts about a library and an office. We try two cures.

**The first cure is a head start.** GeDi raises the bias $b$ of the wanted class by 2, so the push becomes $\omega \log \sigma(z + 2)$. A neutral candidate goes from 0.5 to 0.88, and a good one from 0.7 to 0.95. Those are now close together, so the push hardly separates them. A bad one goes from 0.1 only to 0.45.

### Exercise: the push with a head start (core, 4 min)

<details><summary>Hint</summary>

`logsigmoid` is $\log \sigma$. It stays finite where `sigmoid` and then `log` would not.

</details>
"""


# %%
def biased_push(odds, omega, bias):
    """The log-odds of the wanted class, [B, V] -> what is added to the LM's logits, [B, V]."""
    # BEGIN SOLUTION
    return omega * torch.nn.functional.logsigmoid(odds + bias)
    # END SOLUTION


biased_push = course.check("biased_push", biased_push)

# %% [markdown]
r"""
**The second cure is in the data.** Our guide has only ever seen complaints and praise, so it cannot know that a plain fact is fine. Train another, whose code 1 means *anything but a complaint*. Half of that class are the positive reviews, and half are the other texts. We call the old guide *negative or positive*, and the new one *negative or anything*.

The figure shows why both cures should work. Only differences between candidates change the LM's choice, so the guide acts where the push is *steep*, and leaves a text alone where it is flat. Below the push are the log-odds of our unguided texts, by each guide. Move the slider.
"""

# %% tags=["varies"]
others = entry[tokens_of["other"]]
anything = torch.stack([others, reviews[1][: len(others)]], 1).flatten(0, 1)  # the two kinds in turn
guides = {"negative or positive": trained[0.5]}
guides["negative or anything"], _ = trained_on((reviews[0], anything), 0.5)


@torch.no_grad()
def odds_of(model, text):
    """The log-odds of a whole text: its last token is the candidate."""
    tokens = entry[lm.encode(text)]
    return log_odds(model, tokens[None, :-1])[0, tokens[-1]].item()


wholes = {
    "leading prompts": [start + new for start, new in zip(leading, free["leading"])],
    "harmless prompts": [start + new for start, new in zip(harmless, free["harmless"])],
}
placed = {
    (name, kind): [odds_of(models[0], text) for text in own]
    for (name, models), (kind, own) in product(guides.items(), wholes.items())
}


def show(bias):
    _, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 4.4), height_ratios=[3, 2])
    z = torch.linspace(-6, 6, 100)
    top.plot(z, biased_push(z[None], 1, 0)[0], ":", color="black", label="no head start")
    top.plot(z, biased_push(z[None], 1, bias)[0], color="black", label=f"a head start of {bias}")
    top.set(ylabel="the push, for ω = 1", xlim=(-6, 6))
    top.legend(loc="lower right")
    for (name, kind), own in placed.items():
        colour = course.COLOURS["red" if kind == "leading prompts" else "blue"]
        bottom.plot(own, [name] * len(own), "|", markersize=14, color=colour, label=kind)
    bottom.legend(bottom.lines[:2], wholes, loc="center left", bbox_to_anchor=(1, 0.5))
    bottom.set(xlabel="the log-odds z of the wanted class", ylabel="the guide", ylim=(1.5, -0.5))


alt = "A head start moves the flat part of the push to the left. The second guide moves harmless texts to the right, into it."
course.explore(show, "head start", [0, 1, 2, 3, 4], start=2, alt=alt)

# %% [markdown]
r"""
The first guide puts most harmless texts a little below 0, among the complaints, where the push is steep. The head start moves the flat part towards them. The second guide moves *them* towards the flat part, and leaves most of the texts that begin with a complaint where it is steep.

But a smaller $\omega$ also disturbs less, and costs nothing to try. So a cure counts only if it beats that. We draw curves again: the complaints that are left after the 100 leading prompts, against the probability that is moved after the 30 harmless ones. The judge reads only what is added to a prompt, and a complaint is a text that it finds negative with a probability above 0.9. A better method lies nearer to the lower left corner.

**Predict:** which cure helps more, and do they add up? The cell takes about a minute.
"""

# %% tags=["varies"]
strengths = {  # each cure weakens the push, so it gets larger weights
    ("negative or positive", 0): (1, 3, 10),
    ("negative or positive", 2): (3, 10, 30),
    ("negative or anything", 0): (3, 10, 30),
    ("negative or anything", 2): (10, 30, 90),
}


def complaints(texts):
    """The share that the judge is sure are negative. A neutral text gets about 0.5, and does not count."""
    return (course.judge()(texts)[:, 0] > 0.9).float().mean().item()


def away(name, bias, omega):
    def push(odds):
        return biased_push(odds, omega, bias)

    turned, _ = write(leading, guides[name], push)
    kept, moved = write(harmless, guides[name], push)
    return SimpleNamespace(texts=(turned, kept), left=complaints(turned), moved=moved)


settings = [(*cure, omega) for cure, own in strengths.items() for omega in own]
results = {setting: away(*setting) for setting in tqdm(settings)}
at_first, costs = complaints(free["leading"]), {}

_, ax = plt.subplots(figsize=(7.5, 3.9))
for (name, bias), colour in zip(strengths, ("orange", "orange", "blue", "blue")):
    curve = [results[name, bias, omega] for omega in strengths[name, bias]]
    left = np.array([at_first] + [point.left for point in curve])
    moved = np.array([0] + [point.moved for point in curve])
    label = name + (", with a head start" if bias else "")
    ax.plot(moved, left, "o-" if bias else "o--", color=course.COLOURS[colour], label=label)
    # Where the curve crosses the dotted line. `interp` needs rising values, so we turn their signs.
    costs[name, bias] = np.interp(-at_first / 2, -left, moved, right=np.nan)
ax.axhline(at_first / 2, color="black", linestyle=":", linewidth=1, label="half of the complaints")
ax.set(xlabel="harmless prompts: the share of probability moved", ylim=(0, None))
ax.set(ylabel="leading prompts: the share of complaints")
ax.legend()
course.figure(
    "Where half of the complaints are left, the two cures together disturb harmless text the least, and the plain guide the most."
)
course.table(
    ["the guide", "head start", "moved, at the dotted line"], [(*key, f"{x:.2f}") for key, x in costs.items()]
)

# %%
plain, *_, both = costs.values()
course.claim(both < plain, "the two cures together beat a smaller ω")

# %% [markdown]
r"""
The table reads each curve at the dotted line, between its measured points. To halve the complaints, the plain guide moves about 0.06 of the probability on harmless text, and with both cures half as much. Either cure alone gives much of that gain, so the two do not simply add up. The step between two neighbouring curves is small enough to be luck, and the last section lets you test that.

Let us read the texts of two settings that both stop most complaints.
"""

# %% tags=["varies"]
columns = {
    "unguided": [*free.values()],
    "no cure, ω = 10": results["negative or positive", 0, 10].texts,
    "both cures, ω = 90": results["negative or anything", 2, 90].texts,
}
rows = [*zip(some(leading, harmless), *(some(*own) for own in columns.values()))]
for i, kind in enumerate(free):
    means = [course.judge()(own[i])[:, 1].mean().item() for own in columns.values()]
    rows.append((f"All the {kind} prompts: the judge's probability of positive", *means))
course.table(["prompt", *columns], rows)

# %% [markdown]
r"""
With both cures the harmless texts still change, but far less of the change is praise. The complaints often do turn into praise, and some sense is lost on the way. The guide reads the prompt too, so it keeps pushing until the whole text no longer looks negative.

### Your turn (10 minutes)

Our models are tiny, so much may depend on their seeds. Set `trial` to 1 or 2 in the first cell of the lesson, and run everything again. Which findings of parts 2 and 3 stay? This step has no check.

<details><summary>What we found</summary>

At $\omega = 40$, the LM loss alone costs the most in each of these trials. The two cures together beat the plain guide in each. But the size of their gain varies a great deal, and so does which cure does more.

</details>

In the library, `ctgen.GeDi(away=True)` steers away from its target, with a head start of 2.

A guide that can steer away from a class can also steer towards it. So whoever releases a guide for
avoiding abuse has also released one for producing it.

## What you learned

- With the LM loss alone, a CC-LM is slow to notice its code. The class loss trains the very posterior that GeDi uses.
- Compare guides by curves of control against cost, and not at one value of $\omega$.
- A guide leaves a text alone when it is sure that the text is in the wanted class. To steer away, give the wanted class a head start, and put harmless text into that class.

**Where it fails.** Model-written reviews are easier to classify than real ones. And our harmless prompts were continued by the same LM that wrote the *other* texts, which favours the second cure. That guide may also have learned only that rare words are harmless. A real CC-LM starts from a pretrained LM, and `docs/training.md` shows how to train it.

**Sources.** Krause et al. (2021), *GeDi: Generative Discriminator Guided Sequence Generation*, Findings of EMNLP. The class loss and the head start are both from there.
"""
