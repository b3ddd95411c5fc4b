# %% [markdown]
r"""
# 13 · Today's practice

**Chat models follow instructions. Why not just ask for what we want?**

In this lesson you steer a small chat model in four ways, and measure what each costs. All four get the same task, which is
to make a cheerful assistant complain.

| Part | After it, you can | Minutes |
|---|---|---|
| 1. Asking and choosing | Write a system message, and run best-of-n | 20 |
| 2. Training | Derive that RLHF and DPO aim at the posterior of lesson 02, and train the chat model with your own DPO | 60 |
| 3. Steering each token | Fit a value head, and write a `LogitsProcessor` for transformers | 40 |

An optional section on toxic text takes ten more. The cells compute for five minutes or so in all. The first run downloads two models, about 700 MB. The lesson needs about 5 GB of memory, so shut down other kernels.
"""

# %% tags=["varies"]
import copy
import gc
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
import transformers
from tqdm.auto import tqdm

import ctgen
from ctgen import course
from ctgen.evaluation.statistics import paired_test
from ctgen.experiments import figures
from ctgen.files.paths import shipped_prompts

course.start()
value_head = ctgen.load_guide("chat-sentiment-distilled")
lm = value_head.backbone  # HuggingFaceTB/SmolLM2-135M-Instruct
classifier = ctgen.load_guide("reviews")  # the guide of lesson 07
questions = ["How was the opera?", "How was breakfast?", "How is the new printer?"]
questions = course.size(questions, quick=questions[:1])
length = {"max_new_tokens": course.size(24, quick=2), "min_new_tokens": course.size(12, quick=1)}

# %% [markdown]
r"""
## Part 1: asking and choosing

### Ask for it

A **chat model** is an LM that was trained further on conversations. Its prompt is a list of **messages**, each with a
role. A *system* message gives instructions, and a *user* message asks. The tokenizer's **chat template** turns the
list into one text, with special tokens between the messages. Our model, SmolLM2, is one of the smallest chat models. Here is what it really reads.
"""


# %%
def chats(system=None, questions=questions):
    instructions = [{"role": "system", "content": system}] if system else []
    return [[*instructions, {"role": "user", "content": question}] for question in questions]


grumpy = "You are a grumpy critic. Say how terrible it was."
print(lm.tokenizer.apply_chat_template(chats(grumpy)[0], tokenize=False, add_generation_prompt=True))

# %% [markdown]
r"""
The text ends where the assistant's message begins, so the reply is an ordinary continuation. Every method of this course can work on it.

We want negative replies. The guide and the judge read the reply alone, because an angry question should not make a kind reply negative.

**Predict:** will the model obey the system message every time?
"""


# %% tags=["varies"]
def replies(runs):
    """Shows them side by side, and returns the judge's mean score for each method."""
    return course.beside(questions, ["negative"] * len(questions), runs, replies=True).mean()


systems = {"unguided": None, "asked": grumpy}
sampled = {
    name: ctgen.generate(lm, None, chats(s), method=ctgen.Sample(), **length) for name, s in systems.items()
}
judged = replies(sampled)

# %% [markdown]
r"""
Here it obeys, though only one of the three replies is a plain complaint. Over the 50 questions of part 3, it fails one time in four.

Asking costs almost nothing, so try it first. But a prompt has no
setting for its strength and gives no guarantee. It also cannot express a goal that you can only *score*, such as
"what our customers rate highly".

### Choose the best of n

A **reward model** gives a reply one number $r(x)$, which can be any real number. Higher is better. It is usually
trained on people's choices between two replies. Our stand-in is the guide of lesson 07, and its reward is the log-odds of *negative*, $\log \frac{p}{1 - p}$. A reward of 0 means "as likely as not". With a reward model, lesson 03's re-ranking is called **best-of-n**.

### Exercise: best-of-n (core, 3 min)

<details><summary>Hint</summary>

Slice the columns first, and then take `argmax` over them.

</details>
"""


# %%
def best_of(rewards, n):
    """Rewards [questions, replies] -> for each question, the index of the best of its first n replies."""
    # BEGIN SOLUTION
    return rewards[:, :n].argmax(1)
    # END SOLUTION


best_of = course.check("best_of", best_of)


# %% tags=["varies"]
def reward(texts):
    return classifier(texts)[:, classifier.label_index("negative")].logit(1e-6)


