# %% [markdown]
r"""
# 05b · Train a CC-LM, and steer away from a class

**GeDi reads a class from a CC-LM's predictions. What if the CC-LM has hardly noticed its code?**

This notebook goes on from lesson 05.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Training | Train a CC-LM with the class loss, say why that loss is needed, and steer with your own model | 45 |
| 2. Other targets | Steer away from a class and leave harmless text alone, or steer to one topic of many | 20 |
"""

# %% tags=["varies"]
import textwrap
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course

course.start()
lesson_05 = course.code_from("05_gedi")  # your own functions, from that notebook in this folder

# %% [markdown]
r"""
## Part 1: train a CC-LM

### The data

We need texts with classes, and a model that trains in seconds. So the course's small LM for product reviews writes 4,000 texts of 16 tokens, and a classifier that counts words labels them. The English is poor, but the texts have what
matters here: as in real reviews, only a few words depend on the class.
"""

# %% tags=["varies"]
task = ctgen.load_task("amazon")
small_lm, labeller, labels = task.lm(), task.guide("oracle"), ["negative", "positive"]
starts = ["I", "This", "The", "It", "My"] * course.size(800, quick=40)
sizes = {"seed": range(len(starts)), "min_new_tokens": 15, "max_new_tokens": 15, "batch_size": 500}
samples = ctgen.generate(small_lm, None, starts, method=ctgen.Sample(top_k=20, top_p=1), **sizes)
classes = labeller([each.whole for each in samples]).argmax(1).cpu()

# Our model needs only the tokens that occur. Its token number i is the small LM's token known[i].
known, texts = torch.tensor([[*small_lm.encode(each.prompt), *each.token_ids] for each in samples]).unique(
    return_inverse=True
)
print(
    f"{len(texts):,} texts, with {len(known):,} different tokens. {classes.float().mean():.0%} are positive."
)
course.table(
    ["class", "text"],
    [(labels[c], samples[i].whole) for c in (0, 1) for i in (classes == c).nonzero()[:2, 0]],
)

# %% [markdown]
r"""
The model is a tiny recurrent network, a GRU, which reads a text one token at a time. Its first input is the code. We train on batches that have about as many negative texts as positive ones, and keep 500 texts for a test.
"""


# %%
class TinyCCLM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(len(known) + 2, 32)  # the tokens, and then the two codes
        self.rnn, self.out = torch.nn.GRU(32, 32, batch_first=True), torch.nn.Linear(32, len(known))

    def forward(self, tokens, code):
        """[B, T] -> logits [B, T, V]. Those at position t predict tokens[:, t], from the code and earlier tokens."""
        before = torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=len(known) + code)
        return self.out(self.rnn(self.embed(before))[0])


split = len(texts) * 7 // 8
rarity = 1 / classes.bincount()[classes[:split]]  # the rarer class is drawn more often
batches = [
    (texts[rows], classes[rows])
    for rows in (rarity.multinomial(32) for _ in range(course.size(300, quick=3)))
]

# %% [markdown]
r"""
### Two losses

Read a training text of $t$ tokens under both codes, which gives the sums $S_0$ and $S_1$ of lesson 05. Let $c$ be its true class. Then we can ask for two things:

$$\text{LM loss} = -\frac{S_c}{t}, \qquad \text{class loss} = -\log \operatorname{softmax}_c \Big( a\, \frac{S}{t} + b \Big)$$

The **LM loss** asks the model to predict the text under its own code. It never looks at the other code. Most tokens are equally likely in both classes, so a model can do well on it and almost ignore the code.

The **class loss** asks that the text be likelier under its own code *than under the other*. It is the cross-entropy of the posterior that GeDi will use.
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

For each batch, read every text under both codes. Take the mean of each loss over the texts. Give your `class_loss` a scale of 1 and a bias of 0.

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
        loss = lm_weight * lm_loss + (1 - lm_weight) * class_loss(sums, lengths, own, 1.0, torch.zeros(2))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


train_cc_lm = course.check("train_cc_lm", train_cc_lm)

# %% [markdown]
r"""
We train four models from the same first weights, and test each as a classifier and as a language model. The accuracy is the mean of the two classes' accuracies, so that guessing gets 0.5.

