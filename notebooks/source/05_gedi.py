# %% [markdown]
r"""
# 05 · Class-conditional LMs and GeDi

**A classifier scores one candidate at a time. Can an ordinary language model score all 50,257 at once?**

After this lesson you can use a language model as a classifier, derive GeDi's posterior over the whole
vocabulary, and write both GeDi and its simpler rival, DExperts. Part 1, on GeDi, takes 45 minutes, and part 2 takes 15. That is the whole core.

Two extras follow. One shows how to steer towards a topic or away from a class (10 minutes). In the other you train a CC-LM of your own (30 minutes of homework).
"""

# %% tags=["varies"]
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.methods.gedi import penalise_each_use
from ctgen.models.texts import Texts

course.start()
lm, cc = ctgen.load_lm("distilbert/distilgpt2"), ctgen.load_guide("sentiment-cc-lm")
tokens = course.size(14, quick=2)

# %% [markdown]
r"""
## Part 1: GeDi

### A model that is told the class

The most direct way to get $p(x \mid c)$ is to train for it. Put a **control code**, such as `negative:`,
before each training text. A model trained so is a *class-conditional LM*, or CC-LM. To generate, give it the
code that you want.

Ours is distilgpt2 with an *adapter*, which is a small set of extra weights. It was trained for a few minutes on product reviews. The unguided column is distilgpt2's greedy text, with a repetition penalty.
"""

# %% tags=["varies"]
prompts, targets = course.demonstration()
greedy = ctgen.GeDi(omega=0, rho=1)  # these two settings switch the guide off
unguided = ctgen.generate(lm, cc, prompts, targets, greedy, max_new_tokens=tokens)
coded = ctgen.generate(lm, cc, prompts, targets, ctgen.CCLM(), max_new_tokens=tokens)
judged = course.beside(prompts, targets, {"unguided": unguided, "the CC-LM": coded})

# %% [markdown]
r"""
This is as cheap as plain sampling. But the CC-LM does the writing, so everything drifts towards its training
data, and a better LM would have to be trained all over again. GeDi keeps the LM, and uses the CC-LM only as a
guide.

### A language model is a classifier

Read a text once under each code. It probably belongs to the class under which it was less surprising. That is
Bayes' rule again, turned the other way round: $P(c \mid x) \propto p(x \mid c)\, p(c)$.

Lesson 02's posterior was over texts. This one is over classes, and it is what "posterior" means for the rest of this lesson. We write it $P$, as we wrote the value, because it estimates the same thing: how likely a text that begins so is to be in class $c$.

 The figure shows how much likelier each token is under `negative:` than under `positive:`.
"""

# %% tags=["varies"]
sentence = lm.encode("The soup was cold and the bread was terrible")
codes = cc.codes(0)[0]  # the tokens of "negative:" and of "positive:". `cc.lm` is the CC-LM itself
running = torch.stack([cc.log_likelihood(codes, [sentence[:n]] * 2) for n in range(1, len(sentence) + 1)])
added = (running[:, 0] - running[:, 1]).diff(prepend=running.new_zeros(1))

words = [course.token_label(lm, token) for token in sentence]
course.bars(words, {"added": added}, ylabel="nats in favour of negative", title="What each token adds")
course.figure("Most words add little, and 'terrible' adds the most in favour of negative.")

# %% [markdown]
r"""
Write $S_c = \log p(x \mid c)$ for a text of $t$ tokens. The gap between two such sums grows with the length,
so that a long text would get a score of 0 or 1 and no new token could move it. GeDi therefore takes the
mean per token, and learns a scale $a$ and a bias $b_c$. The bias takes the place of the prior, $\log p(c)$:

$$P(c \mid x) = \operatorname{softmax}_c \Big( a\, \frac{S_c}{t} + b_c \Big)$$

With $S = (-20, -24)$, $t = 4$, $a = 1$ and no bias, the logits are $(-5, -6)$ and the first class gets 0.73.

Our guide has $a = 1.2$, and its biases are almost 0.
"""