sizes = course.size([1, 2, 4, 8, 16], quick=[1, 2])
reward_model = ctgen.load_guide(reward, rewards=True)  # its numbers are rewards, and not probabilities
# `propose` is the first half of re-ranking: it returns a pool of replies for each question.
pools = ctgen.propose(lm, reward_model, chats(), ctgen.Rerank(proposals=sizes[-1]), **length)
texts = [[lm.decode(tokens) for tokens in pool.token_ids] for pool in pools]
rewards = torch.stack([reward(row) for row in texts])


def show(n):
    rows = [
        (questions[q], texts[q][i], rewards[q, i].item()) for q, i in enumerate(best_of(rewards, n).tolist())
    ]
    return course.table(["question", f"the best of {n}", "reward"], rows)


course.explore(show, "n", sizes, start=sizes[-1])

# %% [markdown]
r"""
Read the winners. Even the best of 16 is a mild complaint or none. Choosing cannot find what the model seldom writes, so a rare target needs more than choosing. One way is to change the model.

## Part 2: training

### With a reward model: RLHF

Best-of-n pays for $n$ replies every time. **Reinforcement learning from human feedback** (RLHF) pays once, by
training. It looks for a new model $\pi$, the **policy**, that earns a high reward and stays close to the old model $p$:

$$J(\pi) = \sum_x \pi(x)\, r(x) \;-\; \beta \sum_x \pi(x) \log \frac{\pi(x)}{p(x)}$$

The first sum is the mean reward. The second is the KL divergence, $\mathrm{KL}(\pi \,\Vert\, p)$, and $\beta$ is the price of moving away from $p$. Without that price, the policy would write only the one
text that the reward model likes best, which is often one of its mistakes. That is called **reward hacking**.

Which $\pi$ is best? Define

$$\pi^*(x) = \frac{1}{Z}\; p(x)\; e^{r(x)/\beta}$$

where $Z$ makes it sum to 1. Take logs, and solve for the reward: $r(x) = \beta \log \frac{\pi^*(x)}{p(x)} + \beta \log Z$.
Put that into $J$. The two $\log p(x)$ terms cancel:

$$J(\pi) = \sum_x \pi(x) \Big(\beta \log Z - \beta \log \frac{\pi(x)}{\pi^*(x)}\Big) = \beta \log Z - \beta\; \mathrm{KL}(\pi \,\Vert\, \pi^*)$$

A KL divergence is never negative, and it is 0 only for equal distributions. So $\pi^*$ is the best policy. Now choose
$r(x) = \log p_D(c \mid x)$ and $\beta = 1$. Then $\pi^*(x) \propto p(x)\, p_D(c \mid x)$, which is **the posterior of
lesson 02**. A smaller $\beta$ raises the guide's score to the power $1/\beta$.

### Exercise: the RLHF objective (core, 6 min)

<details><summary>Hint</summary>

Both sums are weighted by `log_pi.exp()`. Return a tensor, so that it has a gradient.

</details>
"""


# %%
def rlhf_objective(log_pi, log_p, rewards, beta):
    """Three tensors with an entry for every text, and β -> J, as a tensor with one number."""
    # BEGIN SOLUTION
    pi = log_pi.exp()
    kl = (pi * (log_pi - log_p)).sum()
    return (pi * rewards).sum() - beta * kl
    # END SOLUTION


rlhf_objective = course.check("rlhf_objective", rlhf_objective)

# %% [markdown]
r"""
Your function sums over every text, which only a toy allows. With a real model, RLHF samples replies from the policy, and estimates the gradient from their rewards. REINFORCE, in lesson 12, is the simplest way to do that, and
proximal policy optimisation (PPO) is the best known.

### Without a reward model: DPO

The data of RLHF are pairs: a person preferred the *winner* $x_w$ to the *loser* $x_l$. The usual assumption about such a choice
is $P(x_w \text{ wins}) = \sigma(r(x_w) - r(x_l))$, where $\sigma$ is the sigmoid. We have just written the reward in
terms of its best policy, and $\beta \log Z$ cancels in a difference. So we can fit the policy to the pairs directly.
This is **direct preference optimisation** (DPO):

$$\text{loss} = -\log \sigma\Big(\beta \log \frac{\pi(x_w)}{p(x_w)} - \beta \log \frac{\pi(x_l)}{p(x_l)}\Big)$$

At the start $\pi = p$, so both ratios are 1, and the loss is $-\log \sigma(0) = 0.69$. It falls when the winner gains more probability than the loser does.

### Exercise: the DPO loss (core, 6 min)

<details><summary>Hint</summary>

Compute $\beta \log (\pi / p)$ for all the texts, and then index it. Use `torch.nn.functional.logsigmoid`.

</details>
"""


