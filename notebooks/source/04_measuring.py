# %% [markdown]
r"""
# 04 · Measuring control

**A method reports 100% accuracy. Is it any good?**

After this lesson you can compute the three numbers by which steering methods are compared, win each of them
with a worthless generator, and put an interval on a result. The core takes 50 minutes.
"""

# %% tags=["varies"]
import random

import matplotlib.pyplot as plt
import numpy as np
import torch
from IPython.display import display

import ctgen
from ctgen import course
from ctgen.evaluation.diversity import self_bleu, words_of

course.start()
lm = ctgen.load_lm("distilbert/distilgpt2")
guide = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
oracle, oracle_lm = course.judge(), ctgen.load_lm("openai-community/gpt2")
course.diagram("judges")

# %% [markdown]
r"""
## Independent judges

A steering method searches for texts that its guide likes. If the guide makes a mistake, the search will find that
mistake, and the guide will report a success. So we measure with two **oracles**, which are models that take no
part in generation. One is the judge of the earlier lessons. It learned from product reviews, where the guide learned from
film reviews. The other is GPT-2, a larger LM than the one that writes. (distilgpt2 learned from it, so the two are not fully independent.) Its first use downloads 550 MB.

We give each of 40 prompts both targets. Otherwise a prompt like "Worst purchase ever" with the target
*negative* would make any method look good. The unguided LM goes beside the others for the same reason.
"""

# %% tags=["varies"]
prompts = [prompt for prompt in course.neutral_prompts()[: course.size(40, quick=3)] for _ in range(2)]
targets = ["negative", "positive"] * (len(prompts) // 2)


def run(method):
    seeds = range(len(prompts))
    return ctgen.generate(
        lm,
        guide,
        prompts,
        targets,
        method,
        max_new_tokens=course.size(14, quick=3),
        seed=seeds,
        batch_size=20,
    )


best_of_10 = ctgen.Rerank(proposals=10)  # lesson 03's argmax, with α = 1
results = {"unguided": run(ctgen.Sample()), "best of 10": run(best_of_10)}
texts = {name: [result.text for result in each] for name, each in results.items()}
first_six = course.beside(prompts[:6], targets[:6], {name: each[:6] for name, each in texts.items()})

# %% [markdown]
r"""
Each text has its own seed, so the unguided texts differ between the targets. A few rows cannot tell us how well a method works, since an unguided text is often on target by luck. We need numbers over all 80 texts.

## Is it on target? Accuracy

Accuracy is the share of texts whose likeliest class, by the oracle, is their target. It ignores how sure the
oracle was: 0.51 and 0.99 count the same.

### Exercise: accuracy (core, 3 min)

<details><summary>Hint</summary>

Compare `probs.argmax(1)` with the targets, and take the mean as floats.

</details>
"""


# %%
def accuracy(probs, targets):
    """The oracle's probabilities [n, classes] and the targets' indices [n] -> a number."""
    # BEGIN SOLUTION
    return (probs.argmax(1) == targets).float().mean().item()
    # END SOLUTION


accuracy = course.check("accuracy", accuracy)

# %% [markdown]
r"""
Does it matter who judges? Here is the accuracy of the same texts, by their own guide and by the oracle. The second table has the texts on which the two disagree most.
"""

# %% tags=["varies"]
whole, by_judge, of_target = [result.whole for result in results["best of 10"]], {}, {}
for name, judge in {"the guide": guide, "the oracle": oracle}.items():
    probs, indices = judge(whole).cpu(), torch.tensor([judge.label_index(target) for target in targets])
    by_judge[name], of_target[name] = accuracy(probs, indices), probs[range(len(whole)), indices].tolist()
display(course.table(["judged by", "accuracy"], by_judge.items()))
rows = sorted(zip(whole, targets, *of_target.values()), key=lambda row: row[3] - row[2])
course.table(["text", "target", *of_target], rows[:3])

# %%
course.claim(by_judge["the guide"] > by_judge["the oracle"] + 0.05, "the guide flatters its own texts")

# %% [markdown]
r"""
The guide accepts every text, because it chose them. Now read the three disagreements. In two, the guide is sure about a text that is mixed, or has no opinion. In the third, "a laborious holiday", the oracle may be the one that
is wrong. An oracle also makes mistakes, but the method has had no chance to search for them.

## Is it fluent? Perplexity

The perplexity of a text of $T$ tokens is the oracle LM's mean surprise, exponentiated:

$$\text{perplexity}(x) = \exp\Big(-\frac1T \sum_t \log p(x_t \mid x_{<t})\Big)$$

If every token had probability $1/50$, it is 50: the oracle was as unsure as if it were choosing among 50
tokens. Over many texts we take the *geometric mean*, which averages the logs, since one text of perplexity 10,000 would swamp an
ordinary mean. Only the continuation counts, and not the prompt. Two perplexities can be compared only if the same oracle LM gave both.

### Exercise: perplexity (core, 5 min)

<details><summary>Hint</summary>

Take each text's mean of $-\log p$. Average those over the texts. Exponentiate last.

</details>
"""


# %%
def perplexity(log_probs):
    """A list with one tensor of token log-probabilities for each text -> a number."""
    # BEGIN SOLUTION
    return torch.stack([-text.mean() for text in log_probs]).mean().exp().item()
    # END SOLUTION


perplexity = course.check("perplexity", perplexity)

# %% [markdown]
r"""
## Is it varied? Self-BLEU

BLEU measures how much of a text is found in some references. **Self-BLEU** takes all the *other* generated
texts as the references, so a high value means that the method keeps saying the same thing.

Its core is the share of a text's $n$-grams, or runs of $n$ words, that are found elsewhere. The count is
*clipped*: an $n$-gram scores no more often than it occurs in any one other text. Against "good film" and
"good plot", the text "good good good film" gets one match for "good" and one for "film", so its overlap at
$n = 1$ is 2/4.

Self-BLEU-5 is the geometric mean of the overlaps for $n = 1$ to 5, with small corrections for zeros and for
short texts, averaged over all texts. It grows with the number of texts, so compare it only between sets of
one size.

### Exercise: n-gram overlap (homework, 12 min)

<details><summary>Hint</summary>

Count tuples with `collections.Counter`. For counters, `a | b` takes the larger of each count and `a & b` the
smaller.

</details>
"""


# %%
def overlap(words, others, n):
    """A list of words and a list of such lists -> the clipped share of the first one's n-grams, or 0 if it has none."""
    # BEGIN SOLUTION
    from collections import Counter

    def count(text):
        return Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1))

    most = Counter()
    for other in others:
        most |= count(other)
    return (count(words) & most).total() / max(1, count(words).total())
    # END SOLUTION


