"""Lesson 12."""

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


def _chains(draw: Draw) -> list[Case]:
    return [
        (draw.noise(keys, labels), 2 * draw.noise(labels, labels))
        for keys, labels in ((2, 2), (4, 3), (6, 4))
    ]


@exercise(
    (", key=places.get", ", key=list(facts).index", "Sort the keys by where their values are."),
    (" if places[key] >= 0", "", "Leave out a key whose value is not in the text."),
    (".lower()", "", "Match in any case."),
)
def find_plan(draw: Draw) -> list[Case]:
    facts = {"city": "Oslo", "year": "1950", "food": "Fish"}
    many = {f"key {letter}": f"{letter}{letter}" for letter in "abcdef"}
    drawn = many, " and ".join(draw.sample(list(many.values()), 5))
    return [(facts, "In 1950 they ate fish in Oslo."), (facts, "Fish is sold in Oslo."), drawn]


TURNED = (
    "+ transitions",
    "+ transitions.T",
    "`transitions` is [from, to], and you have used it the other way round.",
)


@exercise(
    ("labels[::-1]", "labels", "The labels are last first. Reverse them."),
    TURNED,
    ("+ transitions", "+ 0 * transitions", "That is each key's best label alone. Add the transitions."),
    on_cpu=True,
)
def viterbi(draw: Draw) -> list[Case]:
    return _chains(draw)


@exercise(TURNED, ("+ transitions", "+ 0", "That leaves out the transitions."), on_cpu=True)
def log_normaliser(draw: Draw) -> list[Case]:
    return _chains(draw)


@exercise(
    ("labels[:-1], labels[1:]", "labels[1:], labels[:-1]", TURNED[2]),
    (" + transitions[labels[:-1], labels[1:]].sum()", "", "A labelling's score includes its transitions."),
    (
        "log_normaliser(emissions, transitions) - score",
        "score - log_normaliser(emissions, transitions)",
        "That is log p. The loss is its negative.",
    ),
    on_cpu=True,
)
def crf_loss(draw: Draw) -> list[Case]:
    return [(*chain, draw.whole(len(chain[1]), len(chain[0]))) for chain in _chains(draw)]


@exercise(
    ("return -", "return ", "Descending that would lower the reward. A minus sign is missing."),
    ("(rewards - baseline)", "rewards", "Subtract the baseline from each reward."),
    (
        "(rewards.sum() - rewards) / (len(rewards) - 1)",
        "rewards.mean()",
        "A sample's baseline is the mean of the *other* samples.",
    ),
    (".mean()", ".sum()", "Take the mean over the samples."),
)
def reinforce_loss(draw: Draw) -> list[Case]:
    return [(draw.noise(size) - 3, draw.noise(size).sigmoid()) for size in (3, 6)]


@exercise(
    ("optimiser.zero_grad()", "pass", "The gradients of earlier records are still there. Call zero_grad."),
    ("optimiser.step()", "pass", "The model does not change. Call the optimiser's step."),
    (", lr=rate", "", "Give Adam the learning rate `rate`."),
    on_cpu=True,
)
def reinforce(draw: Draw) -> list[Case]:
    return [(mocks.Policy(draw.noise(2, 6)), [0, 1, 0, 0, 1, 0], mocks.reward, 0.3)]


@exercise(
    ("plan if finished else ", "", "A finished text must have told the whole plan."),
    ("plan[: len(told)]", "plan", "An unfinished text needs only a beginning of the plan."),
    ("told == wanted", "set(told) == set(wanted)", "The order of the keys matters too."),
)
def on_course(draw: Draw) -> list[Case]:
    facts = {f"key {letter}": f"{letter}{letter}" for letter in "abc"}
    plan = draw.sample(list(facts), 3)
    orders = [(), (0,), (1,), (1, 0), (0, 2), (0, 1, 2), (0, 2, 1)]
    draw.shuffle(orders)
    texts = [" and ".join(facts[plan[i]] for i in order) for order in orders]
    return [(facts, plan, text, finished) for text in texts for finished in (False, True)]


@exercise(
    (" + math.log(score(tokens))", "", "That is plain beam search. Add the log of the guide's score."),
    ("math.log(score(tokens))", "score(tokens)", "Add the logarithm of the score, and not the score."),
    ("log_p + log_next", "log_next", "A beam's log-probability is the sum over all its tokens."),
    ("log_p + log_next", "rank((tokens, log_p)) + log_next", "Do not store the guide's score in a beam."),
    (
        "[beam for beam in beams if ends(beam[0])]",
        "[b for b in beams[:1] if ends(b[0])]",
        "Finished beams stay candidates.",
    ),
    ("[:width]", "[:1]", "Keep `width` beams, and not only the best."),
    on_cpu=True,
)
def guided_beam(draw: Draw) -> list[Case]:
    models = [mocks.Writer(draw.random(), words=4) for _ in range(12)]
    return [(lm.next_tokens, lm.score, lm.ends, width) for width in (1, 2, 3) for lm in models]


@exercise(
    (
        "text[start:place]",
        "text[:place]",
        "The cue must come after the previous value, and not anywhere before.",
    ),
    ("cue != previous and ", "", "One cue may serve two values in a row, if both have it."),
    ("text.lower(), 0", "text, 0", "Match in any case."),
)
def has_cues(draw: Draw) -> list[Case]:
    facts = {"place": "Leeds", "year": "1931", "mission": "Apollo", "end": "Houston"}
    cues = {"place": "born", "year": "born", "end": "died"}
    words = [*facts.values(), "Born", "born", "died"]
    fixed = [
        "Born in Leeds in 1931",
        "On Apollo in Leeds",
        "He was born in Leeds and died in Houston in 1931",
    ]
    return [(facts, cues, text) for text in (*fixed, *(" ".join(draw.sample(words, 4)) for _ in range(20)))]