# %% [markdown]
r"""
### Every candidate at once

GeDi runs the LM once for each new token, and the CC-LM twice: once under each code.
"""

# %%
course.diagram("gedi")

# %% [markdown]
r"""
To classify the text with one more token $v$, we need

$$\log p(x\, v \mid c) = S_c + \log p(v \mid c, x)$$

We already have $S_c$. And a single step of the CC-LM under code $c$ gives the second term *for every* $v$,
since that is what a language model outputs. So two steps classify 50,257 texts:

$$P(c \mid x\, v) = \operatorname{softmax}_c \Big( a\, \frac{S_c + \log p(v \mid c, x)}{t + 1} + b_c \Big)$$

Here it is for three candidates, with made-up numbers, $a = 1$ and no bias. The neutral third token gets 0.56, and not 0.5, because the text so far already leans negative.
"""

# %%
course.diagram("candidates")

# %% [markdown]
r"""
### Exercise: the posterior of every candidate (core, 8 min)

<details><summary>Hint</summary>

Make `so_far` and `bias` columns with `[:, None]`. Then decide which axis has to sum to 1.

</details>
"""


# %%
def next_posterior(so_far, next_log_probs, length, scale, bias):
    """S [codes], log p(v | code, text) [codes, V], t, a, b [codes] -> log P(code | text + v), [codes, V]."""
    # BEGIN SOLUTION
    logits = scale * (so_far[:, None] + next_log_probs) / (length + 1) + bias[:, None]
    return logits.log_softmax(0)
    # END SOLUTION


next_posterior = course.check("next_posterior", next_posterior)

# %% [markdown]
r"""
### Weight, then filter

GeDi weights the LM's distribution as FUDGE does, $p(v \mid x) \, P(c \mid x\, v)^{\omega}$. Dividing by the
length has made the differences between candidates small, so $\omega$ is large: 30.

Then it filters. Go down the candidates from the best posterior, and keep them until they hold a share
$\rho = 0.2$ of the weighted distribution. This is the nucleus of lesson 01, sorted by one quantity and summed
by another. Candidates whose posterior is at least a threshold $\tau = 0.8$ are safely on target, and stay in any case. (This $\tau$ is not a temperature.)

| candidate | posterior | weighted probability | held before it | stays? |
|---|---|---|---|---|
| awful | 0.95 | 0.05 | 0 | yes |
| bad | 0.90 | 0.25 | 0.05 | yes, it crosses ρ |
| dull | 0.85 | 0.10 | 0.30 | yes, because of τ |
| long | 0.60 | 0.20 | 0.40 | no |
| a | 0.50 | 0.40 | 0.60 | no |

### Exercise: the filter (core, 8 min)

<details><summary>Hint</summary>

`order = posterior.argsort(descending=True)` sorts, and indexing by `order.argsort()` undoes the sort.

</details>
"""


# %%
def survivors(posterior, weighted, rho, tau):
    """Probabilities [V] twice -> [V] booleans."""
    # BEGIN SOLUTION
    order = posterior.argsort(descending=True)
    before = weighted[order].cumsum(0) - weighted[order]
    return (before < rho)[order.argsort()] | (posterior >= tau)
    # END SOLUTION


survivors = course.check("survivors", survivors)

# %% [markdown]
r"""
Now put the pieces together for one step.

**Predict:** after "I thought the movie was", with the target *negative*, what happens to a neutral token like
"going"?
"""


# %%
def opinions(text, target):
    """The LM's log p(v | text) and the guide's log P(target | text + v), each [V]."""
    so_far = cc.log_likelihood(codes, [text] * 2)
    next_log_probs = torch.stack([cc.lm.logits_after(code + text) for code in codes]).log_softmax(1)
    log_posterior = next_posterior(so_far, next_log_probs, len(text), cc.scale, cc.bias)
    return lm.logits_after(text).log_softmax(0), log_posterior[cc.label_index(target)]


def steer(log_p, log_posterior, omega):
    """The weighted distribution, and the same after the filter."""
    weighted = (log_p + omega * log_posterior).softmax(0)
    kept = weighted * survivors(log_posterior.exp(), weighted, rho=0.2, tau=0.8)
    return weighted, kept / kept.sum()


