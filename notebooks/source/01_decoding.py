# %% [markdown]
r"""
# 01 · How a model decodes

**A language model gives a probability for every next token. Who turns that into a text?**

After this lesson you can write temperature, nucleus sampling and beam search, and say what a key/value cache
saves. Most methods of the course are a change to one of these. At the end you write a whole decoding loop
for a transformers model. The lesson takes about 75 minutes.

Each exercise is a function with a gap. Fill the gap and run the cell: the last line checks your answer. If it
is unsolved or wrong, the check says why and the lesson goes on with a reference solution.
"""

# %% tags=["varies"]
import time

import matplotlib.pyplot as plt
import torch
import transformers

import ctgen
from ctgen import course

course.start()
lm = ctgen.load_lm("distilbert/distilgpt2")
course.diagram("decoding")

# %% [markdown]
r"""
## One step

A text $x$ is a sequence of tokens $x_1, \dots, x_T$, each one of the $V$ entries of a vocabulary. We write
$x_{<t}$ for the tokens before position $t$, and $v$ for a candidate for that position. One pass of the LM
gives a score $z_v$, a *logit*, to every candidate. The softmax makes them a distribution:

$$p(v \mid x_{<t}) = \frac{\exp z_v}{\sum_u \exp z_u}$$
"""

# %%
ids = lm.encode("The popcorn was unforgivably stale")  # a text as token numbers
print(ids, [lm.decode([token]) for token in ids], sep="\n")

# %% [markdown]
r"""
A common word is one token, with its space in front. A rare word is cut into pieces. Now we ask for the logits after a prompt.
"""

# %% tags=["varies"]
prompt = "I thought the movie was"
logits = lm.logits_after(prompt)  # [V]
top = logits.topk(14).indices.tolist()
words = [course.token_label(lm, token) for token in top]

course.bars(words, {"p": logits.softmax(0)[top]}, title=f"{prompt} ...", ylabel="probability")
course.figure(
    "The fourteen likeliest next tokens hold only a part of the probability, and the rest is a long tail."
)
print(f"V = {len(logits):,}. These 14 tokens hold {logits.softmax(0)[top].sum():.0%} of the probability.")
print(f"The logits run from {logits.min():.0f} to {logits.max():.0f}.")

# %% [markdown]
r"""
Much of the probability is outside the picture, spread thinly over tens of thousands of tokens. Each of them
is unlikely, but drawing *one of them* is not. The
next two rules both make that long tail less likely.

## Temperature

Divide the logits by a temperature $\tau$ before the softmax. Two tokens whose odds were $4:1$ then have odds
$4^{1/\tau}:1$. That is $16:1$ at $\tau = 0.5$ and $2:1$ at $\tau = 2$. As $\tau$ falls to 0 the likeliest
token takes everything, which is *greedy* decoding.

### Exercise: temperature (core, 3 min)

<details><summary>Hint</summary>

Tensors have a `softmax(dim)` method. It subtracts the largest logit first, which matters when all of them are
far below zero.

</details>
"""


# %%
def with_temperature(logits, temperature):
    """Logits [V] -> probabilities [V]."""
    # BEGIN SOLUTION
    return (logits / temperature).softmax(0)
    # END SOLUTION


with_temperature = course.check("with_temperature", with_temperature)

# %% [markdown]
r"""
## The nucleus

Temperature shrinks the tail and never removes it. *Nucleus* or *top-p* sampling cuts it off. Take tokens from
the likeliest down until they hold at least `top_p`, and share all the probability among those.

With probabilities 0.5, 0.25, 0.15 and 0.1 and `top_p` = 0.7, the first token is not enough and the first two
are. They become 2/3 and 1/3. The nucleus is small where the model is sure and large where it is not, unlike
*top-k* sampling, which always keeps the $k$ likeliest tokens.

### Exercise: the nucleus (core, 8 min)

<details><summary>Hint</summary>

Sort, and take the cumulative sum. A token stays if the tokens *before* it hold less than `top_p`. `scatter`
puts sorted values back in their places.

</details>
"""


# %%
def nucleus(probs, top_p):
    """Probabilities [V] -> probabilities [V], in the same order, with zeros outside the nucleus."""
    # BEGIN SOLUTION
    ranked, order = probs.sort(descending=True)
    before = ranked.cumsum(0) - ranked
    kept = probs.scatter(0, order, ranked * (before < top_p))
    return kept / kept.sum()
    # END SOLUTION


