# %% [markdown]
r"""
# 08 · Batched PPL-MCTS

**How much faster can the search be, if it must write exactly the same tokens?**

In this lesson you rewrite lesson 07's whole search with tensors, roll-outs included, so that it runs many prompts
at once and uses a GPU if you have one. Then you give it a cache, and skip the simulations that cannot change a token. The three
parts take 45, 70 and 50 minutes, so plan a break after each. An appendix then shows you around the library's version.

We make one change at a time. After each, we check that the tokens are the same, and we time it. The timings use a
small LM and guide that were trained on product reviews, so that you do not wait long. At the end your search
steers the models of lesson 07.
"""

# %%
import time
from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts

# %% tags=["varies"]
course.start()
task = ctgen.load_task("amazon")
lm, guide = task.lm(), task.guide()
prompts = course.neutral_prompts()[: course.size(16, quick=2)]
targets = ["negative", "positive"] * (len(prompts) // 2)
TOKENS, SIMULATIONS, ROLLOUT = course.size(6, quick=2), course.size(20, quick=4), 2
print(f"running on {lm.device}")

# %% [markdown]
r"""
## Part 1: from loops to tensors

### The starting point

Your `ppl_mcts` from lesson 07 is the specification: every later version must write its tokens. `course.code_from`
reads it from that lesson's notebook in this folder, so save that notebook first. An exercise that you did not solve
there gets its reference solution.

ctgen's models take a batch of texts as a `Texts`. It has `tokens` [B, T] and `lengths` [B], and whatever lies past a
row's length is ignored. A `Reader` runs the LM on such batches, and `Reader(lm, 0)` is one with no cache.
`guide.open(reader)` gives a function from a batch to the guide's log-probabilities, which we call `ask_guide`.

Lesson 07 remembered every answer of a model in a dictionary, by `functools.cache`. We time it as it was, and then with no memory. A batch cannot use such a dictionary easily, so we start from the slower version, and
must win that time back.
"""

# %% tags=["varies"]
lesson_07, versions = course.code_from("07_mcts"), {}


def record(name, run):
    """`run` returns the new tokens of each prompt, and the number of texts that the guide scored."""
    began = time.perf_counter()
    tokens, scored = run()
    versions[name] = SimpleNamespace(seconds=time.perf_counter() - began, tokens=tokens, scored=scored)
    same = "the same tokens" if tokens == versions["lesson 07"].tokens else "OTHER TOKENS"
    print(f"{name}: {versions[name].seconds:.1f} s, {scored:,} texts scored, {same}")


def one_at_a_time(remember):
    ask_guide, written, scored = guide.open(Reader(lm, 0)), [], []
    for prompt, target in zip(tqdm(prompts), targets):
        start = lm.encode(prompt)

        @remember
        def next_probs(tokens):
            return lm.logits_after(tokens).softmax(0).tolist()

        @remember
        def score(tokens):
            scored.append(tokens)
            return ask_guide(Texts.from_lists([tokens], lm.device))[0, guide.label_index(target)].exp().item()

        problem = SimpleNamespace(
            next_probs=lambda tokens: next_probs(tuple(tokens)),
            score=lambda tokens: score(tuple(tokens)),
            ends=lambda tokens: len(tokens) == len(start) + TOKENS or tokens[-1] in lm.end_tokens,
        )
        written.append(lesson_07.ppl_mcts(start, problem, SIMULATIONS, 3.0, ROLLOUT)[len(start) :])
    return written, len(scored)


record("lesson 07", lambda: one_at_a_time(cache))
record("no memory", lambda: one_at_a_time(lambda function: function))

# %% [markdown]
r"""
### Why batch?

A pass of a model has a fixed cost: Python has to dispatch every operation, and every weight has to be fetched
from memory. One text pays all of that, and sixteen texts can share it. The figure times passes on
your machine. Move the slider to see how longer texts change it.
"""


# %% tags=["varies"]
def show(length):
    batches, times = [1, 2, 4, 8, 16, 32, 64], []
    for batch in batches:
        texts, tries = Texts.from_lists([[100] * length] * batch, lm.device), []
        for _ in range(3):
            start = time.perf_counter()
            lm.next_logits(texts).sum().item()  # reading the result makes a GPU finish
            tries.append(time.perf_counter() - start)
        times.append(1000 * min(tries) / batch)
    _, ax = plt.subplots(figsize=(6, 2.6))
    course.bars(
        list(map(str, batches)), {"time": times}, ax, xlabel="texts in a pass", ylabel="ms for each text"
    )


alt = "The time for each text falls as the batch grows, and then levels off."
course.explore(show, "tokens in a text", [2, 8, 32], start=8, alt=alt)

# %% [markdown]
r"""
The simulations of one tree cannot share a pass, since each depends on the scores before it. But different
prompts have nothing to do with each other. So we run $B$ trees side by side, one simulation each, and send
their $B$ new nodes to the models together.

### A tree as tables

Give every node a number. Then each field of `Node` becomes a table, with a row for each prompt and a column for
each node. A pointer to a node becomes that node's number.
"""

# %%
course.diagram("arrays")

# %% [markdown]
r"""
There are $B$ prompts and $M$ columns. A node has $K$ children, and a text has at most $T$ tokens.

| Table | Shape | Holds |
|---|---|---|
| `root` | [B] | The column of each tree's root |
| `parent` | [B, M] | The column of the node's parent, or -1 |
| `visits`, `value_sum` | [B, M] | As in lesson 07 |
| `score` | [B, M] | The guide's score for the node's text after its roll-out |
| `ends` | [B, M] | Whether the node's text is finished |
| `child` | [B, M, K] | The column of each child, or -1 if that child is not a node yet |
| `child_token`, `prior` | [B, M, K] | Each child's token and prior, likeliest first |

As an index, -1 means the last column. We keep that column empty, so a child that is not a node yet has zero visits
and needs no special case. A simulation adds at most one node to a tree, so simulation number $i$ uses column $i$
in every row.
"""

# %% [markdown]
r"""
### Select, in two steps

First, work out the PUCT score of every child of every node, in one expression. That is more arithmetic than
the loop did, and far less Python.

### Exercise: PUCT for all (core, 8 min)

The specification, for one node:

```python
total = 1 + sum(visits)
[(s / n if n else 0) + c_puct * p * math.sqrt(total) / (1 + n) for s, n, p in zip(value_sum, visits, prior)]
```

<details><summary>Hint</summary>

`sum(-1, keepdim=True)` keeps an axis to broadcast over. Where $n = 0$, $s$ is 0 too, so dividing by
`visits.clamp(min=1)` is right.

</details>
"""


# %%
def puct_scores(value_sum, visits, prior, c_puct):
    """Three tensors [..., K] about the children -> their scores [..., K]."""
    # BEGIN SOLUTION
    total = 1 + visits.sum(-1, keepdim=True)
    return value_sum / visits.clamp(min=1) + c_puct * prior * total.sqrt() / (1 + visits)
    # END SOLUTION


puct_scores = course.check("puct_scores", puct_scores)

# %% [markdown]
r"""
Now every node has a favourite child. Put its column in a table `step`, with -1 where that child does not
exist yet. Selection is following `step` from the root. The rows stop at different depths, so the loop runs
until the deepest has stopped, and the others stand still.

### Exercise: the descent (core, 10 min)

The specification, for row `b`:

```python
node = root[b]
while step[b, node] >= 0:
    node = step[b, node]
```

<details><summary>Hint</summary>

`step.gather(1, node[:, None])[:, 0]` takes one step in every row. `torch.where` keeps the rows that cannot.

</details>
"""


# %%
def descend(step, root):
    """[B, M], [B] -> the node where each row stops, [B]."""
    # BEGIN SOLUTION
    node = root
    while ((below := step.gather(1, node[:, None])[:, 0]) >= 0).any():
        node = torch.where(below >= 0, below, node)
    return node
    # END SOLUTION


descend = course.check("descend", descend)

# %% [markdown]
r"""
### Back up

Given a mask of the nodes on each row's path, the back-up is two additions. To make the mask, climb `parent`
from the leaf.

### Exercise: the path (core, 10 min)

The specification, for row `b`:

```python
node = leaf[b]
while node >= 0:
    marked[b, node] = True
    node = parent[b, node]
```

<details><summary>Hint</summary>

Keep the row numbers in a tensor beside the nodes: `torch.arange(len(leaf), device=leaf.device)`. After each
step, drop the rows whose node is -1 from both.

</details>
"""


# %%
def on_path(parent, leaf):
    """[B, M], [B] -> [B, M] booleans, true for each row's leaf and all its ancestors."""
    # BEGIN SOLUTION
    marked = torch.zeros_like(parent, dtype=torch.bool)
    row, node = torch.arange(len(leaf), device=leaf.device), leaf
    while len(row):
        marked[row, node] = True
        node = parent[row, node]
        row, node = row[node >= 0], node[node >= 0]
    return marked
    # END SOLUTION


on_path = course.check("on_path", on_path)

# %% [markdown]
r"""
## Part 2: the whole search

If you are starting afresh, run the cells above first.

### Roll out

The rows of a batch stop at different times. One is near the length limit, and another writes the end token. So keep
the numbers of the rows that still go on, and give only those to the LM.

### Exercise: batched roll-outs (core, 12 min)

The specification, for row `b`:

```python
for _ in range(room[b]):
    token = the next token of this row
    tokens[b, lengths[b]] = token
    lengths[b] += 1
    if is_end(token):
        break
```

<details><summary>Hint</summary>

Clone the three tensors. `(room > 0).nonzero()[:, 0]` lists the rows that go on. Set a row's room to 0 when it ends.

</details>
"""


# %%
def roll_out_all(tokens, lengths, room, next_tokens, is_end):
    """Tokens [B, T], lengths [B], and the most tokens to add [B] -> new tokens and new lengths.

    For some row numbers `rows` [R], `next_tokens(rows, tokens[rows], lengths[rows])` gives their next tokens [R].
    `is_end` takes those, and gives booleans [R].
    """
    # BEGIN SOLUTION
    tokens, lengths, room = tokens.clone(), lengths.clone(), room.clone()
    while (room > 0).any():
        rows = (room > 0).nonzero()[:, 0]
        new = next_tokens(rows, tokens[rows], lengths[rows])
        tokens[rows, lengths[rows]] = new
        lengths[rows] += 1
        room[rows] = torch.where(is_end(new), 0, room[rows] - 1)
    return tokens, lengths
    # END SOLUTION


roll_out_all = course.check("roll_out_all", roll_out_all)

# %% [markdown]
r"""
### One simulation, in every tree

`tree` holds the tables above, the number `tree.c_puct`, and one function that runs the models:
`tree.grow(tree, b, parent, new, token)`. `b` [R] holds the numbers of the rows that grow, `parent` [R] a column for
each, and `token` [R] a token for each. `new` is an int. The function puts the parent's text and that token in column
`new`. It rolls out, and fills in that column's `score`, `ends`, `child_token` and `prior`. So it also expands the new
node at once. `active` [B] says which rows take part in this simulation.

Everything else is your part. Keep three things about a child apart: its *index* among its siblings, from 0 to K − 1; its *column* in the tables; and its *token*. Here is one simulation in the tree that you saw above, with `new = 4`.
"""

# %%
course.diagram("simulation")

# %% [markdown]
r"""
In a batch, `best` and `step` have the shape [B, M], and the steps are these:

1. **Select.** Look up the `visits` and `value_sum` of every child, as [B, M, K]. `puct_scores` and `argmax` give
   the index `best` of each node's best child, and `step` is that child's column, from `tree.child`. `descend` then finds each row's last node.
2. **Grow.** A row grows if it is active and its last node does not end the text. For one such row `b`, that means
   `child[b, last, best[b, last]] = new` and `parent[b, new] = last`. Then call `tree.grow` once for all those rows,
   with each best child's token. Do not call it if no row grows.
3. **Back up.** The leaf is `new` in the rows that grew, and the last node in the others. In the active rows, add one
   visit and the leaf's `score` to every node on its path.

### Exercise: a batched simulation (core, 20 min)

The specification, for one active row `b`. Here `best[node]` is the index of that node's best child:

```python
leaf = last = the node where the descent from root[b] stops
if not ends[b, last]:
    leaf = new
    child[b, last, best[last]] = new
    parent[b, new] = last
    grow(...)  # with child_token[b, last, best[last]]; it fills in score[b, new]
for node in the path from leaf up to the root:
    visits[b, node] += 1
    value_sum[b, node] += score[b, leaf]
```

<details><summary>Hint</summary>

With `rows = torch.arange(B, device=active.device)`, the children's visits are
`tree.visits[rows[:, None, None], tree.child]`. The columns from `new` on are empty, so `tree.child[:, :new]` and
`tree.prior[:, :new]` give the same result faster. A mask [B, M] can be added to `tree.visits` directly.

</details>
"""


# %%
def simulate(tree, active, new):
    """One simulation in the rows where `active` [B] is true. It changes `tree`, and returns nothing."""
    # BEGIN SOLUTION
    rows = torch.arange(len(active), device=active.device)
    child = tree.child[:, :new]  # [B, new, K]
    visits = tree.visits[rows[:, None, None], child]
    value_sum = tree.value_sum[rows[:, None, None], child]
    best = puct_scores(value_sum, visits, tree.prior[:, :new], tree.c_puct).argmax(2)
    last = descend(child.gather(2, best[..., None])[..., 0], tree.root)

    grows = active & ~tree.ends[rows, last]
    if grows.any():
        b, parent = rows[grows], last[grows]
        k = best[b, parent]
        tree.child[b, parent, k] = new
        tree.parent[b, new] = parent
        tree.grow(tree, b, parent, new, tree.child_token[b, parent, k])

    leaf = torch.where(grows, new, last)
    path = on_path(tree.parent, leaf) & active[:, None]
    tree.visits += path
    tree.value_sum += path * tree.score[rows, leaf, None]
    # END SOLUTION


simulate = course.check("simulate", simulate)

# %% [markdown]
r"""
### From token to token

A row is *writing* while its root does not end the text. Set `new = 1` once, at the start, and never reset it. Then
repeat these steps while any row is writing:

1. Unless `keep` is true, start a fresh tree in *every* row: set the root's `child` to -1, and its `visits` to 1.
   Part 3 will use `keep`.
2. A row is active if it is writing and `goes_on(tree)` is true for it. For as long as any row is active, call
   `simulate(tree, active, new)` and add 1 to `new`.
3. In the rows that are writing, make the most visited child the root. Then set the `parent` of every root to -1.

### Exercise: the loop over tokens (core, 12 min)

The specification, for a batch of one row:

```python
while not ends[root]:
    if not keep:
        child[root] = -1
        visits[root] = 1
    while goes_on(tree):
        simulate(tree, active, new)
        new += 1
    root = most_visited(tree)
    parent[root] = -1
```

<details><summary>Hint</summary>

Ask `goes_on(tree)` again after each simulation. `torch.where(writing, ..., tree.root)` leaves finished rows alone.

</details>
"""


# %%
def most_visited(tree):
    """The column of each root's most visited child, [B]. Ties go to the lowest token id."""
    rows = torch.arange(len(tree.root), device=tree.root.device)
    child = tree.child[rows, tree.root]
    # A visit outweighs any token id, so the id only breaks ties.
    rank = tree.visits[rows[:, None], child] * 2**20 - tree.child_token[rows, tree.root]
    return child[rows, rank.argmax(1)]


def write_all(tree, goes_on, keep):
    """Move each root down until its text is finished. `goes_on(tree)` gives [B] booleans. Returns nothing."""
    # BEGIN SOLUTION
    rows, column = torch.arange(len(tree.root), device=tree.root.device), 0
    while not tree.ends[rows, tree.root].all():
        writing = ~tree.ends[rows, tree.root]
        if not keep:
            tree.child[rows, tree.root] = -1
            tree.visits[rows, tree.root] = 1
        while (active := writing & goes_on(tree)).any():
            column += 1
            simulate(tree, active, column)
        tree.root = torch.where(writing, most_visited(tree), tree.root)
        tree.parent[rows, tree.root] = -1
    # END SOLUTION


write_all = course.check("write_all", write_all)

# %% [markdown]
r"""
### Connect the models

Your functions know nothing about language. Three cells connect them to the models. You do not have to write these, but read `fill`, where you will find your steps of lesson 07 again.

The first makes the tables. It adds three that hold
each node's whole text. You can ignore `slots` until part 3.
"""


# %%
def new_trees(B, M, K, T, device):
    def table(*shape, fill=0, dtype=torch.long):
        return torch.full((B, *shape), fill, dtype=dtype, device=device)

    tree = SimpleNamespace(root=table(), parent=table(M, fill=-1), ends=table(M, dtype=torch.bool))
    tree.visits, tree.value_sum, tree.score = (table(M, dtype=torch.float64) for _ in range(3))
    tree.child, tree.child_token = table(M, K, fill=-1), table(M, K)
    tree.prior = table(M, K, dtype=torch.float64)
    tree.tokens, tree.lengths, tree.slots = table(M, T), table(M), table(M, T)
    tree.visits[:, 0] = 1
    return tree


# %% [markdown]
r"""
The second is the only place where a model runs. `fill` does for a batch of new nodes what `expand`, `roll_out` and `problem.score` did for one in
lesson 07. `grow` is the function that your `simulate` calls. `settings.log_prior` is the LM's log-probabilities after the repetition penalty.
"""


# %%
def fill(tree, b, node, texts):
    """Fill column `node` of the rows `b`, whose texts are `texts`."""
    lm, reader, settings = tree.reader.lm, tree.reader, tree.settings
    tree.tokens[b, node] = texts.tokens
    tree.lengths[b, node] = texts.lengths
    tree.slots[b, node] = texts.slots

    # Expand: one pass of the LM lists the children.
    best = settings.log_prior(reader, texts).topk(settings.children)
    tree.child_token[b, node] = best.indices
    tree.prior[b, node] = best.values.double().exp()

    # Roll out, as far as each text has room.
    def next_tokens(rows, tokens, lengths):
        return settings.log_prior(reader, Texts(tokens, lengths, texts.slots[rows])).argmax(1)

    has_ended = lm.is_end(texts.at_end(texts.tokens))  # `at_end` picks each row's last token
    room = torch.where(has_ended, 0, tree.limit[b] - texts.lengths)
    tree.ends[b, node] = room == 0
    steps = room.clamp(max=settings.rollout)
    rolled = roll_out_all(texts.tokens, texts.lengths, steps, next_tokens, lm.is_end)

    # Score: one pass of the guide.
    log_probs = tree.ask_guide(Texts(*rolled, texts.slots))
    tree.score[b, node] = log_probs.gather(1, tree.target[b, None])[:, 0].double().exp()


def grow(tree, b, parent, new, token):
    lengths, slots = tree.lengths[b, parent], tree.slots[b, parent]
    if tree.cache:  # part 3
        slots = child_slots(slots, lengths, tree.first_slot[b] + new)
    fill(tree, b, new, Texts(tree.tokens[b, parent], lengths, slots).append(token))


# %% [markdown]
r"""
The third plants each prompt as a root, calls your `write_all`, and reads the texts at the last roots. `settings.iterations` is the library's name
for the number of simulations. The options `cache`, `keep` and `early` are off for now. Skip the lines that use them: they call functions that you will write in part 3.

**Predict:** with 16 prompts in a batch, will this be 16 times as fast?
"""


# %%
@torch.no_grad()
def batched_search(lm, guide, prompts, targets, tokens, settings, cache=False, keep=False, early=False):
    """`settings` is a ctgen.PPLMCTS, used only for its numbers -> the new tokens, and how many texts were scored."""
    start = lm.texts(prompts, room=tokens)
    B, T = start.tokens.shape
    M = tokens * settings.iterations + 2  # a column for each simulation, the root's, and the empty one
    rows = torch.arange(B, device=lm.device)

    tree = new_trees(B, M, settings.children, T, lm.device)
    tree.settings, tree.c_puct, tree.grow = settings, settings.c_puct, grow
    tree.target = rows.new_tensor([guide.label_index(target) for target in targets])
    tree.limit = start.lengths + tokens
    tree.cache, tree.first_slot = cache, B * T + rows * M  # the prompts have the first B · T slots
    tree.reader = lm.open(B * (T + M)) if cache else Reader(lm, 0)
    tree.ask_guide = guide.open(tree.reader)

    def goes_on(tree):
        if not keep:
            return tree.visits[rows, tree.root] <= settings.iterations
        left = simulations_left(tree.visits[rows, tree.root], settings.iterations)
        if not early:
            return left > 0
        return (left > 0) & ~lead_is_safe(tree.visits[rows[:, None], tree.child[rows, tree.root]], left)

    fill(tree, rows, 0, start)
    write_all(tree, goes_on, keep)
    spans = zip(tree.tokens[rows, tree.root], start.lengths, tree.lengths[rows, tree.root])
    scored = int((tree.lengths[:, 1:] > 0).sum())
    return [text[first:end].tolist() for text, first, end in spans], scored


# %% tags=["varies"]
settings = ctgen.PPLMCTS(iterations=SIMULATIONS, rollout=ROLLOUT, repetition_penalty=1)


def yours(**options):
    return lambda: batched_search(lm, guide, prompts, targets, TOKENS, settings, **options)


record("+ batch", yours())

# %% [markdown]
r"""
Compare it with "no memory". It scores less than half as many texts, because a finished text keeps its score in the tree. That explains a factor of 2.3. Batching gives only the rest, which was less than 2 on our machine. That is less than the slider promised, and one reason is that the batches are not full. A row
that has reached a finished text takes no part in a pass, so the 120 simulations scored only 7 of the 16 rows, on average. We are not yet back at the speed of lesson 07.

Batching shares the fixed costs, and leaves the arithmetic as it was. A GPU has far more arithmetic to spare than two cores, and should gain more. To go further we must do less work.

## Part 3: doing less

If you are starting afresh, run the cells above first.

We will add a cache, keep the subtree from token to token, and stop a search once it is decided.

**Predict:** which of the three will save the most time?

### A cache shaped like a tree

Each pass still reads its whole text, though a node's text is its parent's plus one token. In lesson 01 a cache
solved that for one text. We could copy the parent's cache into each child, but then every node would store the
prompt again.

Instead, keep one pool of **slots**. A slot holds the keys and values of a single token. A text is then a list of slot
numbers, and attention reads the slots in that list. A child lists its parent's slots, and one of its own.
"""

# %%
course.diagram("slots")

# %% [markdown]
r"""
So a new node costs one token of memory and one token of work, before its roll-out. To read such a cache, attention needs one change. Lesson 01's `cached_step` used all the keys and values. Now each row picks its own from the pool, by
its slot numbers. The rows differ in length, so the places past a row's length must get a weight of 0.

### Exercise: attention over a pool (core, 12 min)

The specification, for row `b`:

```python
own = slots[b, : lengths[b]]
weights = (key_pool[own] @ query[b] / math.sqrt(d)).softmax(0)
output[b] = weights @ value_pool[own]
```

<details><summary>Hint</summary>

`key_pool[slots]` is [B, T, d]. A score of `-torch.inf` becomes a weight of 0, and `torch.arange(T, device=slots.device) >= lengths[:, None]` marks the places that need one.

</details>
"""


# %%
def attend(query, key_pool, value_pool, slots, lengths):
    """Queries [B, d], two pools [slots, d], slot numbers [B, T] and lengths [B] -> outputs [B, d]."""
    # BEGIN SOLUTION
    scores = (key_pool[slots] * query[:, None]).sum(2) / query.shape[1] ** 0.5
    is_padding = torch.arange(slots.shape[1], device=slots.device) >= lengths[:, None]
    weights = scores.masked_fill(is_padding, -torch.inf).softmax(1)
    return (weights[..., None] * value_pool[slots]).sum(1)
    # END SOLUTION


attend = course.check("attend", attend)

# %%
queries, keys, values = torch.randn(3, 44, 8)  # a pool of 44 slots, with made-up vectors
lists = [[0, 1, 2, 41], [0, 1, 2, 42, 43]]  # the nodes "dull" and "but" of the picture
slots, lengths = torch.tensor([[*lists[0], 0], lists[1]]), torch.tensor([4, 5])
shared = attend(queries[[41, 43]], keys, values, slots, lengths)
whole = torch.nn.functional.scaled_dot_product_attention
apart = torch.stack([whole(queries[own], keys[own], values[own], is_causal=True)[-1] for own in lists])
course.claim(
    torch.allclose(shared, apart, atol=1e-5), "one pool gives what a whole pass over each text gives"
)

# %% [markdown]
r"""
Your `attend` shows the idea, and the search below does not call it. ctgen's reader does the same in every layer and head of the model, with a pool for each. It runs the model only on the tokens whose
slots do not hold them yet. A roll-out's tokens are thrown away, so they get no slots in the tree. Our guide reads from left to right, in the LM's vocabulary, so it can use the same
slot numbers in a pool of its own. A classifier like that of lesson 03 could not. It reads in both directions, so a new token changes every earlier
state.

What is left for you is to give each new node its list. It is the parent's list, with one free slot put at position `lengths[b]`. In this exercise, `new` holds those slots.

### Exercise: the child's slots (core, 5 min)

<details><summary>Hint</summary>

`scatter(1, index, source)` returns a copy with one place changed in each row. Both arguments are columns, [B,
1].

</details>
"""


# %%
def child_slots(slots, lengths, new):
    """The parents' slots [B, T] and lengths [B], and a free slot for each [B] -> the children's slots [B, T]."""
    # BEGIN SOLUTION
    return slots.scatter(1, lengths[:, None], new[:, None])
    # END SOLUTION


child_slots = course.check("child_slots", child_slots)

# %% tags=["varies"]
record("+ cache", yours(cache=True))

# %% [markdown]
r"""
### Keep the subtree

After each token we throw the tree away, and the next search rebuilds much of it. Could we keep the chosen
child's subtree, and still get *exactly* the same result?

PUCT at a node looks only at that node's children. So the simulations that passed through the chosen child
made the same choices below it, in the same order, as a fresh search from that child would. The subtree *is* a
fresh search, stopped early. We only have to run the simulations that are missing.

That argument needs two conditions. A text must always get the same score, and the score must not depend on
where the root is. The second fails for $\alpha < 1$, where the likelihood is counted from the root.

A root's first visit only created it, so a root with $v$ visits holds $v - 1$ simulations. That is never more than a full search.

### Exercise: the missing simulations (core, 5 min)

<details><summary>Hint</summary>

A child with 31 visits was created by the first of them. How many went on to its own children?

</details>
"""


# %%
def simulations_left(root_visits, iterations):
    """The visits of each root [B] -> how many more simulations make it a full search, [B]."""
    # BEGIN SOLUTION
    return iterations - (root_visits - 1)
    # END SOLUTION


simulations_left = course.check("simulations_left", simulations_left)

# %% tags=["varies"]
record("+ reuse", yours(cache=True, keep=True))

# %% [markdown]
r"""
### Stop when it is decided

We use only the *winner* of the visit count. If it leads by 12 with 9 simulations left, those 9 cannot change
the token. A lead of exactly 9 is not safe, since it could end in a tie. The next search is not harmed, since it runs whatever simulations its subtree is missing.

### Exercise: a safe lead (core, 6 min)

<details><summary>Hint</summary>

`topk(2)` gives the first and the second. Imagine that the second gets every simulation that is left.

</details>
"""


# %%
def lead_is_safe(visits, left):
    """The children's visits [B, K] and the simulations left [B] -> [B] booleans."""
    # BEGIN SOLUTION
    first, second = visits.topk(2).values.unbind(1)
    return first - second > left
    # END SOLUTION


lead_is_safe = course.check("lead_is_safe", lead_is_safe)

# %% tags=["varies"]
record("+ early stop", yours(cache=True, keep=True, early=True))

# %% [markdown]
r"""
### The library

Last, we time `ctgen.PPLMCTS` on the same job. It saves work in more ways, which the appendix lists. Those help with many prompts and long texts, so here it may be no faster than your version.
"""


# %% tags=["varies"]
def library():
    results = ctgen.generate(lm, guide, prompts, targets, settings, max_new_tokens=TOKENS)
    return [result.token_ids for result in results], sum(result.guide_evals for result in results)


record("ctgen", library)
speed = [versions["lesson 07"].seconds / version.seconds for version in versions.values()]
course.bars(
    list(versions), {"speed": speed}, ylabel="times as fast as lesson 07", title="The same tokens, sooner"
)
plt.gca().bar_label(plt.gca().containers[0], fmt="%.1f")
course.figure(
    "Batching wins back most of what the memory saved. The cache, the subtree and the early stop then add to it."
)

# %%
course.claim(
    all(v.tokens == versions["ctgen"].tokens for v in versions.values()), "all versions wrote the same tokens"
)
course.claim(
    versions["+ reuse"].scored < versions["+ cache"].scored, "keeping the subtree saves the guide work"
)
course.claim(
    versions["ctgen"].scored == versions["+ early stop"].scored, "you score as many texts as the library"
)
course.claim(speed[-2] > 2, "your last version is more than twice as fast as your first")

# %% [markdown]
r"""
On our machine, the cache saved the most seconds. It halved the time, and the other two changes together halved it again. Notice what the chart says about lesson 07. Its dictionary already saved most of the repeated work, so
batching alone did not beat it. Your last version has both gains: it repeats almost nothing, and it shares each pass.

## Real text

Your search takes any LM and guide. Here it has the real models of lesson 07, on all six texts at once. That leaves time for longer texts, and for 50
simulations. With one simulation and no roll-out, it writes the unguided text.
"""

# %% tags=["varies"]
reviews = ctgen.load_guide("reviews")
real, length = (reviews.backbone, reviews, *course.demonstration()), course.size(16, quick=2)
methods = {
    "unguided": ctgen.PPLMCTS(iterations=1),
    "your search": ctgen.PPLMCTS(iterations=course.size(50, quick=4), rollout=3),
}
written = {
    name: batched_search(*real, length, method, cache=True, keep=True, early=True)[0]
    for name, method in tqdm(methods.items())
}
columns = {name: [reviews.backbone.decode(new) for new in each] for name, each in written.items()}
judged = course.beside(*course.demonstration(), columns).mean()

# %%
results = ctgen.generate(*real, methods["your search"], max_new_tokens=length)
course.claim(
    written["your search"] == [result.token_ids for result in results], "these are ctgen's tokens too"
)
course.claim(judged["your search"] > judged["unguided"] + 0.3, "the judge finds them well on target")

# %% [markdown]
r"""
## What you learned

- A batch of trees is a few tables of numbers, and each pass of a loop moves one level in all the trees.
- One slot for each node gives the tree a cache.
- PUCT looks only below a node. So a kept subtree is the start of the next search, and a safe lead can end this one.
  Neither changes a token.

**Where it fails.** One prompt alone gains nothing from batching. A guide that reads in both directions still reads every text
whole. And "the same tokens" holds up to rounding: a batch adds its numbers in another order, which can flip a
near tie.

**Sources.** Leblond et al. (2021), *Machine Translation Decoding beyond Beam Search*, EMNLP, for batched MCTS
over text. Kwon et al. (2023), *Efficient Memory Management for Large Language Model Serving with
PagedAttention*, SOSP, for a cache shared by index.
"""

# %% [markdown]
r"""
## Appendix: the library's version

Your rows move from token to token together, so a row that has decided waits for the slowest, and the batches run
half empty. `ctgen.PPLMCTS` has five more ways to save work, and one to save memory.

- Each row goes at its own pace. A pass of a model serves the rows that are waiting for it, and a finished row
  takes the next prompt.
- The LM runs on a node only when a simulation passes through it. Many leaves never need their priors.
- The models' answers are remembered by text, so a child reuses the part of its parent's roll-out that it would repeat.
- A small pass is filled with the texts that the search will probably ask about next.
- PUCT is computed again only along the path that changed.
- The columns and slots of discarded branches are used again, so memory does not grow with the length of the
  search.

The library's search is in `ctgen/methods/mcts`. It has your tables, and your loop: select, run the models, back up.
Here is that loop, with the two functions that do the work of your `descend`, `on_path` and back-up. `b` lists the
rows that are being served.
"""

# %% tags=["varies"]
import inspect

from ctgen.methods.mcts import simulation

for function in (ctgen.Search.run, simulation.select, simulation.back_up):
    print(inspect.getsource(function))

# %% [markdown]
r"""
Open the files in this order, and answer one question about each.

| File | Your code | Question |
|---|---|---|
| `search.py` | `write_all`, `simulate` | Your rows wait for each other at every token. What does a row wait for here? |
| `tree.py` | `new_trees` | You computed `step` in every simulation. The library stores it. When can it change? |
| `simulation.py` | `descend`, `on_path` | `follow` gives the node where a walk from each node would stop. Why is `stops == last` the path? |
| `rollout.py` | `roll_out_all` | `roll_on` may return before the roll-out is over. What makes it go on? |
| `choice.py` | `lead_is_safe`, `most_visited` | Why does `move_root` free columns, when you did not? |

<details><summary>Answers</summary>

1. A row waits only for a model's next pass. It does not wait for other rows to finish their token.
2. `step` can change only at the nodes on the path of the last simulation, since no other node's counts have changed.
3. A walk from any node on the path stops at the same last node. A walk from any other node stays in another branch, or does not move.
4. The loop of `Search.run`. In the next round the LM answers the roll-out's question, and `roll_on` is called again.
5. Freed columns are used again, so a tree needs about as many columns as one search has simulations, however long the text is.

</details>

### Change it

Each part of a simulation is a method of `ctgen.Search`, and you can override it. In this search a node is worth the best
score below it, and not the mean. PUCT divides `value_sum` by `visits`, so we store the best score times the visits.
"""


# %% tags=["varies"]
class MaxBackUp(ctgen.Search):
    def back_up(self, b, path, score):
        tree = self.tree
        value = tree.value_sum[b] / tree.visits[b].clamp(min=1)
        best = value.maximum(score[:, None])
        tree.visits[b] += path
        tree.value_sum[b] = (best * tree.visits[b]).where(path, tree.value_sum[b])


rows = []
for name, search in {"mean": ctgen.Search, "max": MaxBackUp}.items():
    changed = ctgen.PPLMCTS(search=search, iterations=SIMULATIONS, rollout=ROLLOUT)
    results = ctgen.generate(lm, guide, prompts, targets, changed, max_new_tokens=TOKENS)
    mean_score = sum(result.score for result in results) / len(results)
    rows.append((name, mean_score, sum(result.guide_evals for result in results)))
course.table(["back-up", "the guide's mean score", "texts scored"], rows)

# %% [markdown]
r"""
Your change got the batches, the cache and the counts for free. A few prompts cannot say which back-up is better, and
lesson 10 has the tools for that, and an exercise of this kind. `docs/search.md` lists the other steps, with two more examples.
"""
