"""Lessons 00 to 06b."""

import math

from matplotlib.axes import Axes

from ctgen.course.diagrams.shapes import BLUE, GREEN, GREY, ORANGE, box, cells, chain, link, note
from ctgen.experiments.style import COLOURS


def steering(ax: Axes) -> None:
    """The LM likes 'great' best. Weighted by the guide's probability of negative, 'dull' comes first."""
    text = box(ax, (7, 17), "The film\nwas")
    for x, title in (
        (27, "the LM\nproposes"),
        (49, "the guide:\nwill it be negative?"),
        (69, "both\ntogether"),
    ):
        note(ax, (x, 34), title, weight="bold")
    for y, word, p, score in ((26, "great", 0.5, 0.02), (17, "long", 0.3, 0.4), (8, "dull", 0.2, 0.9)):
        steps = [(27, f"{word}  {p}", BLUE), (49, f"× {score}", ORANGE)]
        first, _, last = chain(ax, y, [*steps, (69, f"= {p * score:.2f}", GREEN if word == "dull" else GREY)])
        link(ax, text, first)
    link(ax, last, written := box(ax, (90, 8), "The film\nwas dull", GREEN))
    link(ax, written, box(ax, (90, 26), "the judge reads\nthe finished text"), ls="--")
    note(ax, (48, 1), "one step, with made-up numbers", style="italic")


def decoding(ax: Axes) -> None:
    """The LM gives a logit for every token, a decoding rule picks one, and the loop repeats."""
    steps = [(8, "the text\nso far", GREY), (27, "the LM", BLUE), (48, "a logit for\nevery token", GREY)]
    first, *_, last = chain(ax, 22, [*steps, (72, "a decoding\nrule", ORANGE), (92, "one\ntoken", GREY)])
    link(ax, last, first, connectionstyle="arc3,rad=-0.3")
    note(ax, (50, 4), "append the token, and repeat")


def beams(ax: Axes) -> None:
    """Greedy decoding takes 'a' and ends with 0.10. Two beams also keep 'going', which leads to 0.27."""
    root = box(ax, (8, 18), "the movie\nwas")
    branches = {
        (28, "a", 0.5): ((33, "bit", 0.2, BLUE), (25, "good", 0.1, GREY)),
        (13, "going", 0.3): ((16, "to", 0.9, GREEN), (8, "on", 0.1, GREY)),
        (2, "over", 0.2): (),
    }
    for (y, word, p), followers in branches.items():
        link(ax, root, first := box(ax, (32, y), f"{word}  {p}", BLUE if followers else GREY))
        for below, follower, q, fill in followers:
            link(ax, first, box(ax, (60, below), f"{follower}  {p} × {q} = {p * q:.2f}", fill))
    for at, remark in {(75, 33): "greedy decoding ends here", (75, 16): "the best of two beams"}.items():
        note(ax, at, remark, ha="left", style="italic")
    note(ax, (40, 2), "dropped: only two beams are kept", ha="left", style="italic")


def cache(ax: Axes) -> None:
    """A new token adds one key and one value to the cache, and its query reads all of them."""
    fills, size = [BLUE] * 3 + [GREEN], (11, 5)
    cells(ax, (16, 30), "token", ("the", "movie", "was", "a"), ["white"] * 4, size)
    cells(ax, (16, 22), "keys", [f"key {t}" for t in (1, 2, 3, 4)], fills, size)
    cells(ax, (16, 14), "weights w", (0.1, 0.5, 0.3, 0.1), [ORANGE] * 4, size)
    cells(ax, (16, 6), "values", [f"value {t}" for t in (1, 2, 3, 4)], fills, size)
    note(ax, (32.5, 35), "kept from earlier steps", color=COLOURS["blue"])
    note(ax, (54.5, 35), "new", color=COLOURS["green"])
    steps = {
        22: "compare query 4 with every key",
        14: "a softmax makes the weights",
        6: "output 4 is the weighted mean",
    }
    for number, (y, step) in enumerate(steps.items(), 1):
        note(ax, (63, y), f"{number}. {step}", ha="left")