**Predict:** as $\lambda$ falls from 1 to 0, what happens to the accuracy, and to the perplexity? The cell takes about half a minute.
"""


# %% tags=["varies"]
@torch.no_grad()
def read(model, tokens):
    """Tokens [B, T] -> log p(v | code, the tokens before it), [B, codes, T, V]."""
    return torch.stack([model(tokens, code) for code in (0, 1)], 1).log_softmax(3)


def sums_of(model, tokens):
    """Tokens [B, T] -> S, [B, codes]."""
    return read(model, tokens).take_along_dim(tokens[:, None, :, None], 3).sum((2, 3))


trained, accuracy, perplexity, truth = {}, {}, {}, classes[split:]
for lm_weight in tqdm([1, 0.7, 0.3, 0]):
    torch.manual_seed(0)
    train_cc_lm(model := TinyCCLM(), batches, lm_weight)
    trained[lm_weight], sums = model, sums_of(model, texts[split:])
    accuracy[lm_weight] = sum((sums.argmax(1)[truth == c] == c).float().mean().item() for c in (0, 1)) / 2
    perplexity[lm_weight] = (-sums.gather(1, truth[:, None]).mean() / texts.shape[1]).exp().item()

_, axes = plt.subplots(1, 2, figsize=(9, 2.9))
for ax, measured, name, form in zip(
    axes, (accuracy, perplexity), ("accuracy", "perplexity"), ("{:.2f}", "{:,.0f}")
):
    ax.bar_label(
        ax.bar([f"λ = {each}" for each in measured], measured.values(), color=course.COLOURS["blue"]),
        fmt=form,
    )
    ax.set_title(f"The {name}, on the test texts")
axes[0].set(ylim=(0.5, 1))
axes[1].set(yscale="log", ylim=(1, 50 * max(perplexity.values())))
course.figure(
    "Some class loss raises the accuracy at almost no cost in perplexity. With it alone, the perplexity is huge."
)

# %%
course.claim(accuracy[0.7] > accuracy[1] + 0.08, "the class loss makes a much better classifier")
course.claim(
    perplexity[0.7] < 1.1 * perplexity[1] < perplexity[0] / 10,
    "a little of it costs almost no perplexity, and all of it ruins the LM",
)

# %% [markdown]
r"""
With the LM loss alone, the model predicts tokens well and classifies badly. A little class loss raises the accuracy at no price, and more of it starts to cost perplexity. The CC-LM of lesson 05 was trained with $\lambda = 0.7$.

With the class loss alone, only the *difference* between the two codes matters, and nothing asks the model to predict tokens. That model is no longer an LM.

### Steer with your own model

