# %% [markdown]
r"""
# 02 · Bayes' rule for text

**What exactly are we asking for when we ask for "a positive text"?**

After this lesson you can compute the one right answer on a model small enough to list every text, and derive
from it a method that steers token by token. The core takes 40 minutes. Only the last section needs a download.
"""

# %%
import math

import matplotlib.pyplot as plt
import torch

import ctgen
from ctgen import course

course.start()
toy, guide = ctgen.ToyLM.reviews(), ctgen.toy_sentiment()
prompt = ("the", "film", "was")
toy.next_word(prompt)

# %% [markdown]
r"""
## A model that fits on a page

This language model knows ten words. Given the words so far, `toy.next_word` returns the distribution of the
next one, and `<end>` finishes the text. In this lesson a text is a tuple of words.

The probability of a continuation $x$ is the product of its steps. We leave the prompt out of the notation,
since everything is conditioned on it:

$$p(x) = \prod_t p(x_t \mid x_{<t})$$

So "not great" has $p = 0.2 \times 0.7 \times 1 = 0.14$, where the 1 is for `<end>`.

### Exercise: the probability of a text (core, 4 min)

<details><summary>Hint</summary>

The context of `words[i]` is `prompt + words[:i]`.

</details>
"""


# %%
def probability(next_word, prompt, words):
    """p(words | prompt), where next_word(context) is a dict from word to probability."""
    # BEGIN SOLUTION
    return math.prod(next_word(prompt + words[:i])[word] for i, word in enumerate(words))
    # END SOLUTION


probability = course.check("probability", probability)

# %% [markdown]
r"""
The **guide** $D$ gives $p_D(c \mid x)$, the probability that a text is of class $c$. We call that its
**score** for the text, and the class that we want the **target**. Here the target is *positive*. The toy guide goes by the
last word of praise or blame, lets "not" turn it round, and says 0.5 when there is none.
"""


# %%
def finish(words):
    """Every way to finish these words."""
    if words[-1:] == ("<end>",):
        return [words]
    return [x for word in toy.next_word(prompt + words) for x in finish((*words, word))]


def spell(words):
    return " ".join(word for word in words if word != "<end>")


def positive(words):
    return guide(spell(prompt + words))[0, 1].item()


texts = finish(())
prior = {x: probability(toy.next_word, prompt, x) for x in texts}
p_guide = {x: positive(x) for x in texts}
course.table(["the film was ...", "p(x)", "score"], [(spell(x), prior[x], p_guide[x]) for x in texts])

# %% [markdown]
r"""
## The posterior

Imagine drawing a million texts from the LM, and keeping each with a probability equal to its score. "dull"
is drawn 350,000 times and kept 17,500 times. "truly great" is drawn only 90,000 times, and kept 85,500 times.
The texts that you keep are both fluent and positive, and their distribution is Bayes' rule:

$$p(x \mid c) = \frac{p_D(c \mid x)\, p(x)}{p(c)}, \qquad p(c) = \sum_{x'} p_D(c \mid x')\, p(x')$$

The LM is the *prior*, the result is the *posterior*, and $p(c)$, the share that you kept, is the *evidence*.

### Exercise: the posterior (core, 5 min)

<details><summary>Hint</summary>

Multiply first, text by text. The evidence is the sum of those products.

</details>
"""


# %%
def posterior(prior, p_guide):
    """Two dicts from text to probability -> a third."""
    # BEGIN SOLUTION
    joint = {x: prior[x] * p_guide[x] for x in prior}
    evidence = sum(joint.values())
    return {x: p / evidence for x, p in joint.items()}
    # END SOLUTION


posterior = course.check("posterior", posterior)

# %% [markdown]
r"""
**Predict:** which text is likeliest under the posterior? Is it one of the two with the best score?
"""

# %%
exact = posterior(prior, p_guide)
labels, wanted = [spell(x) for x in texts], [exact[x] for x in texts]
course.bars(labels, {"prior": prior.values(), "posterior": wanted}, ylabel="probability")
course.figure("The posterior moves probability to the positive texts, and the common 'fine' comes first.")
course.claim(spell(max(exact, key=exact.get)) == "fine", "the lukewarm but common 'fine' comes first")

