"""Lessons 11 to 13."""

from matplotlib.axes import Axes

from ctgen.course.diagrams.shapes import BLUE, GREEN, GREY, ORANGE, box, cells, chain, link, note
from ctgen.experiments.style import COLOURS


def particles(ax: Axes) -> None:
    """At resampling, particles with low weights die, and copies of the good ones replace them."""
    for x, title in ((12, "1. Extend"), (38, "2. Weigh"), (64, "3. Resample"), (89, "4. Extend again")):
        note(ax, (x, 35), title, weight="bold")
    weighed = []
    for y, word, weight in ((27, "dull", 0.04), (19, "dull", 0.04), (11, "fine", 0.72), (3, "truly", 0.20)):
        fill = BLUE if weight > 0.1 else GREY
        weighed.append(chain(ax, y, [(12, f"was {word}", fill), (38, f"w = {weight:.2f}", fill)])[1])
    copies = (
        (27, 2, "fine", "<end>"),
        (19, 2, "fine", "but"),
        (11, 2, "fine", "<end>"),
        (3, 3, "truly", "great"),
    )
    for y, parent, word, following in copies:
        link(ax, weighed[parent], chain(ax, y, [(64, word, BLUE), (89, f"{word} {following}", BLUE)])[0])


def plan(ax: Axes) -> None:
    """A planner orders the keys, a generator writes the text, and F recovers a plan from a text."""
    steps = [
        (11, "city: Oslo\nfood: fish", GREY),
        (36, "the planner", ORANGE),
        (60, "plan:\nfood, city", GREEN),
    ]
    record, _, order = chain(ax, 30, steps)
    generator, text = chain(ax, 9, [(36, "the generator", BLUE), (80, "They eat fish in Oslo.", GREY)])
    link(ax, record, generator)
    link(ax, order, generator)
    link(ax, text, order, COLOURS["red"], ls="--")
    note(ax, (74, 20), "F finds a text's plan", color=COLOURS["red"], ha="left")


def trellis(ax: Axes) -> None:
    """Food is best in position 2, with a total of 4. Its pointer leads back to city in position 1."""
    for x, title in ((30, "key 1: city"), (72, "key 2: food")):
        note(ax, (x, 35), title, weight="bold")
    for y, position in ((26, 1), (8, 2)):
        note(ax, (7, y), f"position {position}", weight="bold")
    city = [box(ax, (30, 26), "emission = 3\nbest = 3", GREEN), box(ax, (30, 8), "emission = 1\nbest = 1")]
    food = [
        box(ax, (72, 26), "emission = 2\nbest = 2 + max(3 − 2, 1 + 0) = 3"),
        box(ax, (72, 8), "emission = 1\nbest = 1 + max(3 + 0, 1 − 2) = 4", GREEN),
    ]
    for start, end in ((0, 0), (1, 0), (1, 1)):
        link(ax, city[start], food[end], "#aaaaaa")
    link(ax, food[1], city[0], COLOURS["blue"], lw=2.6)
    for at, transition in {(45, 28): "−2", (45, 6): "−2", (42, 19.5): "0", (42, 11): "0"}.items():
        note(ax, at, transition)
    note(ax, (60, 16.5), "the pointer back", color=COLOURS["blue"], ha="left")


def tries(ax: Axes) -> None:
    """The generator samples three texts. The best becomes likelier, and the worst less likely."""
    generator = box(ax, (8, 17), "the\ngenerator", BLUE)
    samples = {"They eat fish in Oslo.": 1.0, "They eat fish.": 0.5, "Oslo is a city.": 0.0}
    for x, title in (
        (34, "samples for the\nplan (food, city)"),
        (58, "made-up\nreward"),
        (74, "minus the\nothers' mean"),
    ):
        note(ax, (x, 34.5), title, weight="bold")
    effects = (("likelier", GREEN), ("no change", GREY), ("less likely", ORANGE))
    for y, (text, reward), effect in zip((26, 17, 8), samples.items(), effects, strict=True):
        weight = reward - (sum(samples.values()) - reward) / 2
        steps = [(34, text, GREY), (58, f"{reward:g}", GREY), (74, f"{weight:g}", GREY), (92, *effect)]
        link(ax, generator, chain(ax, y, steps)[0])


def reply(ax: Axes) -> None:
    """Each position's logits predict the next token. Only the reply's tokens count towards log p."""
    size, reply = (11, 6), (0, 0, 0, 1, 1, 1, 0)
    fills = [GREEN if own else GREY for own in reply]
    cells(ax, (20, 33), "tokens", ("How", "was", "it?", "It", "was", "dull", "<pad>"), fills, size)
    cells(ax, (20, 26), "in_reply", reply, fills, size)
    cells(ax, (20, 15), "predicted by", ("", *(f"logits {t}" for t in range(6))), fills, size)
    cells(ax, (20, 8), "log-probability", ("", -3.1, -4.0, -0.5, -0.2, -2.3, -9.0), fills, size)
    note(ax, (69.5, 1), "log p(reply) = −0.5 − 0.2 − 2.3 = −3.0", weight="bold")


def landscape(ax: Axes) -> None:
    """Weighing and training aim at the posterior, and a search at a high reward. Only training pays once."""
    posterior = box(ax, (68, 32), "the posterior:  p(x) · exp(r(x) / β) / Z", GREEN)
    best = box(ax, (27, 32), "a likely text with\na very high reward", GREEN)
    ways = (
        ("Ask", "prompting,\ncontrol codes", None),
        ("Search", "best-of-n,\ntree search", best),
        ("Weigh steps", "FUDGE, GeDi,\nvalue heads", posterior),
        ("Weigh texts", "SMC, the sampling\nchooser", posterior),
        ("Train", "RLHF,\nDPO", posterior),
    )
    for i, (way, methods, aim) in enumerate(ways):
        own = box(ax, (8 + 21 * i, 18), way, ORANGE if way == "Train" else BLUE)
        note(ax, (8 + 21 * i, 10.5), methods)
        if aim:
            link(ax, own, aim)
    note(ax, (8, 25), "uses no\nreward", style="italic")
    note(ax, (40, 2), "paid for each text", style="italic", color=COLOURS["blue"])
    note(ax, (92, 2), "paid once", style="italic", color=COLOURS["red"])
    ax.plot([1, 80], [4.5, 4.5], color=COLOURS["blue"], lw=1)
