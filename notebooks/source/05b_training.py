# %% [markdown]
r"""
# 05b · Train a CC-LM, and steer away from a class

**GeDi reads a class from a CC-LM's predictions. What if the CC-LM has hardly noticed its code?**

This notebook goes on from lesson 05.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Training | Train a CC-LM with the class loss, say what that loss adds, and steer with your own model | 45 |
| 2. Steering away | Avoid a class, and leave harmless text alone | 15 |
"""

# %% tags=["varies"]
import re
import textwrap
from functools import cache
from itertools import product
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

We need texts with classes, and we need them in seconds. So the course's small LM for product reviews writes 4,000, and a classifier that counts words labels them. Their English is poor, but they have what
matters here: as in real reviews, only a few words depend on the class.

A CC-LM must have the tokens of the LM that it will steer. So we cut each text into distilgpt2's tokens, and keep the first 14. To stay small, our model knows only the tokens that occur: its token number $i$ is distilgpt2's token `known[i]`.
"""

# %% tags=["varies"]
lm, task, labels = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_task("amazon"), ["negative", "positive"]
starts = ["I", "This", "The", "It", "My"] * course.size(800, quick=60)
sizes = {"seed": range(len(starts)), "min_new_tokens": 17, "max_new_tokens": 17, "batch_size": 500}
samples = ctgen.generate(task.lm(), None, starts, method=ctgen.Sample(top_k=20, top_p=1), **sizes)

encoded = [lm.encode(re.sub(r"[.!]*\n", ". ", each.whole)) for each in samples]  # a new line ends a title
encoded = [text[:14] for text in encoded if len(text) >= 14]
label_probs = task.guide("oracle")([lm.decode(text) for text in encoded]).cpu()
classes = label_probs.argmax(1)
known, texts = torch.tensor(encoded).unique(return_inverse=True)

print(
    f"{len(texts):,} texts, with {len(known):,} different tokens. {classes.float().mean():.0%} are positive."
)
ranked = label_probs[:, 1].argsort()  # from the most surely negative to the most surely positive
shown = ranked[[int(share * len(ranked)) for share in (0.01, 0.05, 0.25, 0.6, 0.99)]].tolist()
rows = [(labels[classes[i]], f"{label_probs[i].max():.2f}", lm.decode(encoded[i])) for i in shown]
course.table(["class", "how sure the labeller is", "text"], rows)

# %% [markdown]
r"""
The model is a tiny recurrent network, a GRU, which reads a text one token at a time. Its first input is the code. We train on batches that have about as many negative texts as positive ones, and keep an eighth of the texts for a test.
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


def batches(count):
    return [(texts[rows], classes[rows]) for rows in (rarity.multinomial(32) for _ in range(count))]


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
We train with $\lambda$ = 1, 0.4 and 0, and test each model as a classifier and as a language model. The accuracy is the mean of the two classes' accuracies, so that guessing gets 0.5. One run can be lucky, so each setting gets five seeds.