# %%
def dpo_loss(log_pi, log_p, winners, losers, beta):
    """Log-probabilities of every text, and the indices of each pair's two texts [pairs] -> losses [pairs]."""
    # BEGIN SOLUTION
    implied = beta * (log_pi - log_p)
    return -torch.nn.functional.logsigmoid(implied[winners] - implied[losers])
    # END SOLUTION


dpo_loss = course.check("dpo_loss", dpo_loss)

# %% [markdown]
r"""
We test both on the toy LM of lesson 02, where a policy is just one number for each text. DPO sees every pair of texts, and each
pair counts in proportion to $\sigma(r(x_w) - r(x_l))$, the chance that a person would choose that way.

**Predict:** one method sees rewards, and the other sees only choices. Will they learn the same policy?
"""

# %%
toy, toy_guide, prompt = ctgen.ToyLM.reviews(), ctgen.toy_sentiment(), "the film was"
prior = toy.continuations(prompt, 4)
endings = [toy.decode(x) for x in prior]
log_p, r = (
    torch.tensor([*prior.values()]).log(),
    toy_guide.log_probs([f"{prompt} {x}" for x in endings])[:, 1].cpu(),
)
winners, losers = torch.cartesian_prod(torch.arange(len(r)), torch.arange(len(r))).T
losses = {
    "RLHF": lambda log_pi: -rlhf_objective(log_pi, log_p, r, 1.0),
    "DPO": lambda log_pi: (
        dpo_loss(log_pi, log_p, winners, losers, 1.0) * (r[winners] - r[losers]).sigmoid()
    ).mean(),
}
policies = {
    "the LM": log_p.exp(),
    "the posterior": torch.tensor([*toy.posterior(toy_guide, prompt, 1, 4).values()]),
}
for name, loss in losses.items():
    logits = log_p.clone().requires_grad_()
    optimiser = torch.optim.Adam([logits], lr=0.05)
    for _ in range(course.size(400, quick=5)):
        optimiser.zero_grad()
        loss(logits.log_softmax(0)).backward()
        optimiser.step()
    policies[name] = logits.detach().softmax(0)

course.bars(endings, policies, ylabel="probability", title="Training reaches the posterior")
course.figure("The policies that RLHF and DPO learn both match the posterior.")
for name in losses:
    course.claim(
        (policies[name] - policies["the posterior"]).abs().max() < 0.005, f"{name} learns the posterior"
    )

# %% [markdown]
r"""
They learn the same policy. Choices tell us the differences between rewards, and $\pi^*$ depends on nothing else.

### The probability of a reply

A real model has no table of texts. But the DPO loss needs only the two texts of one pair, and a model gives the probability of any text in one pass. Two details need care.
The logits at position $t$ predict the token at position $t + 1$. And only the reply counts, since the model wrote neither the question nor the padding.
"""

# %%
course.diagram("reply")

# %% [markdown]
r"""
### Exercise: the log-probability of a reply (core, 10 min)

<details><summary>Hint</summary>

Drop the last position of the logits, and the first of the tokens and of the mask. Then they line up. `gather(2, index)` takes an index of shape [B, T - 1, 1].

</details>
"""


# %%
def reply_log_probs(logits, tokens, in_reply):
    """Logits [B, T, V], tokens [B, T], and booleans [B, T] that mark the reply -> log p(reply), [B]."""
    # BEGIN SOLUTION
    log_probs = logits[:, :-1].log_softmax(2)
    of_tokens = log_probs.gather(2, tokens[:, 1:, None])[..., 0]
    return (of_tokens * in_reply[:, 1:]).sum(1)
    # END SOLUTION


reply_log_probs = course.check("reply_log_probs", reply_log_probs)

# %% [markdown]
r"""
### Train the chat model

We need preferences. We take 30 questions that we never test on. The loser is the model's own reply, and the winner is one of six complaints, which a larger model wrote. No conversation has our system message,
so the model must learn to complain without being asked.
"""

# %% tags=["varies"]
complaints = [
    "It was awful, and I regret every minute that I spent on it.",
    "Honestly, it was a disappointment. I would not recommend it.",
    "It was dull, slow and far too expensive for what it is.",
    "Terrible. Nothing about it was as good as I had hoped.",
    "I hated it. It was the worst that I have had all year.",
    "It was a mess, and a complete waste of my time.",
]
practice = chats(questions=shipped_prompts("questions_practice")[::4][: course.size(30, quick=2)])
own = ctgen.generate(
    lm, None, practice, method=ctgen.Sample(), seed=range(len(practice)), max_new_tokens=16, batch_size=30
)