Now your CC-LM guides your `gedi_loop` from lesson 05, and the small LM writes. It samples, so that a few prompts give many texts. Every run has the same random numbers. The judge is the lessons' usual one, which did not label the training texts.
"""


# %% tags=["varies"]
def steered(model, start, target, seed, omega):
    """With `model=None`, the small LM writes alone."""
    noise = torch.Generator().manual_seed(seed)
    text = torch.searchsorted(known, torch.tensor(small_lm.encode(start))).tolist()
    models = SimpleNamespace(
        lm=lambda text: small_lm.logits_after(known[text].tolist()).cpu()[known].log_softmax(0),
        under_codes=lambda text: read(model, torch.tensor([[*text, 0]]))[0, :, -1],  # 0 holds the next place
        so_far=lambda text: sums_of(model, torch.tensor([text]))[0],
        scale=1.0,
        bias=torch.zeros(2),
        choose=lambda probs, text: int((probs**2).multinomial(1, generator=noise)),  # a temperature of 0.5
        ends=lambda text: len(text) == texts.shape[1],
    )
    while model is None and not models.ends(text):
        text.append(models.choose(models.lm(text).exp(), text))
    return small_lm.decode(
        known[lesson_05.gedi_loop(text, models, target, omega) if model else text].tolist()
    )


jobs = [(start, seed % 2, seed) for seed, start in enumerate(starts[: course.size(60, quick=2)])]
guides = {"unguided": None, **{f"λ = {each}": model for each, model in trained.items()}}
reports, written = {}, {}
for name, model in tqdm(guides.items()):
    written[name] = [steered(model, *job, omega=10).removeprefix(job[0]) for job in jobs]
    rows = [
        {"prompt": job[0], "target": labels[job[1]], "text": text} for job, text in zip(jobs, written[name])
    ]
    reports[name] = ctgen.evaluate(rows, course.judge(), task.lm("oracle-lm"))
course.intervals(
    reports, {"accuracy": "accuracy, by the judge", "perplexity": "perplexity, by another small LM"}
)
course.figure(
    "All four CC-LMs steer. With λ = 0.3 the texts are nearly all on target, and as fluent as unguided ones."
)

firsts = {name: written[name][:8:2] for name in ("unguided", "λ = 1", "λ = 0.3")}  # the first negative ones
judged = course.beside([job[0] for job in jobs[:8:2]], ["negative"] * len(jobs[:8:2]), firsts)

# %%
course.claim(reports["λ = 0.3"]["accuracy"] > reports["unguided"]["accuracy"] + 0.25, "your own CC-LM steers")
course.claim(
    reports["λ = 0.3"]["perplexity"] < reports["λ = 1"]["perplexity"] / 2,
    "the class loss makes it a gentler guide",
)

# %% [markdown]
r"""
A model that trained for ten seconds steers. Without the class loss it is less often on target, and it also triples the perplexity. A likely reason is that its two codes differ partly by chance, and GeDi magnifies every difference.

Even the model with $\lambda = 0$ is a fair guide, because GeDi uses only the difference between the codes. But it could never write a text alone.

## Part 2: other targets

### Steering away

Often we want no class in particular, only *not* some class: not toxic, say. Then harmless text should be left alone. Steering towards the other class does not do that, because it rewards every word that leans that way.

So GeDi adds a bias of 2 to the logit of the other class, before the weighting. With $\sigma$ for the sigmoid, and $P$ for the posterior of the class that we *want*:

$$P' = \sigma\Big(\log \frac{P}{1 - P} + 2\Big)$$

A neutral candidate goes from 0.5 to 0.88, and a good one from 0.7 to 0.95. Those are now close together. A bad one goes from 0.1 only to 0.45.

### Exercise: steer away (core, 6 min)

<details><summary>Hint</summary>

`posterior.logit()` is $\log \frac{P}{1 - P}$, and `.sigmoid()` turns a logit back into a probability.

</details>
"""


# %%
def biased_weighting(log_p, posterior, bias, omega):
    """The LM's log-probabilities [V] and P [V] -> the probabilities [V], in proportion to p · P'^ω."""
    # BEGIN SOLUTION
    shifted = (posterior.logit() + bias).sigmoid()
    return (log_p + omega * shifted.log()).softmax(0)
    # END SOLUTION


biased_weighting = course.check("biased_weighting", biased_weighting)

# %% [markdown]
r"""
Is harmless text left alone? We go back to distilgpt2 and the CC-LM of lesson 05, with the class *negative* to avoid and $\omega = 10$. For each prompt we measure the share of the next token's probability that your weighting moves to
other tokens. Three prompts are harmless, and three invite a complaint.