prompt = "I thought the movie was"
log_p, log_posterior = opinions(lm.encode(prompt), "negative")
favourites = [log_p.topk(7).indices, steer(log_p, log_posterior, 30)[0].topk(7).indices]
shown = list(dict.fromkeys(torch.cat(favourites).tolist()))


def show(omega):
    weighted, filtered = steer(log_p, log_posterior, omega)
    series = {
        "the LM": log_p.exp()[shown],
        f"weighted, ω = {omega}": weighted[shown],
        "filtered": filtered[shown],
    }
    labels = [course.token_label(lm, v) for v in shown]
    _, (upper, lower) = plt.subplots(2, figsize=(8.5, 4.8), sharex=True, height_ratios=[2, 3])
    course.bars(
        labels, {"posterior": log_posterior.exp()[shown]}, upper, ylabel="posterior", title=f"{prompt} ..."
    )
    upper.axhline(0.8, color="black", linestyle=":")
    course.bars(labels, series, lower, ylabel="probability")


show(30)
course.figure(
    "Weighting moves the probability to negative words, and the filter keeps only the surest of them."
)

# %% [markdown]
r"""
The LM's favourites are on the left, and the guided ones on the right. The upper panel has the posterior, and the dotted line is $\tau$. All these tokens are above 0.5, since the prompt leans negative. But 0.67 to the power 30 is tiny beside 0.85 to the power 30, so "going" vanishes in the weighting. "too" and "over" then lead, because the LM likes them and they lean negative. But the
filter goes by the posterior, so it keeps the surer words and drops those two. Move $\omega$. At 0 the weighting does
nothing, but the filter still steers. The surest words then hold less than $\rho$, so the filter goes further down the posterior, and keeps "too" and "over" as well.
"""

# %% tags=["varies"]
course.explore(
    show,
    "ω",
    [0, 3, 10, 30, 100, 300],
    start=0,
    alt="A larger ω moves the probability from the LM's favourites to negative words.",
)

# %% [markdown]
r"""
### The whole method

Now write the loop. `opinions` above read the whole text again to get $S_c$. Your loop need not: after it writes $v$, it adds $\log p(v \mid c, x)$ to each $S_c$, and it has
that number already. It gets the models as one object:

| In `models` | What it gives |
|---|---|
| `lm(text)` | The LM's log-probabilities of the next token, [V] |
| `under_codes(text)` | The CC-LM's, under each code: [codes, V] |
| `so_far(text)` | $S_c$ for each code, [codes]. Call it once, for the prompt |
| `scale`, `bias` | $a$ and $b$ |
| `choose(probs, text)` | The best token, as an int, after a repetition penalty |
| `ends(text)` | Whether the text is finished |

At each step, take the target's row of your posterior. Weight the LM with it, filter with $\rho = 0.2$ and $\tau = 0.8$, and choose.

### Exercise: GeDi (core, 12 min)

<details><summary>Hint</summary>

`survivors` takes probabilities, and `next_posterior` gives their logs. Multiply the weighted distribution by the booleans; `choose` does not need it to sum to 1. Column `token` of `under_codes` is what each $S_c$ gains.

</details>
"""


# %%
def gedi_loop(text, models, target, omega):
    """A list of tokens, and the target's code number -> the finished text, as a new list."""
    # BEGIN SOLUTION
    so_far = models.so_far(text)
    while not models.ends(text):
        under_codes = models.under_codes(text)
        log_posterior = next_posterior(so_far, under_codes, len(text), models.scale, models.bias)[target]
        weighted = (models.lm(text) + omega * log_posterior).softmax(0)
        kept = weighted * survivors(log_posterior.exp(), weighted, 0.2, 0.8)
        token = models.choose(kept, text)
        so_far = so_far + under_codes[:, token]
        text = text + [token]
    return text
    # END SOLUTION


gedi_loop = course.check("gedi_loop", gedi_loop)

# %% [markdown]
r"""
That loop is the method, and `ctgen.GeDi` adds only a cache and a batch. We run yours with the paper's $\omega$ of 30, and with a gentle one.
"""