**Predict:** as $\lambda$ falls from 1 to 0, what happens to the accuracy, and to the perplexity? The cell takes about a minute.
"""


# %% tags=["varies"]
@torch.no_grad()
def read(model, tokens):
    """Tokens [B, T] -> log p(v | code, the tokens before it), [B, codes, T, V]."""
    return torch.stack([model(tokens, code) for code in (0, 1)], 1).log_softmax(3)


def sums_of(model, tokens):
    """Tokens [B, T] -> S, [B, codes]."""
    return read(model, tokens).take_along_dim(tokens[:, None, :, None], 3).sum((2, 3))


def test(model):
    """The accuracy and the perplexity, on the texts that we kept back."""
    sums, truth = sums_of(model, texts[split:]), classes[split:]
    accuracy = sum((sums.argmax(1)[truth == c] == c).float().mean().item() for c in (0, 1)) / 2
    return accuracy, (-sums.gather(1, truth[:, None]).mean() / texts.shape[1]).exp().item()


trained, curves = {1: [], 0.4: [], 0: []}, {1: [], 0.4: [], 0: []}
for lm_weight, seed in tqdm(list(product(trained, range(course.size(5, quick=1))))):
    torch.manual_seed(seed)
    model, curve = TinyCCLM(), []
    for _ in range(3):  # we test after every 50 steps
        train_cc_lm(model, batches(course.size(50, quick=1)), lm_weight)
        curve.append(test(model))
    trained[lm_weight].append(model)
    curves[lm_weight].append(curve)
curves = {lm_weight: torch.tensor(own) for lm_weight, own in curves.items()}  # [seeds, tests, 2]

_, axes = plt.subplots(1, 2, figsize=(9, 3.3))
for (lm_weight, own), colour in zip(curves.items(), ("red", "blue", "grey")):
    for ax, measured, form in zip(axes, own.unbind(2), (".2f", ",.0f")):
        ax.plot([50, 100, 150], measured.T, color=course.COLOURS[colour], alpha=0.3, linewidth=1)
        ax.plot(
            [50, 100, 150],
            measured.mean(0),
            "o-",
            color=course.COLOURS[colour],
            label=f"λ = {lm_weight}, ends at {measured[:, -1].mean():{form}}",
        )
axes[0].set(xlabel="training steps", ylabel="the CC-LM's accuracy", title="A thin line for each seed")
axes[1].set(xlabel="training steps", ylabel="the CC-LM's perplexity", yscale="log")
axes[0].legend(loc="lower right")
axes[0].set_ylim(0.45, 0.9)
axes[1].legend()
course.figure(
    "With the class loss the accuracy rises sooner, at little cost in perplexity. With it alone, the perplexity is huge."
)

# %%
accuracy, perplexity = ({name: own[..., i].mean() for name, own in curves.items()} for i in (0, 1))
course.claim(accuracy[0.4] > accuracy[1] + 0.03, "on average, the class loss makes a better classifier")
course.claim(
    perplexity[0.4] < 1.3 * perplexity[1] < perplexity[0] / 10,
    "in a mix it costs little perplexity, and alone it ruins the LM",
)

# %% [markdown]
r"""
With the LM loss alone, the perplexity falls well, but the model is slow to notice its code. With $\lambda = 0.4$ it learns the class sooner, and its perplexity is hardly higher. (The CC-LM of lesson 05 began as a pretrained LM, and had $\lambda = 0.7$.)

With the class loss alone, the classifier learns fastest of all. But then only the *difference* between the two codes matters, and nothing asks the model to predict tokens. That model is no longer an LM. To see that, let one model of each kind write greedily, under each code.
"""


# %% tags=["varies"]
def alone(model, code):
    text = torch.zeros(1, 10, dtype=torch.long)
    for t in range(10):
        text[0, t] = model(text, code)[0, t].argmax()
    return lm.decode(known[text[0]].tolist())


course.table(["λ", *labels], [(name, alone(own[0], 0), alone(own[0], 1)) for name, own in trained.items()])

# %% [markdown]
r"""
So the last one cannot write. Can it still guide?

### Steer with your own model

Now your CC-LM guides your `gedi_loop` from lesson 05. The writer is distilgpt2, limited to the tokens that your model knows. Each of ten prompts is sampled twice for each target, and every run has the same random numbers. The five models of each setting take turns, with the usual $\omega$ of 30. The judge did not label the training texts.