def reranking(ax: Axes) -> None:
    """The LM proposes several finished texts, the guide scores each, and the best one is kept."""
    lm, guide = box(ax, (7, 18), "the LM", BLUE), box(ax, (68, 18), "the guide\nscores each", ORANGE)
    for y, text in {30: "a bit long.", 22: "a joy to watch.", 14: "about a dog.", 6: "dull."}.items():
        proposal = box(ax, (36, y), f"... was {text}", GREEN if "joy" in text else GREY)
        link(ax, lm, proposal)
        link(ax, proposal, guide)
    link(ax, guide, box(ax, (91, 18), "keep the\nbest one", GREEN))


def judges(ax: Axes) -> None:
    """The LM and the guide make the texts, and other models, which took no part, measure them."""
    method = box(ax, (33, 19), "a steering\nmethod", GREEN)
    link(ax, box(ax, (8, 28), "the LM", BLUE), method)
    link(ax, box(ax, (8, 10), "the guide", ORANGE), method)
    link(ax, method, texts := box(ax, (56, 19), "many texts"))
    readers = {
        31: "another classifier:\naccuracy",
        19: "another LM:\nperplexity",
        7: "the other texts:\nSelf-BLEU",
    }
    for y, reader in readers.items():
        link(ax, texts, box(ax, (86, y), reader))
    ax.plot([68, 68], [1, 37], color="#777777", ls=":")


def gedi(ax: Axes) -> None:
    """Two passes of the CC-LM give every token's posterior, which weights and filters the LM's choice."""
    bayes = box(ax, (66, 14), "Bayes' rule, for\nevery token v", GREEN)
    result = box(ax, (91, 24), "weight\nand filter", GREEN)
    for y, code in ((20, "negative"), (7, "positive")):
        link(ax, chain(ax, y, [(14, f"{code}: the film was", GREY), (42, "the CC-LM", ORANGE)])[1], bayes)
    link(ax, chain(ax, 32, [(14, "the film was", GREY), (42, "the LM", BLUE)])[1], result)
    link(ax, bayes, result)
    note(ax, (68, 31.5), "p(v | text)")
    note(ax, (79, 15.5), "P(c | text + v)", ha="left")
    note(ax, (42, 13.5), "two passes", style="italic")


def candidates(ax: Axes) -> None:
    """Adding S to one pass under each code gives two sums for every token, and so its posterior."""
    passes = {"negative": (-10.0, (-3.0, -7.0, -2.0)), "positive": (-11.0, (-8.0, -2.0, -2.0))}
    sums = [[so_far + each for each in row] for so_far, row in passes.values()]
    cells(ax, (30, 35.3), "the next token v", ("dull", "great", "a"), ["white"] * 3)
    for i, (code, (so_far, row)) in enumerate(passes.items()):
        cells(ax, (30, 29 - 5 * i), f"log p(v | {code}, x)", row, [ORANGE] * 3)
        cells(ax, (30, 16 - 5 * i), f"+ S of {code}, {so_far:g}", sums[i], [BLUE] * 3)
    posteriors = [
        f"{1 / (1 + math.exp((second - first) / 4)):.2f}" for first, second in zip(*sums, strict=True)
    ]
    cells(ax, (30, 3), "P(negative | x v)", posteriors, [GREEN] * 3)
    remarks = {
        26.5: "one pass of the CC-LM under each code",
        13.5: "the log-likelihood of the text with v",
        3: "divide by t + 1 = 4, and take\na softmax down each column",
    }
    for y, remark in remarks.items():
        note(ax, (60, y), remark, ha="left")


def losses(ax: Axes) -> None:
    """The LM loss reads a text under its own code alone. The class loss compares both codes."""
    readings = {27: ("negative", -3.0, GREEN), 9: ("positive", -3.2, GREY)}
    own, other = (
        chain(
            ax,
            y,
            [
                (15, f"{code}: the film was dull", GREY),
                (41, "the CC-LM", ORANGE),
                (59, f"S / t = {mean}", fill),
            ],
        )[2]
        for y, (code, mean, fill) in readings.items()
    )
    posterior = 1 / (1 + math.exp(readings[9][1] - readings[27][1]))
    link(ax, own, box(ax, (86, 30), f"LM loss: {-readings[27][1]}", BLUE))
    both = box(ax, (86, 13), f"P(negative) = {posterior:.2f}\nclass loss: {-math.log(posterior):.2f}", BLUE)
    link(ax, own, both)
    link(ax, other, both)
    note(ax, (15, 33), "the true class", style="italic")
    note(ax, (50, 1), "made-up numbers, with a = 1 and b = 0", style="italic")


