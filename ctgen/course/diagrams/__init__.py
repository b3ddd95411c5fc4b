"""A diagram of each method's mechanism. The background is white, so they can be read in a dark theme too.

Each is a public function of one of the modules here, and its docstring is its alt text.
"""

import inspect

import matplotlib.pyplot as plt

from ctgen.course.diagrams import beyond, search, steering
from ctgen.course.pictures import figure
from ctgen.errors import check_choice

DIAGRAMS = {
    name: draw
    for module in (steering, search, beyond)
    for name, draw in inspect.getmembers(module, inspect.isfunction)
    if draw.__module__ == module.__name__ and not name.startswith("_")
}


def diagram(name: str) -> None:
    check_choice("diagram", name, DIAGRAMS)
    ax = plt.figure(figsize=(9, 3.3), layout="none").add_axes((0, 0, 1, 1))
    ax.set(xlim=(-1, 101), ylim=(-1, 38))
    ax.axis("off")
    DIAGRAMS[name](ax)
    figure(str(DIAGRAMS[name].__doc__))