First we need two small translations between the numbering of distilgpt2 and that of your model.
"""


# %% tags=["varies"]
@cache
def lm_log_probs(text):
    """distilgpt2's next token, in our model's numbering."""
    return lm.logits_after(known[list(text)].tolist()).cpu()[known].log_softmax(0)


def renumbered(prompt):
    """A prompt's tokens, in our model's numbering."""
    return torch.searchsorted(known, torch.tensor(lm.encode(prompt))).tolist()


print(
    f"'This book is' is {lm.encode('This book is')} for distilgpt2, and {renumbered('This book is')} for yours."
)

# %% [markdown]
r"""
`steered` builds the `models` that your loop expects, as in lesson 05. Your CC-LM predicts the token at each place from those before it. So to get its *next* token, we append any token, and read the prediction for that last place. The cell takes about a minute.
"""


# %% tags=["varies"]
def steered(model, prompt, target, seed):
    """With `model=None`, the LM writes alone."""
    noise = torch.Generator().manual_seed(seed)
    text = renumbered(prompt)

    def choose(probs, text):
        sharper = probs**2  # a temperature of 0.5
        sharper[text] /= 100  # a repetition penalty
        return int(sharper.multinomial(1, generator=noise))

    models = SimpleNamespace(
        lm=lambda text: lm_log_probs(tuple(text)),
        under_codes=lambda text: read(model, torch.tensor([[*text, 0]]))[0, :, -1],  # 0 holds the next place
        so_far=lambda text: sums_of(model, torch.tensor([text]))[0],
        scale=1.0,
        bias=torch.zeros(2),
        choose=choose,
        ends=lambda text: len(text) == course.size(14, quick=5),
    )
    if model is not None:
        text = lesson_05.gedi_loop(text, models, labels.index(target), 30)
    while not models.ends(text):
        text.append(choose(models.lm(text).exp(), text))
    return lm.decode(known[text].tolist()).removeprefix(prompt)


things = ["book", "movie", "product", "game", "story"][: course.size(5, quick=1)]
prompts = [start.format(thing) for thing in things for start in ("This {} is", "The {} was")]
jobs = [{"prompt": prompt, "target": target} for prompt in prompts * 2 for target in labels]
guides = {"unguided": [None], **{f"λ = {lm_weight}": own for lm_weight, own in trained.items()}}
written = {
    name: [steered(own[seed % len(own)], **job, seed=seed) for seed, job in enumerate(jobs)]
    for name, own in tqdm(guides.items())
}
firsts = {name: own[:4] for name, own in written.items()}
judged = course.beside([job["prompt"] for job in jobs[:4]], labels * 2, firsts)

# %% [markdown]
r"""
Models that trained for a few seconds steer a real LM. The figure measures all 40 texts, and below it is the paired test of lesson 04 for what the class loss adds. This time the perplexity is that of the *steered texts*, and not of the CC-LM.
"""

# %% tags=["varies"]
gpt2 = ctgen.load_lm("openai-community/gpt2")
rows = {name: [{**job, "text": text} for job, text in zip(jobs, own)] for name, own in written.items()}
reports = {name: ctgen.evaluate(own, course.judge(), gpt2) for name, own in tqdm(rows.items())}
measures = {
    "oracle_probability": "the judge's probability of the target",
    "perplexity": "perplexity, by GPT-2",
}
course.intervals(reports, measures)
course.figure("The CC-LMs with the class loss clearly steer, and those without it much less.")

paired = ctgen.evaluate(rows["λ = 0.4"], course.judge(), gpt2, against=rows["λ = 1"])["differences"]
names = {"oracle_probability": "the judge's probability", "log_perplexity": "log-perplexity"}
tests = [(name, paired[key]["difference"], paired[key]["p"]) for key, name in names.items()]
course.table(["λ = 0.4 minus λ = 1", "difference", "p"], tests)

# %%
course.claim(reports["λ = 0.4"]["accuracy"] > reports["unguided"]["accuracy"] + 0.2, "your own CC-LMs steer")

# %% [markdown]
r"""
After the same training, the mix is clearly more on target than the LM loss alone. Both of them double the perplexity of the unguided LM, and the test finds no difference between them in that.

The model with the class loss alone guides too, because GeDi uses only the difference between the codes. Here it is somewhat less on target than the mix, and costs almost no fluency. So it may be a gentler guide at the same $\omega$, and we have not compared the two at equal control. Keep the LM loss if the same model must also write, as in lesson 05.

## Part 2: steering away

Often we want no class in particular, only *not* some class: not *toxic*, say, which means insulting or abusive. Then harmless text should be left alone. Steering towards the other class does not do that, because it rewards every word that leans that way.

So GeDi gives harmless text a head start. Write $P$ for the posterior of the class that we *want*. GeDi raises that class's bias $b$ by 2. That adds 2 to the *log-odds*, $\log \frac{P}{1 - P}$, and the sigmoid $\sigma(z) = 1 / (1 + e^{-z})$ turns that back into a probability:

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
Is harmless text left alone? We go back to the CC-LM of lesson 05, with the class *negative* to avoid. For each prompt we measure the share of the next token's probability that your weighting moves to
other tokens. Three prompts are harmless, and three lead to a complaint.

A smaller $\omega$ would also disturb less, so we try that too.