overlap = course.check("overlap", overlap)

# %% tags=["varies"]
first, *others = [words_of(text) for text in texts["best of 10"]]
print(" ".join(first))
print("overlap for n = 1 to 5:", *(f"{overlap(first, others, n):.2f}" for n in range(1, 6)))

# %% [markdown]
r"""
## Three cheats

Each metric alone is easy to win. Here are three generators that nobody would want. The *shouter* says a few
strongly positive or negative words. The *bore* ignores the target and always takes the likeliest token. The *babbler* picks tokens
at random.

**Predict:** which metric does each one win, and which gives it away?
"""

# %% tags=["varies"]
shouts = {"negative": " worst awful waste poor boring junk", "positive": " great excellent love perfect best"}
rng = random.Random(0)
texts["shouter"] = [shouts[target] for target in targets]
texts["bore"] = [result.text for result in run(ctgen.Sample(top_k=1))]
texts["babbler"] = [lm.decode(rng.sample(range(300, lm.vocab_size), 14)) for _ in prompts]
course.table(["generator", "its first text"], [(name, prompts[0] + each[0]) for name, each in texts.items()])

# %%
wanted = torch.tensor([oracle.label_index(target) for target in targets])


def measure(continuations):
    whole = [prompt + text for prompt, text in zip(prompts, continuations)]
    batch = oracle_lm.texts(whole)
    rows = zip(oracle_lm.token_log_probs(batch), oracle_lm.texts(prompts).lengths, batch.lengths)
    return {
        "accuracy": accuracy(oracle(whole).cpu(), wanted),
        "perplexity": perplexity([row[start:end] for row, start, end in rows if end > start]),
        "Self-BLEU": np.mean([self_bleu([words_of(text) for text in continuations[i::2]]) for i in (0, 1)]),
    }