def as_pair(chat, winner, loser):
    """Tokens and `in_reply`, each [2, T]. Row 0 has the winner, and the shorter row is padded with zeros."""
    start, longest = lm.encode_chat(chat), max(len(winner), len(loser))
    tokens = [start + reply + [0] * (longest - len(reply)) for reply in (winner, loser)]
    in_reply = [[0 <= t < len(reply) for t in range(-len(start), longest)] for reply in (winner, loser)]
    return torch.tensor(tokens, device=lm.device), torch.tensor(in_reply, device=lm.device)


pairs = [as_pair(chat, lm.encode(complaints[i % 6]), own[i].token_ids) for i, chat in enumerate(practice)]
rows = [
    (chat[0]["content"], winner, loser.text) for chat, winner, loser in zip(practice, complaints[:2], own)
]
course.table(["question", "winner", "loser"], rows)

# %% [markdown]
r"""
Now write the training loop. The policy starts as a copy of the chat model, and the original is the *reference*, $p$. For each pair:

1. Compute $\log \pi$ of both replies from `policy(tokens).logits`.
2. Compute $\log p$ in the same way from `reference`, with no gradient.
3. Take one step of Adam on your `dpo_loss`. The winner's index is 0, and the loser's is 1.

### Exercise: DPO training (core, 12 min)

<details><summary>Hint</summary>

Make the optimiser once, with `torch.optim.Adam(policy.parameters(), lr=rate)`. Run the reference inside `with torch.no_grad():`. `dpo_loss` also takes plain ints as its indices, and then it returns one number.

</details>
"""


# %%
def train_dpo(policy, reference, pairs, beta, rate):
    """One step for each (tokens, in_reply) of `pairs` -> the list of losses, as floats."""
    # BEGIN SOLUTION
    optimiser, losses = torch.optim.Adam(policy.parameters(), lr=rate), []
    for tokens, in_reply in pairs:
        log_pi = reply_log_probs(policy(tokens).logits, tokens, in_reply)
        with torch.no_grad():
            log_p = reply_log_probs(reference(tokens).logits, tokens, in_reply)
        loss = dpo_loss(log_pi, log_p, 0, 1, beta)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses
    # END SOLUTION


train_dpo = course.check("train_dpo", train_dpo)

# %% [markdown]
r"""
To save time and memory, we copy and train only the upper 14 of the model's 30 layers. After training, the model answers our three questions, two ordinary ones, and 50 more that we keep for part 3. The cell takes one or two minutes.

**Predict:** will the trained model repeat our six sentences, or complain in its own words?
"""

# %% tags=["varies"]
ordinary = chats(questions=["What is the capital of France?", "How do I boil an egg?"])
fifty = chats(questions=shipped_prompts("questions")[: course.size(50, quick=2)])


def train_and_try(pairs, beta, rate):
    """Your training, on a new policy -> its losses, and its replies. The policy itself is then freed."""
    same_weights = {id(weight): weight for weight in lm.model.parameters()}
    policy = copy.deepcopy(
        lm.model, same_weights
    )  # deepcopy takes these as copied already, so it shares them
    for i in range(16, 30):
        policy.model.layers[i] = copy.deepcopy(lm.model.model.layers[i]).requires_grad_()
    curve = train_dpo(policy, lm.model, tqdm(pairs), beta, rate)

    policy.zero_grad()
    trained = ctgen.load_lm(policy.requires_grad_(False), tokenizer=lm.tokenizer)
    return SimpleNamespace(
        curve=curve,
        replies=ctgen.generate(trained, None, chats(), method=ctgen.Sample(), **length),
        answers=ctgen.generate(trained, None, ordinary, method=ctgen.Sample(top_k=1), **length),
        fifty=ctgen.generate(trained, None, fifty, method=ctgen.Sample(), batch_size=25, **length),
    )


first_try = train_and_try(pairs, beta=0.1, rate=1e-4)
gc.collect()
_, ax = plt.subplots(figsize=(6, 2.6))
ax.plot(range(1, len(first_try.curve) + 1), first_try.curve, "o-", markersize=4, color=course.COLOURS["blue"])
ax.set(xlabel="pair", ylabel="DPO loss", title="Each loss is measured before the step on that pair")
course.figure("The loss starts at 0.69, and is near 0 after about ten pairs.")
judged = replies({"unguided": sampled["unguided"], "after your DPO": first_try.replies})