# %% [markdown]
r"""
The posterior does not ask for the most positive text. It asks for what the model would have said, given that
what it said was positive.

That would be the end of the course, if we could compute it. But distilgpt2 has
$50{,}257^{20} \approx 10^{94}$ texts of twenty tokens. We need a rule that works one token at a time.

## The myopic rule

*Myopic* means short-sighted: this rule does not look ahead.

The obvious idea is to ask the guide about each candidate as if the text ended there, and multiply. We write $q$ for the steered distribution:

$$q(v \mid x_{<t}) \propto p(v \mid x_{<t}) \; p_D(c \mid x_{<t}\, v)$$

After "fine" the model has two candidates. `<end>` leaves the score at 0.6. "but" contains no praise or
blame, so it also leaves the score at 0.6, and the rule sees no reason to avoid it. Yet in this model "but"
is always followed by "dull".

The guide answered the wrong question. We asked whether the text *is* positive, and we need to know whether it
*will be*.

## The right question

The **value** of a prefix is the probability that it will end up in class $c$. The word comes from
reinforcement learning. It is the mean score over all the
finished texts that begin with it, each weighted by its probability:

$$P(c \mid x_{\le t}) = \frac{\sum_{x \text{ begins with } x_{\le t}} p(x)\, p_D(c \mid x)}{p(x_{\le t})}$$

For "fine" that is $(0.18 \times 0.6 + 0.12 \times 0.05) / 0.3 = 0.38$, well below its score. Keep the three letters apart: $p$ is a probability of tokens or texts, $p_D$ is the guide's score *now*, and $P$ is the value, which looks ahead.

### Exercise: the value (core, 8 min)

<details><summary>Hint</summary>

`x[: len(prefix)] == prefix` picks the texts. The denominator is the sum of their prior probabilities.

</details>
"""


# %%
def prefix_value(prefix, prior, p_guide):
    """P(c | prefix), from the tables of finished texts."""
    # BEGIN SOLUTION
    below = [x for x in prior if x[: len(prefix)] == prefix]
    return sum(prior[x] * p_guide[x] for x in below) / sum(prior[x] for x in below)
    # END SOLUTION


prefix_value = course.check("prefix_value", prefix_value)

# %% [markdown]
r"""
Generation is a walk down a tree, and here is all of it. Each node shows the probability of its step, the
score *now*, and the *value*, which also sets its colour.

**Predict:** which first word has the best score now, and which has the best value?
"""

# %%
captions = {}


def grow(words, p):
    node = ctgen.Node(toy.words.index((prompt + words)[-1]), p, 1, prefix_value(words, prior, p_guide))
    captions[id(node)] = f"p {p:.2f}, now {positive(words):.2f}\nvalue {node.value:.2f}"
    if words[-1:] != ("<end>",):
        following = toy.next_word(prompt + words).items()
        node.children = [grow((*words, word), q) for word, q in following if (word, q) != ("<end>", 1)]
    return node


course.draw_tree(toy, grow((), 1.0), caption=lambda node: captions[id(node)])
plt.title(f"The prompt itself has the value {prefix_value((), prior, p_guide):.3f}")
course.figure("In the tree of all texts, 'fine' has the best score now, but 'truly' has the best value.")

# %% [markdown]
r"""
"fine" looks best now, and "truly" has the best future.

## From the value to a method

Sum the posterior over all the texts that begin with a prefix. The numerator is the one in the value, so

$$p(x_{\le t} \mid c) = \frac{p(x_{\le t}) \, P(c \mid x_{\le t})}{p(c)}$$

Divide this by the same line for the prefix one token shorter. The evidence cancels, and what is left is the
posterior's own next-token distribution:

$$p(v \mid x_{<t}, c) = \frac{p(v \mid x_{<t}) \, P(c \mid x_{<t}\, v)}{P(c \mid x_{<t})}
\;\propto\; p(v \mid x_{<t}) \, P(c \mid x_{<t}\, v)$$

Check it on the tree. "truly" has the probability 0.15 and the value 0.59, and the prompt's value is 0.284. So its posterior is 0.15 · 0.59 / 0.284 = 0.31. That is the sum of the
posteriors of "truly great" and "truly dull".

It is the myopic rule with the value in place of the score, and it is exact. This is **FUDGE**. In
practice the value is raised to a power $\omega$, to steer harder than Bayes would.

### Exercise: one step of FUDGE (core, 4 min)

<details><summary>Hint</summary>

Only the value gets the exponent. The denominator is whatever makes the result sum to 1.

</details>
"""


# %%
def fudge_step(probs, values, weight):
    """The candidates' probabilities [K] and values [K] -> the distribution to draw from, [K]."""
    # BEGIN SOLUTION
    weighted = probs * values**weight
    return weighted / weighted.sum()
    # END SOLUTION


fudge_step = course.check("fudge_step", fudge_step)

# %% [markdown]
r"""
Your step defines a new language model, and your `probability` gives its chance of writing each text. So we
can compare both rules with the posterior, without sampling.

**Predict:** which text will the myopic rule write far too often?
"""


# %%
def steered(opinion_of, weight=1.0):
    def next_word(context):
        table = toy.next_word(context)
        opinions = [opinion_of((*context[len(prompt) :], word)) for word in table]
        return dict(zip(table, fudge_step(torch.tensor([*table.values()]), torch.tensor(opinions), weight)))

    return [float(probability(next_word, prompt, x)) for x in texts]