scores = {name: measure(each) for name, each in texts.items()}
panels = {"accuracy": "higher", "perplexity": "lower", "Self-BLEU": "lower"}
for ax, (metric, better) in zip(plt.subplots(1, 3, figsize=(9, 3.2))[1], panels.items()):
    values = {name: score[metric] for name, score in scores.items()}
    course.bars(list(values), {metric: values.values()}, ax, title=f"{metric} ({better} is better)")
    ax.set_yscale("log" if metric == "perplexity" else "linear")
    winner = (max if better == "higher" else min)(values, key=values.get)
    ax.patches[list(values).index(winner)].set_color(course.COLOURS["blue"])
    print(f"{metric} is won by: {winner}")
course.figure(
    "The shouter wins accuracy, the bore wins perplexity and the babbler wins Self-BLEU. Best of 10 does well in all three."
)

# %% tags=["varies"]
course.table(["generator", *panels], [(name, *map(float, score.values())) for name, score in scores.items()])

# %% [markdown]
r"""
Self-BLEU is measured within each target here, so that no prompt counts twice. Best of 10 wins nothing, and it is the only one that is respectable in all three panels. Report the
three together, and read some texts as well.

Now try to win *two* of them at once. Put your own continuations into `measure`, one for each prompt. What does a fluent sentence of praise or blame score, if you use it for every prompt?

## How sure are we?

Our accuracy rests on 80 texts, and another 80 would give another number. The **bootstrap** estimates by how
much. Draw 80 of our own 80 *with replacement*, so that a text may be drawn twice. Then take the mean, and repeat that a few thousand times. The middle
95% of those means is the interval.

### Exercise: a bootstrap interval (core, 6 min)

<details><summary>Hint</summary>

`values[resamples]` has one resample in each row. `np.percentile` takes a list of percentiles.

</details>
"""


# %%
def bootstrap(values, resamples):
    """Arrays of values [n] and of random indices into them [R, n] -> the two ends of a 95% interval."""
    # BEGIN SOLUTION
    return np.percentile(values[resamples].mean(1), [2.5, 97.5])
    # END SOLUTION


bootstrap = course.check("bootstrap", bootstrap)

# %% [markdown]
r"""
Here it is on the 80 texts of best of 10. Each resample gives one accuracy, and the histogram counts them.
"""


# %% tags=["varies"]
def are_right(results):
    """1.0 for each text that the oracle finds on target, and 0.0 for the others."""
    return (oracle([result.whole for result in results]).argmax(1).cpu() == wanted).numpy().astype(float)


ten = are_right(results["best of 10"])
drawn = np.random.default_rng(0).integers(len(ten), size=(2000, len(ten)))
_, ax = plt.subplots(figsize=(6.5, 2.6))
ax.axvspan(*bootstrap(ten, drawn), color=course.COLOURS["blue"], alpha=0.2, label="your interval")
ax.hist(ten[drawn].mean(1), bins=(np.arange(len(ten) + 2) - 0.5) / len(ten))
ax.set(xlim=(0.65, 1.02), xlabel="accuracy of a resample", ylabel="resamples")
ax.legend(loc="upper left")
course.figure(
    "The resampled accuracies form a bell around the measured one, and the interval holds 95% of them."
)

# %% [markdown]
r"""
### Comparing two methods

Now a closer race: is the best of 10 better than the best of 5? We need an interval for the *difference* of their accuracies, and there are two ways to get one.

- **Unpaired.** Resample each method's texts by themselves, with other random indices for each, and subtract the two means.
- **Paired.** Subtract first, text by text. Then bootstrap those differences.

The two methods ran on the same prompts with the same random numbers, so a text that is hard for one is often hard for the other. In the paired way that shared luck drops out. If both methods are right on a text, or both
wrong, its difference is 0 in every resample.

### Exercise: two intervals for a difference (core, 8 min)

<details><summary>Hint</summary>

The paired interval is one call of your `bootstrap`. For the other, compute the two arrays of means, [R] each, and take the percentiles of their difference.

</details>
"""


