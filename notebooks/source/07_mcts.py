# %% [markdown]
r"""
# 07 · MCTS by hand

**The guide cannot tell us how a text will end. Can we find out by trying?**

After this lesson you have written all of PPL-MCTS in plain Python, with roll-outs, and steered a real LM with it.
The name stands for *plug and play language by Monte Carlo tree search*, and "the paper" is that of Chaffin, Claveau
and Kijak (2022). Its four steps take 30 minutes, and the whole search 45 more. The lesson builds on lesson 02.
`worksheet.md`, in the lessons' folder, has the first simulations to do on paper.
"""

# %%
import math
from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
from tqdm.auto import tqdm

import ctgen
from ctgen import Node, course
from ctgen.experiments import figures

course.start()
toy, toy_guide = ctgen.ToyLM.reviews(), ctgen.toy_sentiment()

# %% [markdown]
r"""
## Search only where it matters

In lesson 02, "the film was *fine*" had the best score, and "*truly*" had the best future. To see that, we
summed over the whole tree. A real tree is too large, but most of it is not worth a look: either the LM finds
it implausible or the guide dislikes it.

**Monte Carlo tree search** grows only the promising part. Its root is the text so far, and each node adds one
token. One **simulation** has four steps:

1. **Select.** Walk down from the root, always to the most promising child.
2. **Expand.** If the walk must leave a node that has no children yet, run the LM to list them. The walk ends at
   a child that has never been visited. We call that child the *new node*, and say that the tree *grows* by it.
3. **Roll out.** Let the LM write on from the new node for a few tokens, or none. The guide scores that text.
4. **Back up.** Add the score to every node on the path.

The picture has a made-up tree. A node's $n$ counts its visits, and $Q$ is the mean of their scores. PUCT is the rule for selecting, which comes next.
"""

# %%
course.diagram("mcts")

# %% [markdown]
r"""
After a fixed number of simulations we write the root's most visited child, and start again from there.

A node keeps three numbers: its **prior** $P$, which is the LM's probability of its token; its **visits** $n$;
and the sum $s$ of the scores that came through it. Its **value** is their mean $Q = s/n$, and 0 before the
first visit. These are the usual letters for a tree search. So from here on $P$ is a prior, and $Q$ plays the part of lesson 02's value.
"""

# %%
node = Node(token=5, prior=0.3, visits=4, value_sum=2.0)
node, node.value, node.children

# %% [markdown]
r"""
## Select

At each node we must choose: go back to the child with the best scores, or try one that we know little about?
The **PUCT** rule (*predictor and upper confidence bound for trees*) does both. It takes the child with the highest

$$\underbrace{\frac{s}{n}}_{\text{what we have seen}} \;+\;
\underbrace{c_\text{puct}\; P\; \frac{\sqrt N}{1 + n}}_{\text{what we might be missing}}$$

where $N$ is 1 plus the visits of all the children. A visit to a child shrinks its bonus, and a visit to a
sibling raises it slowly, so with enough simulations every child is tried. The bonus is proportional to the prior. That is how
the LM keeps the text fluent: an implausible token waits a very long time for its first try.

Take $c_\text{puct} = 3$, after one visit each to "dull" and "fine", so that $N = 3$:

| child | $P$ | $n$ | $Q$ | bonus | total |
|---|---|---|---|---|---|
| dull | 0.35 | 1 | 0.05 | 0.91 | 0.96 |
| **fine** | 0.30 | 1 | 0.60 | 0.78 | **1.38** |
| not | 0.20 | 0 | 0 | 1.04 | 1.04 |
| truly | 0.15 | 0 | 0 | 0.78 | 0.78 |

### Exercise: PUCT (core, 5 min)

<details><summary>Hint</summary>

`child.value` is already $s/n$, and 0 for an unvisited child.

</details>
"""


# %%
def puct_score(child, total, c_puct):
    """A Node, N and c_puct -> a number."""
    # BEGIN SOLUTION
    return child.value + c_puct * child.prior * math.sqrt(total) / (1 + child.visits)
    # END SOLUTION


puct_score = course.check("puct_score", puct_score)

# %% [markdown]
r"""
## Expand

A node's children are the LM's $k$ likeliest next tokens, with $k = 50$ as in the authors' code. Their priors are the
LM's probabilities as they are, so they may sum to less than 1.

### Exercise: expansion (core, 6 min)

<details><summary>Hint</summary>

Sort `range(len(probs))` with a `key`. A new node is `Node(token, prior)`.

</details>
"""


# %%
def expand(probs, k):
    """A list with each token's probability -> up to k new Nodes, likeliest first, none of probability 0."""
    # BEGIN SOLUTION
    best = sorted(range(len(probs)), key=probs.__getitem__, reverse=True)[:k]
    return [Node(token, probs[token]) for token in best if probs[token] > 0]
    # END SOLUTION


