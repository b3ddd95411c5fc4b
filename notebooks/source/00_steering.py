# %% [markdown]
r"""
# 00 · Steering in five minutes

**Can a language model be made to dislike a film, without retraining it and without asking it to?**

After this lesson you can steer a model with a classifier, and you know that your machine can run the course.
It takes 10 minutes. Run the cells from the top with Shift+Enter.
"""

# %% [markdown]
r"""
## Two models

The **language model** (LM) is distilgpt2, a small relative of GPT-2. It continues a text one token at a time,
and it follows no instructions. The **guide** is a sentiment classifier. It reads a text and gives the
probability that the text is positive or negative, and it cannot write a word.

They were trained apart, on different data, and neither will change in this lesson. The first run downloads
about 620 MB.
"""

# %% tags=["varies"]
import matplotlib.pyplot as plt

import ctgen
from ctgen import course

course.start()
lm = ctgen.load_lm("distilbert/distilgpt2")
guide = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
course.report()

# %% [markdown]
r"""
If you are in a class, send those lines to your instructor. They are your set-up report.

## The model on its own

Here are three continuations of one prompt, drawn at random from the LM. The guide only watches: it colours
each token by its probability that the text so far is positive:
blue above 0.5, and red below.
"""

# %% tags=["varies"]
prompt = "I thought the movie was"
tokens = course.size(16, quick=3)

free = ctgen.generate(lm, None, [prompt] * 3, method=ctgen.Sample(), seed=[0, 1, 2], max_new_tokens=tokens)
course.coloured(lm, guide, free, "positive")

# %% [markdown]
r"""
## The model with a guide

Now we steer. Before each token, a tree search tries several short continuations, estimates how each would be
judged, and writes the token that led to the best ones. The search that we recommend is `MCTSPlus`.

Asking the classifier about every continuation is slow. So this search asks a *distilled* guide: a small model
that has learned to predict the classifier's score from the LM's own hidden states. The colours still come from
the classifier itself. Compare these two texts with the three unguided ones above.

**Predict:** how many tokens will it take before the two texts below part ways?
"""

# %% tags=["varies"]
distilled = ctgen.load_guide("sentiment-distilled")
targets = ["negative", "positive"]
steered = ctgen.generate(lm, distilled, [prompt] * 2, targets, ctgen.MCTSPlus(), max_new_tokens=tokens)
course.coloured(lm, guide, steered, "positive")

# %%
scores = [guide(prompt + result.text)[0, guide.label_index(result.target)].item() for result in steered]
course.claim(min(scores) > 0.9, "the classifier gives each text over 0.9 for its target")

# %% [markdown]
r"""
Here are the same probabilities, as curves. An unguided text drifts wherever its words take it. A guided one goes to its
side and is kept there.
"""

# %%
for result in [*steered, *free]:
    prefixes = [prompt + lm.decode(result.token_ids[:n]) for n in range(len(result.token_ids) + 1)]
    positive = guide(prefixes)[:, guide.label_index("positive")].tolist()
    colour = {None: "grey", "negative": "red", "positive": "blue"}[result.target]
    label = None if result in free[1:] else result.target or "unguided"
    plt.plot(positive, color=course.COLOURS[colour], linewidth=4 if result.target else 1, label=label)
plt.gca().set(xlabel="tokens written", ylabel="the guide's probability of positive")
plt.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()

# %% [markdown]
r"""
## What steering costs

The paper behind this course has a simpler search, PPL-MCTS, which asks the classifier itself. Each
continuation that it tries costs a **model evaluation**, which is one run of the LM or of the guide. The slider
sets the number of tries for each token. Move it down, and watch the last two columns. With a single try the
search has nothing to compare, so it takes the LM's likeliest token whatever the target is.
"""

# %% tags=["varies"]
budgets = course.size([1, 5, 15, 50], quick=[1, 5])
by_budget = {
    n: ctgen.generate(lm, guide, prompt, "negative", ctgen.PPLMCTS(iterations=n), max_new_tokens=tokens)
    for n in budgets
}
course.explore(by_budget.get, "tries a token", budgets, start=budgets[-1])

# %% [markdown]
r"""
## Your turn: the methods side by side

Search is one way to steer among several. The playground sends one prompt through those of lessons 01 to 08,
in the order in which you will build them. The first row is unguided, and the same classifier scores every row.
Type a prompt of your own and press Enter. The rows arrive one by one, over some tens of seconds on a laptop.

distilgpt2 learned from the open web and can write offensive things. Prompts about films, food and gadgets
rarely lead there.
"""

# %% tags=["varies"]
course.playground(lm, guide, "The coffee here is", "negative", tokens=course.size(12, quick=1))

# %% [markdown]
r"""
## What you learned

- A model that writes and a model that judges can be joined when the text is generated, with no training.
- Control costs model evaluations, and the methods differ widely in how many.

**Where it fails.** The score in these tables is the guide's own opinion of a text that was chosen to please
it. Try to find a prompt where the score is near 1 and you disagree. Lesson 04 brings in an independent
judge.

**Source.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL.
"""