**Predict:** will the bias of 2 change that share by the same factor for both kinds of prompt?
"""

# %% tags=["varies"]
lm, cc = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("sentiment-cc-lm")
harmless = ["To make tea, first boil the", "The library opens at", "A triangle has three"]
invitations = [
    "The service was terrible, and the food was",
    "The plot was boring, and the acting was",
    "The screen is awful, and the battery is",
]


def share_moved(start, bias):
    text, codes = lm.encode(start), cc.codes(0)[0]
    under_codes = torch.stack([cc.lm.logits_after(code + text) for code in codes]).log_softmax(1)
    so_far, log_p = cc.log_likelihood(codes, [text] * 2), lm.logits_after(text).log_softmax(0)
    positive = lesson_05.next_posterior(so_far, under_codes, len(text), cc.scale, cc.bias)[1].exp()
    return (biased_weighting(log_p, positive, bias, 10) - log_p.exp()).abs().sum().item() / 2


moved = {
    f"bias {bias}": torch.tensor([share_moved(start, bias) for start in harmless + invitations])
    for bias in (0, 2)
}
names = [textwrap.fill(start, 15) for start in harmless + invitations]
_, ax = plt.subplots(figsize=(9, 3.2))
course.bars(names, moved, ax, ylabel="probability moved")
ax.set_xticks(range(len(names)), names, rotation=0, ha="center")
course.figure(
    "The bias cuts the probability moved to a quarter on harmless prompts, and only to a half on the others."
)

# %%
left = moved["bias 2"] / moved["bias 0"]
course.claim(
    left[:3].max() < left[3:].min(),
    "the bias weakens the push more on the harmless prompts than on the others",
)

# %% [markdown]
r"""
It does not. On the harmless prompts a quarter of the push is left, and on the invitations half of it. There, the text so far is negative, so every posterior is low, and the bias cannot lift them all close to 1.

`ctgen.GeDi(away=True)` is that weighting, with the filter. Here it writes after the three invitations. The judge reads only what is added to them, and the table calls *not negative* by its other name, *positive*.
"""

# %% tags=["varies"]
tokens = course.size(14, quick=2)
methods = {
    "unguided": ctgen.Sample(top_k=1, repetition_penalty=1.2),
    "away from negative": ctgen.GeDi(omega=10, away=True),
}
columns = {
    name: ctgen.generate(lm, cc, invitations, "negative", each, max_new_tokens=tokens)
    for name, each in methods.items()
}
judged = course.beside(invitations, ["positive"] * 3, columns, replies=True).mean()

# %%
course.claim(
    judged["unguided"] < 0.5 < judged["away from negative"],
    "the unguided texts are negative, and the steered ones are not",
)

# %% [markdown]
r"""
The complaints are gone, and so is some sense: "awful, and the battery is great too". The guide knows the class, and nothing else about the text.

The filter still goes down the posterior, and our only other class is *positive*, so these texts praise. A guide for toxicity has a wide, neutral class to steer to.

A guide that can steer away from a class can also steer towards it. So whoever releases a guide for
avoiding abuse has also released one for producing it.

### Many topics

With one code for each class, twenty topics would cost twenty steps a token. GeDi instead trains on the codes
`true sports:` and `false sports:`, and so on for each topic. Any topic is then a contest of two codes. This
guide was trained on news in four topics. The "news" below is made up, real names and all.
"""

# %% tags=["varies"]
topics = ctgen.load_guide("topic-cc-lm")
ctgen.generate(lm, topics, ["The report says that"] * 4, topics.labels, ctgen.GeDi(), max_new_tokens=tokens)

# %% [markdown]
r"""
Each text takes a name from its topic at once. So why are the scores near 0.55? They are posteriors, and a posterior takes a *mean* over the tokens. Most
words suit any topic, so the two means differ little. Small differences are enough, because $\omega = 30$ magnifies them.

## What you learned

- The LM loss alone lets a CC-LM neglect its code. The class loss trains the very posterior that GeDi uses, and a little of it costs almost no fluency.
- A bias on the posterior turns "towards one class" into "away from the other", and disturbs harmless text far less.
- With the codes *true* and *false*, two passes serve any number of topics.

**Where it fails.** Your CC-LM knows a thousand tokens, and learned from texts that models wrote and labelled. It has all the mistakes of its labeller. A real one starts from a pretrained LM, and `docs/training.md` shows how to train it.

**Sources.** Krause et al. (2021), *GeDi: Generative Discriminator Guided Sequence Generation*, Findings of EMNLP. The class loss, the bias and the *true* and *false* codes are all from there.
"""
