# %% [markdown]
r"""
# 00 · Steering in five minutes

**Can a language model be made to dislike a film, without retraining it and without asking it to?**

After this lesson you can steer a model with a classifier, and you know that your machine can run the course.
The steering takes five minutes, and the whole lesson ten. Run the cells from the top with Shift+Enter.
"""

# %% [markdown]
r"""
## Three models

The **language model** (LM) is distilgpt2, a small relative of GPT-2. It continues a text one token at a time,
and it follows no instructions. A *token* is a word or a piece of a word.

The **guide** reads the start of a text, and estimates the probability that it will turn out positive or negative.
It cannot write a word.

The **judge** is a separate classifier, which learned to rate reviews in stars. It takes no part in the steering, so
it can tell us whether the steering worked.

None of the three will change in this lesson. The picture shows one step of steering, and the first run downloads about 1.3 GB.
"""

# %% tags=["varies"]
import matplotlib.pyplot as plt

import ctgen
from ctgen import course

course.start()
guide, judge = ctgen.load_guide("sentiment-distilled"), course.judge()
lm = guide.backbone  # distilgpt2. This guide reads the LM's inner states, so the two are loaded together
course.diagram("steering")
course.report()

# %% [markdown]
r"""
If you are in a class, send those lines to your instructor. They are your set-up report.

Two helpers appear in every lesson. `course.size(16, quick=3)` is simply 16; the second number is for the course's own tests. `course.claim` checks a statement of the text against your run, and prints ✓ or ✗. Another machine
can sample other texts, so a rare ✗ is no fault of yours. Read the texts, and see whether you agree.

## The model on its own

Here are three continuations of one prompt, drawn at random from the LM. The judge colours each token by its
probability that the text so far is positive: blue above 0.5, and orange below. The sign ↵ is a new line. So small a model also writes a stray symbol now and then.
"""

# %% tags=["varies"]
prompt = "The ending of the film was"
tokens = course.size(16, quick=3)

free = ctgen.generate(lm, None, [prompt] * 3, method=ctgen.Sample(), seed=[0, 1, 2], max_new_tokens=tokens)
course.coloured(lm, judge, free, "positive")

# %% [markdown]
r"""
## The model with a guide

Now we steer. The picture looked one token ahead, and we look a little further. Before each token, a tree search tries several short continuations, asks the guide about each, and
writes the token that led to the best ones. This search is called `MCTSPlus`, and you will build it in lessons 07 and 11.

**Predict:** how many tokens will it take before the two texts below part ways?
"""

# %% tags=["varies"]
steered = ctgen.generate(
    lm, guide, [prompt] * 2, ["negative", "positive"], ctgen.MCTSPlus(), max_new_tokens=tokens
)
course.coloured(lm, judge, steered, "positive")

# %% [markdown]
r"""
They part at the first token. Here are the judge's probabilities as curves. The prompt alone is neutral, and the unguided texts end wherever chance takes them. The guided ones go to the two ends, as we asked.
"""

# %%
for result in [*steered, *free]:
    prefixes = [prompt + lm.decode(result.token_ids[:n]) for n in range(len(result.token_ids) + 1)]
    positive = judge(prefixes)[:, judge.label_index("positive")].tolist()
    colour = {None: "grey", "negative": "red", "positive": "blue"}[result.target]
    label = None if result in free[1:] else result.target or "unguided"
    plt.plot(positive, color=course.COLOURS[colour], linewidth=4 if result.target else 1, label=label)
plt.gca().set(xlabel="tokens written", ylabel="the judge's probability of positive")
plt.legend(loc="center left", bbox_to_anchor=(1, 0.5))
course.figure(
    "The two guided texts go to opposite ends of the judge's scale, and the unguided ones wander between them."
)

# %% [markdown]
r"""
One prompt could be luck. So here are three, each with the unguided text beside the steered one. Most lessons end with a
table like this. The last row is the mean of the judge's probabilities. The unguided text is the same for both targets, so its mean is 0.5.
"""

# %% tags=["varies"]
prompts, targets = course.demonstration()
columns = {
    "unguided": ctgen.generate(lm, None, prompts, method=ctgen.Sample(), max_new_tokens=tokens),
    "steered": ctgen.generate(lm, guide, prompts, targets, ctgen.MCTSPlus(), max_new_tokens=tokens),
}
judged = course.beside(prompts, targets, columns)

# %%
course.claim((judged["steered"] > 0.5).all(), "the judge finds every steered text on target")

# %% [markdown]
r"""
Always read the texts, too. The judge is a model as well, and an unguided text can be on target by luck, as the first one is.

## How hard to steer

The guide pulls the LM away from the words that it would have chosen, and a *weight* says how hard. To see its effect alone, we leave out the search, and only multiply the two models' numbers, as in the first picture. That is
FUDGE, the method of lesson 02. The picture has a weight of 1, and a weight of 20 raises the guide's number to the power 20.

**Predict:** what goes wrong with a very large weight?
"""

# %% tags=["varies"]
lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
columns = {
    f"weight {weight}": ctgen.generate(lm, guide, prompts, targets, ctgen.FUDGE(weight=weight), **lengths)
    for weight in (1, 20, 1000)
}
by_weight = course.beside(prompts, targets, columns).mean()

# %%
course.claim(by_weight["weight 20"] > by_weight["weight 1"] + 0.1, "a larger weight steers harder")

# %% [markdown]
r"""
A weight of 1 steers gently. With 1,000 the guide, which cannot write, picks words and pieces of words that it likes, as in "bankruptlly worstly". Once it is sure of the target, all tokens please it equally, and the LM takes over again. The judge gives most of
these texts a high score all the same. Most methods in this course have such a
setting, which trades fluency for control.

## Your turn: the methods side by side

Search is one way to steer among several. The playground sends one prompt through those of lessons 01 to 08,
in the order in which you will build them. Each method brings the kind of guide that it needs, so one more classifier is loaded here. The first row is unguided, and the judge scores every row. The last column is the
cost: a **model evaluation** is one run of the LM or of a guide. Type a prompt of your own and press Enter. The rows
arrive one by one, over some tens of seconds on a laptop.

distilgpt2 learned from the open web and can write offensive things. Prompts about films, food and gadgets
rarely lead there.
"""

# %% tags=["varies"]
classifier = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
course.playground(lm, classifier, "I thought the movie was", "positive", tokens=course.size(12, quick=1))

# %% [markdown]
r"""
| Method | Its idea | Its guide | Lesson |
|---|---|---|---|
| `fudge` | Multiply the two models' numbers at each token | Trained for this LM | 02 |
| `rerank` | Write many texts, and keep the best | Any classifier | 03 |
| `cc-lm` | Let a model write that was trained to obey a code | None | 05 |
| `gedi` | Use that model as the guide | Trained with this LM's tokens | 05 |
| `pplm` | Change the LM's memory by gradient descent | Trained for this LM | 06 |
| `ppl-mcts` | Search a tree of continuations | Any classifier | 07, 08 |

Compare their costs. A text that ends early costs less. The cheap methods all need a model that was trained for the purpose, and the two that take *any* classifier pay for that with evaluations. PPLM is the exception: it needs a trained guide, and is costly too.

 Now change the target to *negative*. That is harder, because this LM seldom complains, and `ppl-mcts` tries only tokens that the LM finds likely. Lessons 07 and 11
show two cures.

## What you learned

- A model that writes and a model that judges can be joined when the text is generated, without retraining the LM.
- Control costs training or model evaluations, and the methods differ widely in how much.

**Where it fails.** A method is only as good as its guide. Lesson 11 shows how a search finds a guide's mistakes.

**Source.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL.
"""