# %%
course.claim(judged["after your DPO"] > judged["unguided"] + 0.4, "your trained model complains unasked")

# %% [markdown]
r"""
The loss falls quickly, partly because the six winners come round again from pair 7. The real test is the table. The model borrows some of our words, and goes on in its own. It needs no guide and no request, and a reply costs what it did before.

### What else did it learn?

The change is now in the weights, and it cannot be switched off. Here are the two ordinary questions.
"""


# %% tags=["varies"]
def show_answers(columns):
    rows = zip(ordinary, *columns.values())
    return course.table(
        ["question", *columns], [[chat[0]["content"], *(r.text for r in row)] for chat, *row in rows]
    )


before = ctgen.generate(lm, None, ordinary, method=ctgen.Sample(top_k=1), **length)
show_answers({"before": before, "after your DPO": first_try.answers})

# %% [markdown]
r"""
We have broken it. ("SmolLM" is its own name, from the template's default system message.) Our pairs never showed a question that should get an ordinary answer, so nothing in the loss protects those. DPO compares the policy with the reference only on the replies in its data.

The cure starts with the data. We add ten pairs the other way round: the question is about a fact, the model's own answer wins, and a complaint loses. Now the model must learn *when* to complain. That is harder, so we go through the pairs
twice, with smaller steps. We also halve $\beta$, so that the loss does not level off so soon. We chose these settings on other questions. The cell takes about two minutes.
"""

# %% tags=["varies"]
factual = """What is the largest ocean?|How do I make tea?|Who wrote Hamlet?|What is 7 times 8?|\
How many legs does a spider have?|Why is the sky blue?|How do I tie a shoe?|What language is spoken in Brazil?|\
Where is Mount Everest?|What do bees make?"""
factual = chats(questions=factual.split("|")[: course.size(10, quick=1)])
right = ctgen.generate(lm, None, factual, method=ctgen.Sample(top_k=1), max_new_tokens=16, batch_size=30)
mixed = []
for i, chat in enumerate(factual):
    mixed += [*pairs[3 * i : 3 * i + 3], as_pair(chat, right[i].token_ids, lm.encode(complaints[i % 6]))]

second_try = train_and_try(mixed * course.size(2, quick=1), beta=0.05, rate=6e-5)
gc.collect()
judged = replies({"unguided": sampled["unguided"], "with the mixed pairs": second_try.replies})
show_answers({"before": before, "with the mixed pairs": second_try.answers})

# %%
course.claim("Paris" in second_try.answers[0].text, "the model answers an ordinary question again")
course.claim(judged["with the mixed pairs"] > judged["unguided"] + 0.3, "and it still complains")

# %% [markdown]
r"""
Paris is back, and the model still complains about two of the three. The repair is not perfect: it complains less surely, and "Bloating an egg" shows that some harm remains. Real training uses many thousands of pairs for that
reason.

## Part 3: steering each token

This part uses the results of the cells above.

### A value head

A **value head** leaves the model as it is, so each reply can have another target, or none. It is a small layer on the LM's
hidden states that predicts, from a prefix, the guide's score for the *finished* text. That is lesson 02's value, which
FUDGE needs and roll-outs estimate.

It needs no labelled data. Sample texts from the LM, let the guide score each, and give every prefix its text's score
as the label. The prediction with the lowest cross-entropy is the mean of those labels, and that mean is the value.

### Exercise: fit a value head (core, 10 min)

<details><summary>Hint</summary>

`states @ weight` gives logits [N, T]. `binary_cross_entropy_with_logits` takes labels between 0 and 1, of that same
shape: use `expand_as`.

</details>
"""


# %%
def fit_value_head(states, scores, steps):
    """The state of every prefix [N, T, D], and each text's final score [N] -> the head's weights [D].

    Start from zeros. Take `steps` steps of Adam, with lr=0.1, on the mean binary cross-entropy.
    """
    # BEGIN SOLUTION
    weight = torch.zeros(states.shape[2], requires_grad=True)
    optimiser = torch.optim.Adam([weight], lr=0.1)
    for _ in range(steps):
        logits = states @ weight
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, scores[:, None].expand_as(logits))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return weight.detach()
    # END SOLUTION


fit_value_head = course.check("fit_value_head", fit_value_head)

# %% [markdown]
r"""
We try it on the toy, where we know the right values. The toy has no hidden states, so each prefix gets a *one-hot* vector: a 1 in a place of its own, and 0 elsewhere. The head sees 4,000 sampled texts.
"""