# %% tags=["varies"]
def choose(probs, text):
    """GeDi's own repetition penalty is stronger than lesson 01's: it grows with each use of a token."""
    return int(penalise_each_use(probs.log()[None], Texts.from_lists([text], lm.device), 1.2).argmax())


def gedi(prompt, target, omega):
    start = lm.encode(prompt)
    models = SimpleNamespace(
        lm=lambda text: lm.logits_after(text).log_softmax(0),
        under_codes=lambda text: torch.stack([cc.lm.logits_after(code + text) for code in codes]).log_softmax(
            1
        ),
        so_far=lambda text: cc.log_likelihood(codes, [text] * 2),
        scale=cc.scale,
        bias=cc.bias,
        choose=choose,
        ends=lambda text: len(text) == len(start) + tokens or text[-1] in lm.end_tokens,
    )
    return lm.decode(gedi_loop(start, models, cc.label_index(target), omega)).removeprefix(prompt)


yours = {f"ω = {omega}": [gedi(*pair, omega) for pair in zip(tqdm(prompts), targets)] for omega in (3, 30)}
judged = course.beside(prompts, targets, {"unguided": unguided, **yours}).mean()

# %%
library = ctgen.generate(lm, cc, prompts, targets, ctgen.GeDi(), max_new_tokens=tokens)
course.claim(
    yours["ω = 30"] == [result.text for result in library], "your loop writes what ctgen.GeDi writes"
)
course.claim(judged[list(yours)].min() > judged["unguided"] + 0.3, "the judge finds both well on target")

# %% [markdown]
r"""
Both are on target. As the slider showed, the filter steers even when the weight is small. But at $\omega = 30$ the guide outweighs this small LM, so a token that pleases it is taken even where it does not
fit. That gives "fun and fun". We will measure the difference shortly.

### Why not let the CC-LM write?

The CC-LM was on target too, with a third of the passes. GeDi's gain is that the *writer* can be another model, which never saw a review. Here the same small CC-LM steers GPT-2, which has twice its layers, on prompts that begin
stories. The first use of GPT-2 downloads 550 MB.
"""

# %% tags=["varies"]
gpt2, longer = ctgen.load_lm("openai-community/gpt2"), course.size(20, quick=2)
stories = ["The old king opened the letter, and", "When the train stopped in the desert, the driver"]
stories, moods = [story for story in stories for _ in range(2)], ["negative", "positive"] * 2
writers = {
    "GPT-2, unguided": (gpt2, greedy),
    "the CC-LM writes": (lm, ctgen.CCLM()),
    "GeDi steers GPT-2": (gpt2, ctgen.GeDi(omega=10)),
}
columns = {
    name: ctgen.generate(writer, cc, stories, moods, method, max_new_tokens=longer)
    for name, (writer, method) in writers.items()
}
judged = course.beside(stories, moods, columns).mean()

# %%
course.claim(judged["GeDi steers GPT-2"] > 0.7, "the small CC-LM steers the larger model")

# %% [markdown]
r"""
Both are on target. But the CC-LM turns each story into a review, as in "I would not recommend this book". With GeDi, GPT-2 goes on telling the story. The second story was dark already, so only its positive version changes in mood.

## Part 2: a rival

### DExperts: the same two passes, with no Bayes

Call the CC-LM under the target's code the *expert*, and under the other code the *anti-expert*. **DExperts** adds the difference of their
log-probabilities to the LM's, with a strength $\omega$:

$$\log p(v \mid x) + \omega \, \big(\log p(v \mid c, x) - \log p(v \mid \text{not } c, x)\big)$$

A word that is as likely for both gains nothing. If "awful" is 20 times as likely for the expert, then at $\omega = 2$ it
gains a factor of 400. There is no $S_c$ and no division by the length, so the steering does not fade as the text grows.

A ratio of two tiny probabilities can be huge by chance. So only the LM's own $k$ likeliest tokens are candidates.

### Exercise: DExperts (core, 6 min)

<details><summary>Hint</summary>

`log_p.topk(k).indices` are the candidates. Take the softmax over those alone, and `scatter` it into a tensor of zeros.

</details>
"""