nucleus = course.check("nucleus", nucleus)

# %% [markdown]
r"""
**Predict:** both rules favour the likely tokens. Which one changes the *ratio* of the first two bars?
"""

# %%
probs = with_temperature(logits, 1.0)
rules = {
    "as it is": probs,
    "temperature 0.6": with_temperature(logits, 0.6),
    "top-p 0.3": nucleus(probs, 0.3),
}
course.bars(words, {name: p[top] for name, p in rules.items()}, ylabel="probability")
course.figure("Temperature changes the ratios of the tokens' probabilities, and the nucleus keeps them.")

# %% [markdown]
r"""
Only temperature does. The nucleus scales every survivor by the same factor. The two are often used together,
and then they interact: move the temperature, and see how many tokens a nucleus of 0.9 needs.
"""


# %% tags=["varies"]
def show(temperature):
    p = nucleus(with_temperature(logits, temperature), 0.9)
    title = f"{int((p > 0).sum()):,} tokens in the nucleus"
    course.bars(words, {"p": p[top]}, title=title, ylabel="probability", ylim=(0, 1))


course.explore(
    show,
    "temperature",
    [0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6, 2.0],
    start=0.4,
    alt="The higher the temperature, the flatter the bars and the larger the nucleus.",
)

# %% [markdown]
r"""
## The loop

To write a text, draw a token, append it, and ask again. This is your two functions at work.
"""


# %% tags=["varies"]
def sample(prompt, temperature, top_p, steps):
    text = lm.encode(prompt)
    for _ in range(steps):
        probs = nucleus(with_temperature(lm.logits_after(text), temperature), top_p)
        text.append(int(torch.multinomial(probs, 1)))
    return lm.decode(text).rstrip("\ufffd")  # a token may be half of a character, which shows as this sign


settings, steps = [(0.01, 1.0), (0.7, 0.9), (1.5, 1.0)], course.size(24, quick=2)
course.table(["temperature", "top-p", "text"], [(*s, sample(prompt, *s, steps)) for s in settings])

# %% [markdown]
r"""
At a low temperature the text is safe, and it tends to repeat itself. At a high one it stops making sense.

## The repetition penalty

Steering methods often choose tokens greedily, so they tend to repeat themselves. Most add a **repetition penalty** $\theta$, which lowers the logit of every token that the text already has:

$$z_v \leftarrow z_v / \theta \quad \text{if } z_v > 0, \qquad z_v \leftarrow z_v \cdot \theta \quad \text{otherwise}$$

It needs two cases, because dividing a negative logit would raise it. With $\theta = 1.2$, a logit of 6 becomes 5, and one of −70 becomes −84. GPT-2's logits are of the second kind, so for it this penalty is almost a ban.

### Exercise: the penalty (core, 5 min)

<details><summary>Hint</summary>

Work on `logits.clone()`. A list of tokens can index a tensor, and `torch.where` chooses between the two cases.

</details>
"""


# %%
def penalise(logits, used, penalty):
    """Logits [V] and a list of tokens -> new logits [V]. A token that was used twice is lowered only once."""
    # BEGIN SOLUTION
    lowered, old = logits.clone(), logits[used]
    lowered[used] = torch.where(old > 0, old / penalty, old * penalty)
    return lowered
    # END SOLUTION


penalise = course.check("penalise", penalise)

# %% tags=["varies"]
rows = []
for penalty in (1.0, 1.2):
    text = lm.encode(prompt)
    for _ in range(steps):
        text.append(int(penalise(lm.logits_after(text), text, penalty).argmax()))
    rows.append((penalty, lm.decode(text)))
course.table(["penalty", "greedy text"], rows)

# %% [markdown]
r"""
The word "I" still comes twice. The first has no space before it, so it is another token.

## Beam search

The probability of a text is the product of its steps, so its logarithm is their sum:

$$\log p(x) = \sum_t \log p(x_t \mid x_{<t})$$

Greedy decoding need not find the likeliest text, because a likely token may have no likely follower. *Beam search* keeps $k$ texts, which are called beams. At
each step it scores all $kV$ ways to extend one of them, and keeps the best $k$, whichever beams they come
from. The picture has $k = 2$, and made-up numbers.
"""

# %%
course.diagram("beams")