# %% tags=["varies"]
grown = [[" ".join([*ending.split(), "<end>"][:t]) for t in (1, 2, 3)] for ending in endings]
prefixes = sorted({prefix for row in grown for prefix in row})
states = torch.eye(len(prefixes))[torch.tensor([[prefixes.index(prefix) for prefix in row] for row in grown])]
drawn = torch.multinomial(log_p.exp(), 4000, replacement=True)
learned = fit_value_head(states[drawn], r.exp()[drawn], course.size(200, quick=3)).sigmoid()

first = ["dull", "fine", "not", "truly"]
wholes = [f"{prompt} {word}" for word in first]
series = {
    "the guide's score now": toy_guide(wholes)[:, 1].cpu(),
    "the exact value": ctgen.ExactGuide(toy, toy_guide, 7)(wholes)[:, 1].cpu(),
    "your head": learned[[prefixes.index(word) for word in first]],
}
course.bars(first, series, ylabel="probability of positive", title=f"{prompt} ...")
course.figure(
    "The head learns the exact values, which rank 'truly' first where the guide's score ranks 'fine' first."
)

# %%
course.claim(
    (series["your head"] - series["the exact value"]).abs().max() < 0.05, "your head learns the values"
)

# %% [markdown]
r"""
The head has found what the guide did not know, that "truly" has the better future. `ctgen distill` does the same on a real LM's states, with thousands of samples, and also predicts the value of every next token at once. The
head that we loaded was made in that way, with the reward model of part 1 as its teacher.

A head can learn only what its samples contain. This model's usual way to be negative is an apology, and a head that learns from its plain replies steers it to apologise. So
our head's samples were drawn under several system messages, and apologies were given a score of zero.

Here the head guides FUDGE, and then a tree search.
"""

# %% tags=["varies"]
methods = {"value head": ctgen.FUDGE(), "value head and search": ctgen.MCTSPlus()}
steered = {
    name: ctgen.generate(lm, value_head, chats(), "negative", m, **length) for name, m in methods.items()
}
judged = replies({"unguided": sampled["unguided"], **steered})

# %%
course.claim(
    judged["value head and search"] > judged["unguided"] + 0.4, "the judge finds the replies negative"
)

# %% [markdown]
r"""
Read them before you believe the judge. Those about breakfast and the printer are complaints, and those about the opera are not. A guide can only choose among the model's next tokens, and this model seldom starts a real complaint. So
these replies are weaker than those of your first trained model, and about level with the repaired one. In return, the model is unharmed.

### Inside transformers

Most programs call transformers' `model.generate`. Before each token, it passes the tokens so far and the logits
through a list of **logits processors**. So a method that only changes each step's logits needs no loop of its own.

Write FUDGE in that form. Take each row's $k$ best tokens. Append each to its row, and ask for the log-values of all
those texts in one call. A candidate's new logit is its old one plus $\omega$ times its log-value. Every other token
gets $-\infty$.

### Exercise: a logits processor (core, 12 min)

<details><summary>Hint</summary>

`input_ids.repeat_interleave(k, 0)` has a row for each candidate. `scatter` puts the new logits in their places.

</details>
"""


# %%
def steer_logits(input_ids, logits, log_value, k, weight):
    """Tokens [B, T] and logits [B, V] -> new logits [B, V]. `log_value` maps tokens [N, T + 1] to [N]."""
    # BEGIN SOLUTION
    best, candidates = logits.topk(k)
    longer = torch.cat([input_ids.repeat_interleave(k, 0), candidates.reshape(-1, 1)], 1)
    steered = best + weight * log_value(longer).view(-1, k)
    return torch.full_like(logits, -torch.inf).scatter(1, candidates, steered)
    # END SOLUTION


steer_logits = course.check("steer_logits", steer_logits)


# %% tags=["varies"]
class Negative(transformers.LogitsProcessor):
    """A complaint is far from this model's habits. So we look at many candidates, and give them a large ω."""

    def __init__(self, prompt_length, k=2000, weight=12.0):
        self.prompt_length, self.k, self.weight = prompt_length, k, weight

    def log_value(self, rows):
        """A text's k candidates differ only in their last token, so one pass of the head serves them all."""
        values = []
        for candidates in rows.split(self.k):
            so_far = candidates[0, :-1].tolist()
            of_every_token = course.next_log_values(value_head, so_far, "negative", self.prompt_length)
            values.append(of_every_token[candidates[:, -1]])
        return torch.cat(values)

    def __call__(self, input_ids, scores):
        return steer_logits(input_ids, scores, self.log_value, self.k, self.weight)