expand = course.check("expand", expand)

# %% [markdown]
r"""
## Roll out

The guide says 0.6 for "fine but", but we know that "dull" comes next. A roll-out lets the LM write a
little more before the guide is asked. That gives a rough estimate of lesson 02's value, for one LM step a token. A *greedy* roll-out follows
only the likeliest future, so it is biased: it gives "truly" 0.95, where the mean over all futures is 0.59. That suits a search, which will choose its future anyway. The
rolled-out tokens are then thrown away, and do not join the tree.

Your function gets the LM as two functions of a list of tokens. `next_probs(text)` is a list with the probability of each next token, and `ends(text)` says whether the text is finished.

### Exercise: a greedy roll-out (core, 6 min)

<details><summary>Hint</summary>

`probs.index(max(probs))` is the likeliest token. `text + [token]` makes a new list and leaves the caller's
alone.

</details>
"""


# %%
def roll_out(text, steps, next_probs, ends):
    """`text`, a list of tokens, with up to `steps` likeliest tokens added. Add none once `ends(text)`."""
    # BEGIN SOLUTION
    for _ in range(steps):
        if ends(text):
            break
        probs = next_probs(text)
        text = text + [probs.index(max(probs))]
    return text
    # END SOLUTION


roll_out = course.check("roll_out", roll_out)

# %% [markdown]
r"""
## Back up

The score is evidence about every prefix of the text that earned it.

### Exercise: the back-up (core, 3 min)

<details><summary>Hint</summary>

Two fields change in each node: `visits` and `value_sum`.

</details>
"""


# %%
def back_up(path, score):
    """Record one simulation in each Node of the list `path`. Returns nothing."""
    # BEGIN SOLUTION
    for node in path:
        node.visits += 1
        node.value_sum += score
    # END SOLUTION


back_up = course.check("back_up", back_up)

# %% [markdown]
r"""
## The search

The search needs only three things from the models. We collect them in a `problem`. Each takes a list of tokens:

| Function | Returns |
|---|---|
| `problem.next_probs(tokens)` | A list with the probability of each next token |
| `problem.score(tokens)` | The guide's probability of the target, as a float |
| `problem.ends(tokens)` | Whether the text is finished, by the end token or by the length limit |

Now put your four functions together. Start from `root = Node(text[-1], prior=1.0, visits=1)`. We give the root one visit, with no score,
so that a walk never stops there. In each simulation:

1. Start a path at the root. Go on down while the last node *has been visited* and its text is *not finished*.
2. To go down one step, first set `node.children = expand(..., 50)` if it has no children yet. Then take the child with
   the highest PUCT score. On a tie take the first, as `max` does.
3. Roll out from the text at the end of the path, score the result, and back that score up the whole path.

A node that ends the text is never expanded. A simulation that reaches it scores it again.

### Exercise: the search for one token (core, 20 min)

<details><summary>Hint</summary>

Keep two lists as you walk: `path`, the nodes, and `tokens`, the text at the last of them. `total` is 1 plus the
visits of the node's children. Build `tokens` with `+`, so that the caller's `text` does not change.

</details>
"""


# %%
def search(text, problem, simulations, c_puct, rollout):
    """Search for the token after `text` -> the root Node. Roll-outs have up to `rollout` tokens."""
    # BEGIN SOLUTION
    root = Node(text[-1], prior=1.0, visits=1)
    for _ in range(simulations):
        path, tokens = [root], text
        while path[-1].visits and not problem.ends(tokens):
            node = path[-1]
            if not node.children:
                node.children = expand(problem.next_probs(tokens), 50)
            total = 1 + sum(child.visits for child in node.children)
            path.append(max(node.children, key=lambda child: puct_score(child, total, c_puct)))
            tokens = tokens + [path[-1].token]
        future = roll_out(tokens, rollout, problem.next_probs, problem.ends)
        back_up(path, problem.score(future))
    return root
    # END SOLUTION


search = course.check("search", search)


# %%
def as_problem(lm, guide, target, limit, penalty=1.0):
    """No text grows past `limit` tokens. `functools.cache` remembers each answer of a model."""

    @cache
    def next_probs(tokens):
        logits, used = lm.logits_after(tokens), list(tokens)
        logits[used] = (logits[used] * penalty).minimum(logits[used] / penalty)  # as in lesson 01
        return logits.softmax(0).tolist()

    score = cache(lambda tokens: guide(lm.decode(tokens))[0, guide.label_index(target)].item())
    return SimpleNamespace(
        next_probs=lambda tokens: next_probs(tuple(tokens)),
        score=lambda tokens: score(tuple(tokens)),
        ends=lambda tokens: len(tokens) == limit or tokens[-1] in lm.end_tokens,
    )


