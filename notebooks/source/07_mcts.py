# %% [markdown]
r"""
# 07 · MCTS by hand

**The guide cannot tell us how a text will end. Can we find out by trying?**

After this lesson you have written PPL-MCTS in plain Python, and watched its tree grow. The core takes 50
minutes. It builds on lesson 02, and `worksheet.md` has the first simulations to do on paper.
"""

# %%
import math

import matplotlib.pyplot as plt

import ctgen
from ctgen import Node, course

course.start()
toy, toy_guide = ctgen.ToyLM.reviews(), ctgen.toy_sentiment()

# %% [markdown]
r"""
## Spend the tries where they matter

In lesson 02, "the film was *fine*" had the best verdict, and "*truly*" had the best future. To see that, we
summed over the whole tree. A real tree is too large, but most of it is not worth a look: either the LM finds
it implausible or the guide dislikes it.

**Monte Carlo tree search** grows only the promising part. Its root is the text so far, and each node adds one
token. One **simulation** has four steps:

1. **Select** a path from the root down to a node that has never been visited.
2. **Roll out** from there: let the LM write on for a few tokens, or none. The guide's verdict on that text is
   the *score*.
3. **Back up** the score to every node on the path.
4. **Expand** the node, which lists its children. We put this off until a later simulation needs to pass
   through.

After 50 simulations we write the root's most visited child, and start again from there.

A node keeps three numbers: its **prior** $P$, which is the LM's probability of its token; its **visits** $n$;
and the sum $s$ of the scores that came through it. Its **value** is their mean $Q = s/n$, and 0 before the
first visit.
"""

# %%
node = Node(token=5, prior=0.3, visits=4, value_sum=2.0)
node, node.value, node.children

# %% [markdown]
r"""
## Select

At each node we face a gambler's problem: go back to the child that has paid best, or try one that we know
little about? The **PUCT** rule takes the child with the highest

$$\underbrace{\frac{s}{n}}_{\text{what we have seen}} \;+\;
\underbrace{c_\text{puct}\; P\; \frac{\sqrt N}{1 + n}}_{\text{what we might be missing}}$$

where $N$ is 1 plus the visits of all the children. A visit to a child shrinks its bonus, and a visit to a
sibling raises it slowly, so no child is ignored for ever. The bonus is proportional to the prior. That is how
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

A node's children are the LM's $k$ likeliest next tokens, with $k = 50$ in the paper. Their priors are the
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

The guide says 0.6 for "fine but", and we know that this is too kind. A roll-out lets the LM finish its
thought before the guide is asked. It turns a verdict into a rough outlook, at one LM step a token. The
rolled-out tokens are then thrown away, and do not join the tree.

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

Your four functions, in a loop. A node that ends the text is never expanded: a simulation that reaches it
scores it again.
"""


# %%
def search(lm, guide, target, text, limit, simulations, c_puct=3.0, rollout=0):
    """The tree behind the token after `text`. No text grows past `limit` tokens."""

    def next_probs(tokens):
        return lm.logits_after(tokens).softmax(0).tolist()

    def ends(tokens):
        return len(tokens) == limit or tokens[-1] in lm.end_tokens

    root = Node(text[-1], prior=1.0, visits=1)
    for _ in range(simulations):
        path, tokens = [root], text
        while path[-1].visits and not ends(tokens):
            node = path[-1]
            node.children = node.children or expand(next_probs(tokens), 50)
            total = 1 + sum(child.visits for child in node.children)
            path.append(max(node.children, key=lambda child: puct_score(child, total, c_puct)))
            tokens = tokens + [path[-1].token]
        future = lm.decode(roll_out(tokens, rollout, next_probs, ends))
        back_up(path, guide(future)[0, guide.label_index(target)].item())
    return root


# %% [markdown]
r"""
**Predict:** with the target *positive*, which word gets the very first simulation? Which has the most visits
after 40?
"""