def pplm(ax: Axes) -> None:
    """The gradient of the attribute loss flows back to the cache, and changes no weight of the LM."""
    steps = [(11, "the cache,\nH + Δ", GREEN), (36, "the LM\n(frozen)", BLUE)]
    steps += [(62, "next-token\ndistribution q", GREY), (88, "the attribute\nloss", ORANGE)]
    first, lm, _, last = chain(ax, 24, steps)
    link(ax, box(ax, (36, 34), "the last token"), lm)
    link(ax, last, first, COLOURS["red"], connectionstyle="arc3,rad=-0.35", lw=2.2)
    note(ax, (50, 5), "the gradient changes Δ, and no weight", color=COLOURS["red"])


def safeguards(ax: Axes) -> None:
    """For one token, PPLM repeats a loss with a KL term and a shrinking step, and then fuses q with p."""
    unmoved = chain(ax, 33, [(9, "the unmoved\ncache", GREY), (29, "the LM", BLUE), (45, "p", GREY)])
    moved = chain(ax, 13, [(9, "the moved\ncache", GREEN), (29, "the LM", BLUE), (45, "q", GREY)])
    loss = box(ax, (45, 23), "1. the attribute loss + λ · KL(q ‖ p)", ORANGE)
    fusion, _ = chain(ax, 23, [(79, "3. fusion\nof q and p", ORANGE), (96, "draw a\ntoken", GREY)])
    for source, bend in ((unmoved[2], -0.15), (moved[2], 0.15)):
        link(ax, source, loss)
        link(ax, source, fusion, connectionstyle=f"arc3,rad={bend}")
    step = box(ax, (9, 23), "2. a step\nthat shrinks", ORANGE)
    for start, end in ((loss, step), (step, moved[0])):
        link(ax, start, end, COLOURS["red"], lw=2.2)
    note(ax, (27, 5), "three rounds go round this loop", color=COLOURS["red"])
    note(ax, (79, 5), "and then, once", style="italic")


def direction(ax: Axes) -> None:
    """The direction d runs from the mean state of complaints to that of praise. Steering adds some of it."""
    means = []
    for (x, y), name, colour in (((25, 14), "complaints", "red"), ((70, 24), "praise", "blue")):
        cloud = [
            (x + 2.6 * i**0.5 * math.sin(2.4 * i), y + 1.8 * i**0.5 * math.cos(2.4 * i)) for i in range(3, 22)
        ]
        ax.plot(*zip(*cloud, strict=True), "o", color=COLOURS[colour], alpha=0.4)
        means.append(box(ax, (x, y), "mean", "white", COLOURS[colour]))
        note(ax, (x, y + 11), f"states of {name}", color=COLOURS[colour], weight="bold")
    link(ax, means[0], means[1], "black", lw=2.2)
    note(ax, (47, 22), "d", style="italic", fontsize=14)
    link(ax, box(ax, (46, 4), "a state h"), box(ax, (73, 10), "h, steered", GREEN), ls="--")


def blend(ax: Axes) -> None:
    """The tokens' embeddings, weighted by q, enter the LM as one more input, so the head has a gradient."""
    mixed = box(ax, (35, 22), "the blend,\none more input", GREEN)
    note(ax, (10, 36), "q(v) · embedding", weight="bold")
    for y, term in ((30, "0.5 · e(great)"), (22, "0.3 · e(long)"), (14, "0.2 · e(dull)")):
        link(ax, middle := box(ax, (10, y), term), mixed)
    lm, _, head = chain(
        ax, 22, [(55, "the LM", BLUE), (73, "mean of\nthe states", GREY), (92, "the head's\nloss", ORANGE)]
    )
    link(ax, mixed, lm)
    link(ax, box(ax, (55, 34), "the film was"), lm)
    link(ax, head, middle, COLOURS["red"], connectionstyle="arc3,rad=-0.25", lw=2.2)
    note(ax, (53, 3), "the gradient: make q(dull) larger, and q(great) smaller", color=COLOURS["red"])