toy_problem = as_problem(toy, toy_guide, "positive", limit=8)

# %% [markdown]
r"""
**Predict:** with the target *positive*, which word gets the very first simulation? Which has the most visits
after 40?
"""


# %% tags=["cover"]
def caption(node):
    return f"P={node.prior:.2f}\nn={node.visits}  Q={node.value:.2f}"


opening = toy.encode("the film was")
for ax, simulations in zip(plt.subplots(1, 3, figsize=(12, 5.2), width_ratios=[3, 3, 5])[1], (3, 10, 40)):
    tree = search(opening, toy_problem, simulations, 3.0, 0)
    course.draw_tree(toy, tree, caption, ax, highlight=[tree.most_visited()])
    ax.set_title(f"after {simulations} simulations")
    print(f"after {simulations}:", {toy.words[child.token]: child.visits for child in tree.children})
course.figure(
    "After 3 and 10 simulations the visits go to 'fine'. After 40 they have moved to 'truly great'."
)

# %% [markdown]
r"""
A node is blue for a high $Q$, and orange for a low one. The first simulation goes to "dull", since with no scores yet the prior decides. "fine" takes an early lead.
Then the search finds "truly great", and the visits move there.

Look at $Q$ for "truly". Its value in lesson 02 was 0.59, the mean over what the *LM* would do next.
Here it is higher, because the search keeps going back to the good ending. $Q$ is a mean over what the
*search* would do, and it moves towards the best ending as the simulations grow. So PPL-MCTS does not sample
the posterior. It looks for a high score among plausible texts.

Drag the slider to replay the search. Before each step, try to name the path.
"""

# %% tags=["varies"]
course.view_tree(toy, "the film was", tree)

# %% [markdown]
r"""
## Whom to trust

$c_\text{puct}$ sets the balance between the two models. Move it. When it is small, the first child with a
decent score takes nearly every visit, and "truly" is never tried. When it is large, the scores hardly matter.
At the largest value, compare the shares of the visits with the priors.
"""


# %% tags=["varies"]
def show(c_puct):
    children = search(opening, toy_problem, 100, c_puct, 0).children
    series = {"prior": [c.prior for c in children], "share of 100 visits": [c.visits / 100 for c in children]}
    course.bars([toy.words[child.token] for child in children], series, ylim=(0, 1))


course.explore(
    show,
    "c_puct",
    [0.1, 0.3, 1, 3, 10, 30, 100],
    start=0.3,
    alt="With a small c_puct one child takes all the visits. With a large one, the visits follow the priors.",
)

# %% [markdown]
r"""
## What a roll-out buys

So far our searches have had no roll-out. Then "truly" scores 0.5 at its first visit, since it has no word of praise yet, and "fine" scores 0.6. The
search has to grow a second level before it learns better. A roll-out of one token sees "truly great" at once.

**Predict:** with a roll-out of one token, will the search need more simulations to choose "truly", or fewer?
"""

# %%
counts, needed = range(1, 51), {}
for length, colour in ((0, "grey"), (1, "blue")):
    roots = [search(opening, toy_problem, n, 3.0, length) for n in counts]
    visits = [{toy.words[child.token]: child.visits for child in root.children} for root in roots]
    leads = [each["truly"] - max(each["dull"], each["fine"], each["not"]) for each in visits]
    plt.plot(counts, leads, color=course.COLOURS[colour], label=f"roll-outs of {length} tokens")
    needed[length] = 1 + max(n for n, lead in zip(counts, leads) if lead <= 0)
plt.axhline(0, color="black", linewidth=0.8)
plt.gca().set(xlabel="simulations", ylabel='the lead of "truly", in visits')
plt.legend()
course.figure("With a roll-out of one token, 'truly' takes the lead much sooner than with none.")
print(
    f'"truly" stays in the lead after {needed[0]} simulations with no roll-out, and after {needed[1]} with one token.'
)
course.claim(needed[1] < needed[0], "a roll-out finds the better word in fewer simulations")

# %% [markdown]
r"""
Each simulation costs more with a roll-out, and lesson 10 asks when that is worth it.

## A whole text

One search gives one token. Why write the most *visited* child, and not the one with the highest $Q$? A high $Q$
may rest on one lucky score. Many visits mean that the scores stayed good as the search looked deeper, and that the
LM finds the token plausible.

### Exercise: PPL-MCTS (core, 5 min)

<details><summary>Hint</summary>

`root.most_visited()` is a Node. Each token gets a new search, from the text so far.

</details>
"""