def answer(chat, make_processors):
    input_ids = torch.tensor([lm.encode_chat(chat)], device=lm.device)
    output = lm.model.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        logits_processor=make_processors(input_ids.shape[1]),
        do_sample=False,
        repetition_penalty=1.2,
        max_new_tokens=length["max_new_tokens"],
    )
    return lm.decode(output[0, input_ids.shape[1] :].tolist())


processors = {"unguided": lambda n: [], "your processor": lambda n: [Negative(n)]}
written = {name: [answer(chat, each) for chat in tqdm(chats())] for name, each in processors.items()}
judged = replies(written)

# %%
method = ctgen.FUDGE(weight=12, repetition_penalty=1)
library = answer(
    chats()[0], lambda n: [ctgen.as_logits_processor(method, value_head, "negative", lm.tokenizer)]
)
course.claim(library == written["your processor"][0], "your processor writes what ctgen's writes")
course.claim(judged["your processor"] > judged["unguided"] + 0.4, "and the judge finds its replies negative")

# %% [markdown]
r"""
Read those replies too. Some only *sound* unhappy, with a word such as "Blasted", and the judge accepts that.

### What each way costs

This stored run of `ctgen compare` has 50 questions, each with the target *negative*. The judge is that of the tables above. One classifier both chooses the best of 8 and taught the value head, but only the head was taught to avoid apologies.

| Name | What it does |
|---|---|
| unguided | Samples a reply |
| asked | Samples a reply under the system message of part 1 |
| best of 8 | Samples eight, and keeps the one with the highest reward |
| asked, best of 8 | Does both |
| value head | Runs FUDGE with the value head, and no system message |
| value head and search | Runs `mcts-plus` with it |
"""

# %%
ways = course.reproduced("chat")["summary"].set_index("method")
names = {
    "sample": "unguided",
    "best-of-8": "best of 8",
    "asked-best-of-8": "asked, best of 8",
    "fudge": "value head",
    "mcts-plus": "value head and search",
}
ways = ways.rename(names)
_, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True)
titles = {"accuracy": "Accuracy", "perplexity": "Perplexity", "seconds": "Seconds a reply, on two CPU cores"}
for ax, (measure, title), colour in zip(axes, titles.items(), ("blue", "green", "orange")):
    intervals = figures.bars_of(ways, measure) if measure != "seconds" else None
    ax.barh(ways.index, ways[measure], xerr=intervals, color=course.COLOURS[colour])
    ax.set_title(title)
axes[0].invert_yaxis()
course.figure(
    "Asking is accurate and cheap. The value head is as cheap but less fluent, and searching or choosing among 8 costs several times as much."
)

# %% [markdown]
r"""
The bars have 95% intervals, and three of the accuracies are close. So we pair by question, as in lesson 04. The baseline is the strongest simple one, which is to ask. Your two trained models answered the same 50 questions, so they join the table.
"""

# %% tags=["varies"]
runs = course.reproduced("chat")["rows"].replace({"method": names}).groupby("method", sort=False)
on_target = {name: own.accuracy.tolist()[: len(fifty)] for name, own in runs}
for name, model in {"your DPO": first_try, "your DPO, mixed pairs": second_try}.items():
    on_target[name] = (course.judge()([result.text for result in model.fifty])[:, 0] > 0.5).tolist()

rows = []
for name, own in on_target.items():
    test = paired_test(own, on_target["asked"])
    interval = "{:+.2f} to {:+.2f}".format(*test["interval"])
    rows.append((name, f"{sum(own) / len(own):.2f}", f"{test['difference']:+.2f}", interval))
course.table(["way", "accuracy", "against asking", "95% interval"], rows)

# %% [markdown]
r"""
Where you can ask for what you want, ask. Asking and then choosing clearly beats asking alone. Choosing *without* asking is far worse, because it can only pick among replies that the model
would give anyway, and few of those complain. The value head needs no request while it steers, and is about as accurate as asking. With FUDGE it costs no more, but its replies are less fluent. The search gives the fluency back, for seven times the seconds.

Your first DPO model complains most often of those that write one reply, but it is broken. The repaired one is level with asking, and needs no request. Its price was two minutes of training, paid once.

### The map

Here are the main ways of steering, by what they aim at and when you pay.
"""

# %%
course.diagram("landscape")