# %% [markdown]
r"""
### Exercise: a beam step (core, 8 min)

<details><summary>Hint</summary>

Broadcast `scores[:, None]` over the vocabulary, flatten, and take `topk`. Place `i` of the flattened table is
row `i // V`, column `i % V`.

</details>
"""


# %%
def beam_step(scores, next_log_probs):
    """Log-probabilities [k] and [k, V] -> the new beams' scores, parent beams and tokens, each [k], best first."""
    # BEGIN SOLUTION
    k, vocabulary = next_log_probs.shape
    best, places = (scores[:, None] + next_log_probs).flatten().topk(k)
    return best, places // vocabulary, places % vocabulary
    # END SOLUTION


beam_step = course.check("beam_step", beam_step)


# %% tags=["varies"]
def beam_search(prompt, k, steps):
    beams = [lm.encode(prompt)] * k
    scores = torch.tensor([0] + [-torch.inf] * (k - 1), device=lm.device)  # k copies count as one beam
    for _ in range(steps):
        next_log_probs = torch.stack([lm.logits_after(beam) for beam in beams]).log_softmax(1)
        scores, parents, tokens = beam_step(scores.float(), next_log_probs)
        beams = [beams[parent] + [token] for parent, token in zip(parents.tolist(), tokens.tolist())]
    return [(k, score, lm.decode(beam)) for score, beam in zip(scores.tolist(), beams)]


steps = course.size(8, quick=2)
greedy, wide = beam_search(prompt, 1, steps), beam_search(prompt, 4, steps)
course.table(["beams", "log p(x)", "text"], greedy + wide)

# %%
course.claim(wide[0][1] > greedy[0][1], "four beams find a likelier text than greedy decoding does")

# %% [markdown]
r"""
Notice how alike the four beams are. Some differ only in a last space or new line. That makes beam search a poor way to offer a guide a choice. In lesson 09b, re-ranking beams hardly steers.

## The cache

`sample` hands the whole text to the model at every step, so $T$ tokens cost $1 + 2 + \dots + T$ tokens of
work. Almost all of that is repeated. An *attention layer* is where a token looks at the earlier ones. There, position $t$ makes three vectors of width $d$, each by a learned linear map of its own state. Its *query* says what it is looking for. Its *key* says what it has to offer, and its *value* is what it
hands over when another token's query matches that key. Its output is a weighted mean of the values *up to* $t$:

$$\text{out}_t = \sum_{s \le t} w_s \, \text{value}_s, \qquad w = \operatorname{softmax}_s \frac{\text{query}_t \cdot \text{key}_s}{\sqrt d}$$

Nothing at position $s$ depends on a later token. So we can keep every key and value in a **cache**, and a new token has to compute only its own three vectors.
"""

# %%
course.diagram("cache")

# %% [markdown]
r"""
### Exercise: a cached step (core, 10 min)

<details><summary>Hint</summary>

`torch.cat([keys, key[None]])` appends a row. Then `keys @ query` is all the dot products at once.

</details>
"""


# %%
def cached_step(query, key, value, keys, values):
    """The new token's three vectors [d], and the cache, [t, d] twice -> its output [d], and the longer cache."""
    # BEGIN SOLUTION
    keys, values = torch.cat([keys, key[None]]), torch.cat([values, value[None]])
    weights = (keys @ query / len(query) ** 0.5).softmax(0)
    return weights @ values, keys, values
    # END SOLUTION


cached_step = course.check("cached_step", cached_step)

# %%
vectors = torch.randn(3, 6, 8)  # the queries, keys and values of six tokens, of width 8
keys = values = torch.empty(0, 8)
for t in range(6):
    out, keys, values = cached_step(*vectors[:, t], keys, values)

whole = torch.nn.functional.scaled_dot_product_attention(*vectors, is_causal=True)
course.claim(torch.allclose(out, whole[-1], atol=1e-5), "six cached steps end where one whole pass ends")

# %% [markdown]
r"""
## The whole loop, without ctgen

Now decode with the transformers library alone. You need two facts about its GPT-2:

- `model(input_ids, cache)` takes token ids of shape [1, T]. Its result has `.logits`, of shape [1, T, V]. The
  logits at the last position are those of the next token.
- The call *adds* the keys and values of `input_ids` to `cache`. So the first call gets the whole prompt, and each
  later call gets only the newest token.

The cache is GPT-2's second argument. Its keyword is `past_key_values` or `cache`, depending on your version.

### Exercise: a decoding loop (core, 12 min)

<details><summary>Hint</summary>

Call `new_cache()` once. In the loop, `input_ids.new_tensor([[token]])` makes the next input on the right device.

</details>
"""