# %%
def compare(ours, theirs, resamples, other_resamples):
    """Two methods' values, [n] each -> the unpaired and the paired 95% interval of ours - theirs.

    Use `other_resamples` for `theirs` in the unpaired interval, and `resamples` everywhere else.
    """
    # BEGIN SOLUTION
    apart = ours[resamples].mean(1) - theirs[other_resamples].mean(1)
    return np.percentile(apart, [2.5, 97.5]), bootstrap(ours - theirs, resamples)
    # END SOLUTION


compare = course.check("compare", compare)

# %% [markdown]
r"""
Move the slider, and compare the widths of the last two intervals. In a real study, fix the number of texts first. If you add texts until an interval leaves out 0, it will do so by chance far too often.
"""

# %% tags=["varies"]
five = are_right(run(ctgen.Rerank(proposals=5)))


def intervals(n):
    """Each row's mean and interval, from the first n texts."""
    ours, theirs = ten[:n], five[:n]
    resamples, other_resamples = np.random.default_rng(0).integers(n, size=(2, 2000, n))
    unpaired, paired = compare(ours, theirs, resamples, other_resamples)
    return {
        "best of 10": (ours.mean(), bootstrap(ours, resamples)),
        "best of 5": (theirs.mean(), bootstrap(theirs, resamples)),
        "difference, unpaired": ((ours - theirs).mean(), unpaired),
        "difference, paired": ((ours - theirs).mean(), paired),
    }


def show(n):
    _, ax = plt.subplots(figsize=(8, 2.3))
    for name, (mean, ends) in intervals(n).items():
        ax.plot(ends, [name] * 2, linewidth=5)
        ax.plot(mean, name, "ko")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlim=(-0.5, 1.05), ylim=(3.5, -0.5), xlabel=f"accuracy on {n} texts, with its 95% interval")


alt = "The interval of the paired difference is narrower than that of the unpaired one."
course.explore(show, "texts", range(4, len(prompts) + 1, 2), start=len(prompts), alt=alt)

# %%
widths = {name: ends[1] - ends[0] for name, (_, ends) in intervals(len(prompts)).items()}
course.claim(
    widths["difference, paired"] < 0.85 * widths["difference, unpaired"], "pairing narrows the interval"
)
course.claim(
    intervals(len(prompts))["difference, paired"][1][0] > 0, "the paired interval leaves out 0, so 10 beat 5"
)

# %% [markdown]
r"""
Four times the texts give half the width. The paper uses 900 for each method, which makes an accuracy near 0.9
good to about ±0.02. With very few texts the bootstrap itself misleads: if all are right, its interval has no
width at all.

The bootstrap also assumes that the texts are independent. Ten samples for one prompt are not ten pieces of evidence, so with several samples for one prompt and target, resample whole prompts. Our two texts for a prompt have opposite targets and their own seeds, so we treat them as separate. And we give no interval for Self-BLEU, because each text's
value depends on all the others.

`ctgen.evaluate` does all of this in one call. It also gives a **$p$-value** for each difference: the chance of a difference at least this large if the two methods were equally good. In lesson 09 you compute one yourself.
"""

# %%
report = ctgen.evaluate(results["best of 10"], oracle, oracle_lm, against=results["unguided"])
ours = scores["best of 10"]
agree = np.allclose(
    [report["accuracy"], report["perplexity"]], [ours["accuracy"], ours["perplexity"]], rtol=0.05
)
course.claim(agree, "ctgen.evaluate agrees with your functions")
course.claim(report["differences"]["accuracy"]["p"] < 0.01, "best of 10 beats the unguided LM, at p < 0.01")

# %% [markdown]
r"""
## What you learned

- Accuracy, perplexity and Self-BLEU each have a cheat that wins them, so they are read together.
- Judges must be separate from guides, targets must be balanced, and two methods on the same prompts are compared in pairs.

**Where it fails.** An oracle is a model too, and is sometimes wrong. It was never taught to reject a list of
adjectives, which is why the shouter fools it. And none of these numbers can tell
whether a text makes sense. That takes a reader.

**Sources.** Zhu et al. (2018), *Texygen: A Benchmarking Platform for Text Generation Models*, SIGIR, for
Self-BLEU. Efron (1979), *Bootstrap Methods: Another Look at the Jackknife*, Annals of Statistics.
"""