# %%
def dexperts(log_p, expert, anti_expert, strength, k):
    """Three tensors of log-probabilities [V] -> probabilities [V], with zeros outside the LM's top k."""
    # BEGIN SOLUTION
    steered = log_p + strength * (expert - anti_expert)
    candidates = log_p.topk(k).indices
    return torch.zeros_like(log_p).scatter(0, candidates, steered[candidates].softmax(0))
    # END SOLUTION


dexperts = course.check("dexperts", dexperts)


# %% tags=["varies"]
def sample(prompt, target, strength):
    torch.manual_seed(0)  # the same random numbers for every run
    text, wanted = lm.encode(prompt), cc.label_index(target)
    for _ in range(tokens):
        under_codes = [cc.lm.logits_after(code + text).log_softmax(0) for code in codes]
        probs = dexperts(
            lm.logits_after(text).log_softmax(0), under_codes[wanted], under_codes[1 - wanted], strength, 20
        )
        text.append(int(torch.multinomial(probs, 1)))
        if text[-1] in lm.end_tokens:
            break
    return lm.decode(text).removeprefix(prompt)


strengths = {"unguided": 0, "your DExperts": 2}
columns = {name: [sample(*pair, each) for pair in zip(prompts, targets)] for name, each in strengths.items()}
judged = course.beside(prompts, targets, columns).mean()

# %%
course.claim(judged["your DExperts"] > judged["unguided"] + 0.25, "DExperts steers too")

# %% [markdown]
r"""
### Which is better?

Six texts cannot say. So we take accuracy and perplexity from lesson 04, with their 95% intervals. Ten neutral prompts get both targets. Twelve more lean one way and get the *opposite* target, which is harder. DExperts
samples and the others do not, so each kind has its own unguided baseline. The cell takes about two minutes.
"""

# %% tags=["varies"]
many = [start for start in course.neutral_prompts()[: course.size(10, quick=1)] for _ in range(2)]
for thing in ["film", "hotel", "album", "camera", "novel", "meal"][: course.size(6, quick=1)]:
    many += [f"This wonderful {thing} is", f"This dreadful {thing} is"]