**Predict:** is the bias of 2 any better than a smaller $\omega$?
"""

# %% tags=["varies"]
cc = ctgen.load_guide("sentiment-cc-lm")
harmless = ["To make tea, first boil the", "The library opens at", "A triangle has three"]
leading = [
    "The service was terrible, and the food was",
    "The plot was boring, and the acting was",
    "The screen is awful, and the battery is",
]


def share_moved(start, omega, bias):
    text, codes = lm.encode(start), cc.codes(0)[0]
    under_codes = torch.stack([cc.lm.logits_after(code + text) for code in codes]).log_softmax(1)
    so_far, log_p = cc.log_likelihood(codes, [text] * 2), lm.logits_after(text).log_softmax(0)
    positive = lesson_05.next_posterior(so_far, under_codes, len(text), cc.scale, cc.bias)[1].exp()
    return (biased_weighting(log_p, positive, bias, omega) - log_p.exp()).abs().sum().item() / 2


pushes = {"ω = 10": (10, 0), "ω = 2.5": (2.5, 0), "ω = 10, bias 2": (10, 2)}
moved = {
    name: torch.tensor([share_moved(start, *push) for start in harmless + leading])
    for name, push in pushes.items()
}
names = [textwrap.fill(start, 15) for start in harmless + leading]
_, ax = plt.subplots(figsize=(9, 3.2))
course.bars(names, moved, ax, ylabel="probability moved")
ax.set_xticks(range(len(names)), names, rotation=0, ha="center")
course.figure(
    "On harmless prompts, the bias and the small ω disturb equally little. On the others, the bias pushes harder."
)

# %%
ratio = moved["ω = 10, bias 2"] / moved["ω = 2.5"]
course.claim(
    ratio[3:].min() > ratio[:3].max(), "beside a small ω, the bias pushes harder where a complaint is coming"
)

# %% [markdown]
r"""
The bias is a little better. On the harmless prompts, it moves as little probability as $\omega = 2.5$ does. But where a complaint is coming, it pushes about a third harder than that.

That was one token. Here are whole texts, from the library. We switch its filter off with `rho=1`, since the filter would go down the posterior and so steer towards praise. First come the harmless prompts.
"""


# %% tags=["varies"]
def write(prompts, omega, bias=0):
    method = ctgen.GeDi(omega=omega, rho=1, away=True, class_bias=bias)
    results = ctgen.generate(lm, cc, prompts, "negative", method, max_new_tokens=course.size(14, quick=2))
    return [result.text for result in results]


free = write(harmless, 0)
changed = [
    ["(unchanged)" if new == old else new for new, old in zip(write(harmless, *push), free)]
    for push in pushes.values()
]
course.table(["prompt", "unguided", *pushes], zip(harmless, free, *changed))

# %% [markdown]
r"""
The full weight changes all three texts, and the two gentler pushes change fewer. Do those still stop a complaint? The judge reads only what is added to each prompt, and the table calls *not negative* by its other name, *positive*.
"""

# %% tags=["varies"]
columns = {"unguided": write(leading, 0), **{name: write(leading, *push) for name, push in pushes.items()}}
judged = course.beside(leading, ["positive"] * 3, columns, replies=True).mean()

# %%
course.claim(
    judged["unguided"] < 0.5 < judged["ω = 10, bias 2"],
    "on average, the bias of 2 still turns the complaints",
)

# %% [markdown]
r"""
With either gentle push, two complaints are gone, and the third has only become milder. So on these few texts, the small advantage of the bias does not show: a smaller $\omega$ does as well.

The complaints turn into praise, because our only other class is *positive*. A guide for toxicity has a wide, neutral class to steer to. Some sense is gone too, as in "terrible, and the food was great". The guide knows the class, and nothing else about the text.

A guide that can steer away from a class can also steer towards it. So whoever releases a guide for
avoiding abuse has also released one for producing it.

## What you learned

- With the LM loss alone, a CC-LM is slow to notice its code. The class loss trains the very posterior that GeDi uses.
- A bias on the posterior disturbs harmless text less, and still pushes against the class to avoid. A smaller weight does much the same.

**Where it fails.** Your CC-LM knows about two thousand tokens, and learned from texts that models wrote and labelled. It has all the mistakes of its labeller. A real one starts from a pretrained LM, and `docs/training.md` shows how to train it.

**Sources.** Krause et al. (2021), *GeDi: Generative Discriminator Guided Sequence Generation*, Findings of EMNLP. The class loss and the bias are both from there.
"""