# %%
@torch.no_grad()
def decode(model, new_cache, input_ids, steps, choose, end):
    """Continue `input_ids` [1, T] -> a list of up to `steps` new tokens.

    `new_cache()` makes an empty cache. `choose(logits)` turns logits [V] into a token, as an int.
    Stop when the token is `end`, and leave that token out.
    """
    # BEGIN SOLUTION
    cache, new = new_cache(), []
    for _ in range(steps):
        logits = model(input_ids, cache).logits[0, -1]
        token = choose(logits)
        if token == end:
            break
        new.append(token)
        input_ids = input_ids.new_tensor([[token]])
    return new
    # END SOLUTION


decode = course.check("decode", decode)

# %% tags=["varies"]
transformers.logging.disable_progress_bar()
tokenizer = transformers.AutoTokenizer.from_pretrained(lm.source, local_files_only=True)
model = transformers.AutoModelForCausalLM.from_pretrained(lm.source, local_files_only=True).to(lm.device)
input_ids = torch.tensor([tokenizer.encode(prompt)], device=lm.device)
choosers = {
    "greedy": lambda logits: int(logits.argmax()),
    "your nucleus": lambda logits: int(torch.multinomial(nucleus(with_temperature(logits, 0.7), 0.9), 1)),
}
steps, end = course.size(16, quick=2), tokenizer.eos_token_id
yours = {
    name: decode(model, transformers.DynamicCache, input_ids, steps, f, end) for name, f in choosers.items()
}
course.table(["rule", "text"], [(name, prompt + tokenizer.decode(new)) for name, new in yours.items()])

# %%
[library] = ctgen.generate(lm, None, prompt, method=ctgen.Sample(top_k=1), max_new_tokens=steps)
course.claim(tokenizer.decode(yours["greedy"]) == library.text, "your greedy loop writes what ctgen writes")

# %% [markdown]
r"""
Your loop has no repetition penalty, so even its sample may repeat itself.

### What the cache saves

We time one step in two ways: the model reads the whole text, or it reads one token and a cache. Each point is the median of five tries.

**Predict:** sketch the time of one step against the length of the text, for each.
"""


# %% tags=["varies"]
@torch.no_grad()
def milliseconds(length, cached):
    text, times = torch.randint(1000, (1, length), device=lm.device), []
    cache = transformers.DynamicCache()
    model(text, cache, logits_to_keep=1)
    for _ in range(5):
        before = time.perf_counter()
        inputs = (text[:, -1:], cache) if cached else (text,)
        model(*inputs, logits_to_keep=1).logits.sum().item()  # reading the result makes a GPU finish
        times.append(1000 * (time.perf_counter() - before))
    return sorted(times)[2]


lengths = course.size([5, 25, 50, 100, 150, 200], quick=[5])
for name, cached in {"no cache": False, "cache": True}.items():
    plt.plot(lengths, [milliseconds(length, cached) for length in lengths], "o-", label=name)
plt.gca().set(xlabel="tokens in the text", ylabel="milliseconds for one step", ylim=0)
plt.legend()
course.figure("Without a cache a step takes longer as the text grows, and with one its time stays level.")

# %%
with torch.no_grad():
    model(input_ids, cache := transformers.DynamicCache())
print(f"{len(cache.layers)} layers, each with keys and values of shape {list(cache.layers[0].keys.shape)}")

# %% [markdown]
r"""
With the cache, a step takes nearly the same time at all these lengths. It is not 200 times as fast for 200 tokens, because every pass has a fixed cost: all the weights must be read, even for one token.

The price is memory. That shape is [texts, heads, positions, width]: each layer does your `cached_step` twelve times side by side, once in each *head*. Lesson 06 steers the model by changing these numbers.

## What you learned

- A decoding rule turns next-token distributions into a text. Temperature reshapes each one, and the nucleus
  cuts it.
- Beam search looks for a likely *text*, by sums of log-probabilities.
- With a cache, a new token costs one token of work. Lesson 08 keeps a whole tree of texts that way.

**Where it fails.** These rules know only what is likely. None can be told what you *want*.

**Sources.** Holtzman et al. (2020), *The Curious Case of Neural Text Degeneration*, ICLR. Vaswani et al.
(2017), *Attention Is All You Need*, NeurIPS.
"""