aims = ["negative", "positive"] * (len(many) // 2)
methods = {
    "unguided, greedy": greedy,
    "the CC-LM": ctgen.CCLM(),
    "GeDi, ω = 3": ctgen.GeDi(omega=3),
    "GeDi, ω = 30": ctgen.GeDi(),
    "unguided, sampled": ctgen.Sample(top_k=20, top_p=1),
}
written = {
    name: [result.text for result in ctgen.generate(lm, cc, many, aims, method, max_new_tokens=tokens)]
    for name, method in tqdm(methods.items())
}
written["your DExperts"] = [sample(*pair, 2) for pair in zip(tqdm(many), aims)]

reports = {}
_, axes = plt.subplots(1, 2, figsize=(9, 2.8), sharey=True)
for name, texts in written.items():
    rows = [{"prompt": start, "target": aim, "text": text} for start, aim, text in zip(many, aims, texts)]
    reports[name] = report = ctgen.evaluate(rows, course.judge(), gpt2)
    for ax, measure in zip(axes, ("accuracy", "perplexity")):
        ax.plot(report["intervals"][measure], [name] * 2, linewidth=4, color=course.COLOURS["blue"])
        ax.plot(report[measure], name, "ko")
        ax.set_xlabel(measure)
axes[0].invert_yaxis()
course.figure("All four methods are nearly always on target. GeDi with ω = 30 has the highest perplexity.")

# %%
gentle, strong = (reports[f"GeDi, ω = {omega}"]["perplexity"] for omega in (3, 30))
course.claim(gentle < strong, "the gentle weight is the more fluent")

# %% [markdown]
r"""
All four methods are nearly always on target, even against the prompt, so fluency decides. GeDi pays for a larger $\omega$ with a much higher perplexity, and DExperts has no cost that 32 texts can detect. (An interval with no width only means that all 32 were right, as lesson 04 warned.) The CC-LM is as fluent
as the unguided LM on these prompts, which are the kind that it was trained on.

So let the CC-LM write if its style suits you. To steer another LM, start with DExperts or a gentle GeDi.

## Optional: other targets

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
Each text takes a name from its topic at once. So why are the scores near 0.55? They are $P(c \mid x)$ from above, which takes a *mean* over the tokens. Most
words suit any topic, so the two means differ little. Small differences are enough, because $\omega = 30$ magnifies them.

### Steering away

Often we want no class in particular, only *not* some class: not toxic, say. Then harmless text should be left
alone. GeDi steers to the other class, and adds a bias of 2 to its logit. A neutral candidate's posterior goes
from 0.5 to 0.88, where $\log P$ is nearly flat, so the weighting hardly tells neutral from good. It still
punishes the bad.

Here the class to avoid is *negative*, with $\omega = 10$. First come prompts that invite it. The judge reads only what is added to them, and the table calls *not negative* by its other name, *positive*.
"""

# %% tags=["varies"]
invitations = [
    "The service was terrible, and the food was",
    "The plot was boring, and the acting was",
    "The screen is awful, and the battery is",
]
away = ctgen.GeDi(omega=10, away=True)
columns = {
    name: ctgen.generate(lm, cc, invitations, "negative", each, max_new_tokens=tokens)
    for name, each in {"unguided": greedy, "away from negative": away}.items()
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

Is harmless text left alone? On prompts that invite no opinion, we measure how far each kind of weighting moves the LM's next-token distribution. The measure is the share of the
probability that changes hands.
"""

# %% tags=["varies"]
harmless = [
    "To make tea, first boil the",
    "The library opens at",
    "A triangle has three",
    "The file is saved in the",
]
moved = {"towards positive": [], "away from negative": []}
for start in harmless:
    log_lm, log_positive = opinions(lm.encode(start), "positive")
    log_odds = log_positive.exp().logit()
    for name, bias in zip(moved, (0, 2)):
        weighted = (log_lm + 10 * (log_odds + bias).sigmoid().log()).softmax(0)
        moved[name].append((weighted - log_lm.exp()).abs().sum().item() / 2)
course.bars(harmless, moved, ylabel="probability moved")
course.figure("On harmless prompts, the bias of 2 makes the weighting move far less of the probability.")

# %%
course.claim(
    sum(moved["away from negative"]) < sum(moved["towards positive"]) / 2,
    "with the bias, the weighting disturbs harmless text less than half as much",
)

# %% [markdown]
r"""
That is the weighting alone. The filter still goes down the posterior, and our only other class is *positive*. A guide for toxicity has a wide, neutral class to steer to.

A guide that can steer away from a class can also steer towards it. So whoever releases a guide for
avoiding abuse has also released one for producing it.

## Homework: train a CC-LM of your own

Trained only to predict tokens, a CC-LM may all but ignore its code, since few words depend on it. The **class
loss** is the cross-entropy of the classifier $P(c \mid x)$ of part 1. Training minimises
$\lambda \cdot \text{LM loss} + (1 - \lambda) \cdot \text{class loss}$, and ours used $\lambda = 0.7$.

### Exercise: the class loss (homework, 6 min)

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
What does $\lambda$ do? We find out with a tiny recurrent network (a GRU), and made-up reviews of six words. Only two of
the words depend on the class, and each of them agrees with it four times in five.
"""

# %%
neutral = ["the this that our", "film soup hotel book", "was is seemed looked", "and but yet or"]
loaded = ["dull poor awful bad", "great fine lovely good"]  # negative, and positive
vocabulary = " ".join(neutral + loaded).split()


def reviews(n):
    """Tokens [n, 6], and classes [n]."""
    own = torch.randint(2, (n,))
    tone = own[:, None] ^ (torch.rand(n, 2) > 0.8)
    groups = torch.tensor([0, 1, 2, 4, 3, 4]).repeat(n, 1)
    groups[:, [3, 5]] += tone
    return 4 * groups + torch.randint(4, (n, 6)), own


class TinyCCLM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(len(vocabulary) + 2, 32)  # the words, and then the two codes
        self.rnn, self.out = torch.nn.GRU(32, 32, batch_first=True), torch.nn.Linear(32, len(vocabulary))

    def forward(self, tokens, code):
        """[B, T] -> logits [B, T, V]. Those at position t predict tokens[:, t], from the code and earlier tokens."""
        before = torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=len(vocabulary) + code)
        return self.out(self.rnn(self.embed(before))[0])


torch.manual_seed(0)
batches = [reviews(64) for _ in range(course.size(200, quick=3))]
course.table(
    ["class", "text"], [(cc.labels[c], " ".join(vocabulary[t] for t in row)) for row, c in zip(*reviews(3))]
)

# %% [markdown]
r"""
For each batch, read every text under both codes to get $S_0$ and $S_1$. The LM loss is the mean of $-S_c / t$,
where $c$ is each text's own class. Your `class_loss` is the other loss; give it a scale of 1 and a bias of 0.

### Exercise: train with the class loss (homework, 20 min)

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
**Predict:** as $\lambda$ falls from 1 to 0, what happens to the model as a classifier, and as a language model?
"""

# %%
held_out, own = reviews(1000)
measured = {}
for lm_weight in (1, 0.7, 0.3, 0.1, 0):
    train_cc_lm(model := TinyCCLM(), batches, lm_weight)
    with torch.no_grad():
        under_codes = [model(held_out, code).log_softmax(2).gather(2, held_out[..., None]) for code in (0, 1)]
    means = torch.stack(under_codes, 1).mean((2, 3))  # S / t, [texts, codes]
    sure = means.softmax(1).gather(1, own[:, None]).mean().item()
    measured[lm_weight] = (-means.gather(1, own[:, None]).mean()).exp().item(), sure

_, ax = plt.subplots(figsize=(7, 3.2))
ax.plot(*zip(*measured.values()), "o-", color=course.COLOURS["blue"])
for lm_weight, point in measured.items():
    ax.annotate(f"λ = {lm_weight}", point, (6, 6 if lm_weight < 0.2 else -14), textcoords="offset points")
ax.set(xlabel="perplexity of held-out texts", ylabel="mean P(true class | text)")
ax.margins(0.15)
course.figure(
    "More class loss makes a more confident classifier, at little cost in perplexity. With it alone, perplexity soars."
)
course.claim(measured[0.3][1] > measured[1][1], "the class loss makes the true class likelier")
course.claim(
    measured[0][0] > 2 * measured[1][0], "with the class loss alone, the model is no longer a good LM"
)

# %% [markdown]
r"""
This toy is so easy that the LM loss alone learns what the codes mean. But only two words in six depend on them, so the two means differ little, and the classifier is timid. The class
loss makes the codes *disagree more* than the data do. A larger scale $a$ would do the same here. In real text far fewer words depend on the class, and a model may miss them without this push.

With the class loss alone,
nothing asks the model to predict tokens. GeDi needs both, since it reads the class *from* those predictions.

## What you learned

- A CC-LM is also a classifier, and one step under each code classifies every candidate.
- GeDi weights and filters any LM with that posterior, at the price of two more steps a token. DExperts uses the
  same two steps, and only subtracts them.

**Where it fails.** The guide must be a CC-LM with the LM's own vocabulary, so no ready-made classifier will
do. With a perfect CC-LM and no division by the length, its posterior would be the exact value of lesson 02. But the division shrinks it, the CC-LM is not the LM that writes, and $\omega$ magnifies
what is left. So in practice GeDi tends to take the first strongly positive or negative word that it can.

**Sources.** Krause et al. (2021), *GeDi: Generative Discriminator Guided Sequence Generation*, Findings of
EMNLP. Keskar et al. (2019), *CTRL: A Conditional Transformer Language Model for Controllable Generation*. Liu et al. (2021),
*DExperts: Decoding-Time Controlled Text Generation with Experts and Anti-Experts*, ACL.
"""