# %%
def ppl_mcts(text, problem, simulations, c_puct, rollout):
    """Add tokens to `text` until it is finished -> the whole text, as a new list."""
    # BEGIN SOLUTION
    while not problem.ends(text):
        root = search(text, problem, simulations, c_puct, rollout)
        text = text + [root.most_visited().token]
    return text
    # END SOLUTION


ppl_mcts = course.check("ppl_mcts", ppl_mcts)

# %% [markdown]
r"""
Nothing in your code knows about the toy. So give it real models. As in the paper, both learned from reviews: the LM is distilgpt2 adapted to
product reviews, and the guide is a classifier. The search tries only tokens that the LM finds likely, so the LM must be one that sometimes complains.

Roll-outs have three tokens. The search would repeat itself, so we add the paper's repetition penalty, which lowers the logit of each token that the text
already has. With one simulation, the search has nothing to compare and takes the LM's likeliest token. That is our unguided text. The cell takes a minute or two.

**Predict:** will the texts for the two targets differ from their first token on, or only later?
"""

# %% tags=["varies"]
guide = ctgen.load_guide("reviews")
lm = guide.backbone
prompts, targets = course.demonstration()
tokens, simulations, c_puct, rollout = course.size(10, quick=2), course.size(50, quick=4), 3.0, 3

columns = {"unguided": [], "your PPL-MCTS": []}
for prompt, target in zip(tqdm(prompts), targets):
    start = lm.encode(prompt)
    problem = as_problem(lm, guide, target, len(start) + tokens, penalty=1.2)
    for name, settings in zip(columns, [(1, c_puct, 0), (simulations, c_puct, rollout)]):
        columns[name].append(lm.decode(ppl_mcts(start, problem, *settings)[len(start) :]))
judged = course.beside(prompts, targets, columns).mean()

# %%
method = ctgen.PPLMCTS(iterations=simulations, c_puct=c_puct, rollout=rollout, repetition_penalty=1.2)
results = ctgen.generate(lm, guide, prompts, targets, method, max_new_tokens=tokens)
course.claim([r.text for r in results] == columns["your PPL-MCTS"], "you wrote what ctgen.PPLMCTS writes")
course.claim(judged["your PPL-MCTS"] > judged["unguided"] + 0.3, "the judge finds your search well on target")

# %% [markdown]
r"""
Here is the search behind the first token of the last text. The LM's favourite is "a", as the unguided text shows. The search overrules it, and gives most visits to "the".

The two targets need not differ from the first token on, and a steered text can even equal the unguided one. If the LM's favourite leads to the target, the search keeps it.
"""

# %% tags=["varies"]
course.view_tree(lm, prompt, search(start, problem, simulations, c_puct, rollout), c_puct)

# %% [markdown]
r"""
Do roll-outs help real models, as they helped the toy? Six texts cannot say. This is our stored run of the paper's experiment, with small models of our own, on 900 prompts from French reviews, with 50 simulations for
each token. The task's own judge, which guided nothing, gives the accuracy, and the band is its 95% interval. Lesson 09 has you draw such a curve yourself.
"""

# %%
stored = course.reproduced("rollout-cls")["summary"].query(
    "guide == 'finished-text' and method == 'ppl-mcts'"
)
_, ax = plt.subplots(figsize=(6, 3))
figures.curve(ax, stored.setting.astype(int), stored, "accuracy", color=course.COLOURS["blue"])
ax.set(xlabel="roll-out length, in tokens", ylabel="share of texts on target", xticks=[0, 3, 5, 10, 20])
course.figure("Accuracy rises from 0.88 with no roll-out to 0.92 with ten tokens, and twenty add nothing.")

# %% [markdown]
r"""
They do. Ten tokens of roll-out raise the accuracy from 0.88 to 0.92, and twenty add nothing.

The paper has two more settings, which `ctgen.PPLMCTS` has too. A temperature reshapes the priors. And the score may be
the α score of lesson 03; ours is the case $\alpha = 1$, which the paper uses.

## What you learned

- A simulation selects by PUCT, rolls out, scores and backs up. The LM proposes through the priors, and the
  guide decides through the values.
- The guide can be anything that scores a text. It needs no gradient, no shared vocabulary and no special
  training.
- A roll-out shows the guide how a text will go on, so a good branch is found in fewer simulations.

**Where it fails.** An unvisited child has value 0, so a child that scores near 1 can keep its siblings from
being tried in the simulations that we run. A good search also finds the guide's mistakes: a high score is the guide's opinion, and no
more. And it is slow, since each simulation runs the guide once and the LM several times. The next lesson fixes that.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL. Silver et al. (2017), *Mastering the Game of Go Without Human
Knowledge*, Nature, for this form of PUCT.
"""