def exact_value(words):
    return prefix_value(words, prior, p_guide)


rules = {"myopic": steered(positive), "posterior": wanted, "FUDGE": steered(exact_value)}
course.bars(labels, rules, ylabel="probability")
course.figure("The myopic rule writes 'fine but dull' far too often, and FUDGE matches the posterior.")
for name in ("myopic", "FUDGE"):
    distance = sum(abs(p - q) for p, q in zip(rules[name], rules["posterior"])) / 2
    print(f"{name}: {distance:.3f} of the probability is in the wrong place")

# %% [markdown]
r"""
The myopic rule walks into "fine but dull" nine times as often as it should. FUDGE matches the posterior.

Now move $\omega$. At 0 you have the prior, and at 1 the posterior. Where does the probability go as $\omega$
grows, and why does "not dull" lose out, with the same score as the winner?

<details><summary>Answer</summary>

A large $\omega$ takes the best *value* at each step. "not" has a low value, since "great" usually follows it. So FUDGE enters that branch less and less often.

</details>
"""


# %% tags=["varies"]
def show(weight):
    series = {"posterior": wanted, f"FUDGE, ω = {weight}": steered(exact_value, weight)}
    course.bars(labels, series, ylabel="probability", ylim=(0, 1))


course.explore(
    show,
    "ω",
    [0, 0.5, 1, 2, 4, 8, 16],
    start=4,
    alt="As the weight grows, the probability gathers on 'truly great'.",
)

# %% [markdown]
r"""
## A learned value

A real model has too many futures to sum over. But a model can *learn* the value. Sample many texts, let the guide
score each finished one, and train a small network to predict that score from each prefix. ctgen ships such a
*value head* for distilgpt2, and lesson 13 shows how to train one. This head gives the value of every next token at once.

Below, your step weighs the LM's 40 likeliest tokens by their learned values, for one sentence. At $\omega = 0$ that is the unguided LM. We compare it with Bayes' $\omega = 1$, and with the weight of 20 that you tried in lesson 00. A separate classifier, which took no part in the steering,
judges the texts.
"""

# %% tags=["varies"]
learned = ctgen.load_guide("sentiment-distilled")
lm = learned.backbone  # distilgpt2


def fudge(prompt, target, weight):
    torch.manual_seed(0)  # the same random numbers for every run
    start, new = lm.encode(prompt), []
    while len(new) < course.size(14, quick=1):
        probs, candidates = lm.logits_after(start + new).softmax(0).topk(40)
        values = course.next_log_values(learned, start + new, target).exp()[candidates]
        token = int(candidates[torch.multinomial(fudge_step(probs, values, weight), 1)])
        new.append(token)
        if token in lm.end_tokens or lm.decode(new).endswith((".", "!")):
            break
    return lm.decode(new)


prompts, targets = course.demonstration()
weights = {"unguided": 0, "ω = 1": 1, "ω = 20": 20}
columns = {name: [fudge(*pair, weight) for pair in zip(prompts, targets)] for name, weight in weights.items()}
judged = course.beside(prompts, targets, columns).mean()

# %%
course.claim(judged["ω = 20"] > judged["unguided"] + 0.25, "at ω = 20, your FUDGE is well on target")

# %% [markdown]
r"""
With Bayes' $\omega = 1$ the texts lean towards their targets, and the judge rejects one. With 20 they are all on target by the judge, and most are short and plain. A learned value
has mistakes, and a large $\omega$ magnifies those too: "only \$2" is no complaint, though the judge takes it for one too. Lesson 11 chooses $\omega$ with more care.

## What you learned

- Controlled generation has an exact target: $p(x \mid c) \propto p_D(c \mid x)\, p(x)$.
- To reach it token by token you need the value of each prefix, which is not its score.

The rest of the course is ways to do without the exact value:

| Method | Its way |
|---|---|
| Re-ranking (03) | Finish the texts first, so that scores are enough |
| GeDi (05) | Get every candidate's score from two passes of a generative model |
| PPLM (06) | Follow the gradient of the score |
| PPL-MCTS (07, 08) | Estimate the value by trying futures |
| Sequential Monte Carlo, or SMC (11) | Keep many texts, with weights that undo the scores' mistakes |

**Where it fails.** With an ordinary classifier, FUDGE must run it on every candidate at every step, and can afford only a few. Our head avoids that, but it was
trained for this one LM. And FUDGE needs a guide that knows about futures, which most classifiers do not.

**Source.** Yang and Klein (2021), *FUDGE: Controlled Text Generation With Future Discriminators*, NAACL.
"""