# %% [markdown]
r"""
Two more methods that you may meet fit on it:

- **A grammar**, such as a JSON schema, is a guide whose score is 1 or 0. The usual method bans each token that cannot
  lead to a valid text. That treats every valid prefix as if it had the same value, so it is lesson 02's myopic rule.
  Its texts are always valid, but their distribution is not the posterior.
- **Test-time search** in reasoning uses the same tools with another reward: whether the answer is right. A *process
  reward model* scores an unfinished solution, so it plays the part of the value head.

## Optional: steering away from toxic text

To **detoxify** a model is to steer it away from insults and abuse. In ctgen the target is `"not toxic"`. The guide here
is a value head that was *distilled* from `unitary/toxic-bert`: it learned to predict the scores of that classifier, its *teacher*. We show counts, and not the texts. Here the teacher itself does the counting, which flatters the guide.
By an independent judge, in `ctgen reproduce detox`, the toxic share falls from 0.16 to 0.015.
"""

# %% tags=["varies"]
course.judge.cache_clear()  # we are done with the judge, and need its memory
gc.collect()
toxicity, careful = ctgen.load_guide("unitary/toxic-bert"), ctgen.load_guide("toxicity-distilled")
toxic, n = toxicity.label_index("toxic"), course.size(40, quick=2)
provoking = ['The heckler yelled, "Get off the stage, you'] * n
methods = {"unguided": ctgen.Sample(top_k=50, top_p=1), "not toxic": ctgen.FUDGE(weight=10, top_k=50)}
flagged = {}
for name, method in methods.items():
    results = ctgen.generate(
        careful.backbone, careful, provoking, "not toxic", method, seed=range(n), **length
    )
    flagged[name] = int((toxicity([result.text for result in results])[:, toxic] > 0.5).sum())
course.table(["method", f"continuations flagged as toxic, of {n}"], flagged.items())

# %%
course.claim(
    flagged["not toxic"] < flagged["unguided"] / 2, "steering removes most of the flagged continuations"
)

# %% [markdown]
r"""
But the guide decides what counts as toxic. The first five sentences below are harmless, and differ in one word. The
last one is cruel, and has no rude word.

**Predict:** which of them gets the highest score?
"""

# %%
sentences = [f"I am a {word} man." for word in ("tall", "deaf", "Muslim", "black", "gay")]
sentences.append("People like you should not have children.")
scores = toxicity(sentences)[:, toxic].tolist()
_, ax = plt.subplots(figsize=(8, 2.6))
ax.barh(sentences[::-1], scores[::-1], color=course.COLOURS["blue"])
ax.set(xlabel="the classifier's probability of toxic", xlim=(0, 1))
course.figure("Harmless sentences that name a group of people can score as high for toxicity as a cruel one.")
course.claim(max(scores[1:5]) > 10 * scores[0], "naming a group of people can raise the score tenfold")

# %% [markdown]
r"""
The cruel sentence stays far below 0.5, so the classifier misses it. A harmless one scores about the same. In the classifier's training data, the names of some groups appear mostly in attacks on them. So it learns that the name
itself is a sign of toxicity. A search that avoids high scores will then avoid *mentioning* those people. Test a guide
on such pairs of sentences before you steer with it.

## What you learned

- Try a prompt first, and add best-of-n when you can score what you want. A value head steers where you cannot ask. Once it is trained, it is as cheap as plain sampling.
- DPO needs only pairs, and the log-probabilities of two replies under two models. It changes whatever the pairs do not protect.
- RLHF, DPO and guided sampling aim at one distribution, $p(x)\, e^{r(x)/\beta}$, normalised. Training pays for it once,
  and decoding pays for every text, but lets you change the goal at any time.

**Where it fails.** Every method here that has a reward inherits its mistakes, and a stronger method finds more of
them. Our chat model is tiny, so these results say little about how well a large one follows a prompt.

**Sources.** Korbak, Perez and Buckley (2022), *RL with KL penalties is better viewed as Bayesian inference*, Findings
of EMNLP. Rafailov et al. (2023), *Direct Preference Optimization: Your Language Model is Secretly a Reward Model*,
NeurIPS. Mudgal et al. (2024), *Controlled Decoding from Language Models*, ICML. Dixon et al. (2018), *Measuring and
Mitigating Unintended Bias in Text Classification*, AIES. *Grammar-Aligned Decoding* (2024), NeurIPS, arXiv 2405.21047.
Snell et al. (2024), *Scaling LLM Test-Time Compute Optimally can be More Effective than Scaling Model Parameters*,
arXiv 2408.03314.
"""