# %% tags=["cover"]
start = toy.encode("the film was")
for ax, simulations in zip(plt.subplots(1, 3, figsize=(12, 4.5), width_ratios=[3, 3, 5])[1], (3, 10, 40)):
    tree = search(toy, toy_guide, "positive", start, 8, simulations)
    course.draw_tree(toy, tree, ax=ax, highlight=[tree.most_visited()])
    ax.set_title(f"after {simulations} simulations")
    print(f"after {simulations}:", {toy.words[child.token]: child.visits for child in tree.children})
plt.show()

# %% [markdown]
r"""
The first simulation goes to "dull", since with no scores yet the prior decides. "fine" takes an early lead.
Then the search finds "truly great", and the visits move there.

Look at the value of "truly". Its outlook in lesson 02 was 0.59, the mean over what the *LM* would do next.
Here it is higher, because the search keeps going back to the good ending. The value is a mean over what the
*search* would do, and it creeps towards the best ending as the simulations grow. So PPL-MCTS does not sample
the posterior. It looks for a high score among plausible texts.

Drag the slider to replay the search. Before each step, try to name the path.
"""

# %% tags=["varies"]
course.view_tree(toy, "the film was", tree)

# %% [markdown]
r"""
## Whom to trust

$c_\text{puct}$ sets the balance between the two models. Move it. When it is small, the first child with a
decent score takes every visit, and the others are never tried. When it is large, the scores hardly matter.
What do the shares of the visits come to equal?
"""


# %% tags=["varies"]
def show(c_puct):
    children = search(toy, toy_guide, "positive", start, 8, 100, c_puct).children
    series = {"prior": [c.prior for c in children], "share of 100 visits": [c.visits / 100 for c in children]}
    course.bars([toy.words[child.token] for child in children], series, ylim=(0, 1))


course.explore(show, "c_puct", [0.1, 0.3, 1, 3, 10, 30, 100], start=0.3)

# %% [markdown]
r"""
## Real text

Nothing in `search` knows about the toy. Give it distilgpt2 and the sentiment classifier, and call it once for
each token.

Why write the most *visited* child, and not the one with the highest value? A value may rest on one lucky
score. Many visits mean that the child kept paying as the search looked deeper, and that the LM finds it
plausible.
"""

# %% tags=["varies"]
lm = ctgen.load_lm("distilbert/distilgpt2")
guide = ctgen.load_guide("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
prompt, tokens, simulations = (
    "The restaurant on the corner was",
    course.size(6, quick=2),
    course.size(30, quick=4),
)

text, trees = lm.encode(prompt), []
limit = len(text) + tokens
while len(text) < limit and text[-1] not in lm.end_tokens:
    trees.append(search(lm, guide, "positive", text, limit, simulations))
    text = text + [trees[-1].most_visited().token]
print(lm.decode(text))

# %% tags=["varies"]
course.view_tree(lm, prompt, trees[0])

# %%
method = ctgen.PPLMCTS(iterations=simulations, repetition_penalty=1)
[result] = ctgen.generate(lm, guide, prompt, "positive", method, max_new_tokens=tokens)
course.claim(prompt + result.text == lm.decode(text), "your search writes what ctgen.PPLMCTS writes")
course.claim(
    result.guide_evals < tokens * simulations / 2, "and the library asks the guide less than half as often"
)

# %% [markdown]
r"""
The paper has three more settings, and `ctgen.PPLMCTS` has them too. A temperature and a repetition penalty
reshape the priors. And the score may be the α score of lesson 03; ours is the case $\alpha = 1$, which the
paper uses.

## What you learned

- A simulation selects by PUCT, rolls out, scores and backs up. The LM proposes through the priors, and the
  guide decides through the values.
- The guide can be anything that scores a text. It needs no gradient, no shared vocabulary and no special
  training.

**Where it fails.** An unvisited child has value 0, so a child that scores near 1 can keep its siblings from
ever being tried. A good search also finds the guide's mistakes: a high score is the guide's opinion, and no
more. And it is slow, at a pass of each model for every simulation. The next lesson mends that.

**Sources.** Chaffin, Claveau and Kijak (2022), *PPL-MCTS: Constrained Textual Generation Through
Discriminator-Guided MCTS Decoding*, NAACL. Silver et al. (2017), *Mastering the Game of Go Without Human
Knowledge*, Nature, for this form of PUCT.
"""
