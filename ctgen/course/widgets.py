"""Things to move. What they show is an ordinary output, so it is still there when a notebook is reopened."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
from IPython.display import HTML, display

import ctgen
from ctgen.course.pictures import as_image
from ctgen.errors import CtgenError
from ctgen.methods import METHODS
from ctgen.models.guide import Guide
from ctgen.models.lm import LanguageModel
from ctgen.result import COLUMNS, as_html, html_cells, html_table

WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
COURSE_ORDER = ("sample", "fudge", "rerank", "cc-lm", "gedi", "pplm", "ppl-mcts")


# A widget whose kernel has gone holds nothing but an error message. The note takes its place.
NOTE = (
    "<style>.jp-OutputArea-output.jupyter-widgets:not(:has(*)) {display: none}</style>"
    '<p style="opacity:0.6"><i>If there are no controls above, run this cell to get them.</i></p>'
)


class Panel:
    """Controls above a piece of HTML that they rewrite."""

    def __init__(self, *controls: ipywidgets.Widget) -> None:
        self.view, self.box = ipywidgets.HTML(), ipywidgets.HBox(controls)

    def _ipython_display_(self) -> None:
        widget = {"version_major": 2, "version_minor": 0, "model_id": self.box.model_id}
        display({WIDGET_TYPE: widget, "text/plain": "<a widget>"}, raw=True)
        shown = display(HTML(NOTE + self.view.value), display_id=True)
        self.view.observe(lambda change: shown.update(HTML(NOTE + change.new)), "value")


class Explorer(Panel):
    """A slider over `values`. `show(value)` draws figures, or returns a table, or both."""

    def __init__(
        self, show: Callable[[Any], Any], name: str, values: Sequence[Any], start: Any = None
    ) -> None:
        self.show = show
        self.slider = ipywidgets.SelectionSlider(
            options=list(values),
            value=values[0] if start is None else start,
            description=name,
            continuous_update=False,
            style={"description_width": "initial"},
            layout={"width": "30em"},
        )
        super().__init__(self.slider)
        self.slider.observe(self.redraw, "value")
        self.redraw()

    def redraw(self, change: Any = None) -> None:
        before = set(plt.get_fignums())
        text, parts = self.show(self.slider.value), []
        for number in sorted(set(plt.get_fignums()) - before):
            parts.append(as_image(plt.figure(number), f"At {self.slider.description} = {self.slider.value}"))
            plt.close(number)
        self.view.value = "".join(parts) + (text._repr_html_() if text is not None else "")


class Reorderer(Panel):
    """A button for each key, which moves it one place earlier. `show(keys)` returns a table."""

    def __init__(self, show: Callable[[tuple[str, ...]], Any], keys: Sequence[str]) -> None:
        self.show, self.keys = show, list(keys)
        self.buttons = [ipywidgets.Button(tooltip="Move this one place earlier") for _ in keys]
        super().__init__(*self.buttons)
        for button in self.buttons:
            button.on_click(self.move)
        self.redraw()

    def move(self, button: ipywidgets.Button) -> None:
        place = self.buttons.index(button)
        key = self.keys.pop(place)
        self.keys.insert(place - 1 if place else len(self.keys), key)  # the first goes round to the end
        self.redraw()

    def redraw(self) -> None:
        for button, key in zip(self.buttons, self.keys, strict=True):
            button.description = f"◀ {key}"
        self.view.value = self.show(tuple(self.keys))._repr_html_()


class Playground(Panel):
    """One prompt through the methods of lessons 01 to 08. `lm` is distilgpt2, which the other guides fit."""

    def __init__(
        self, lm: LanguageModel, classifier: Guide, prompt: str, target: str = "negative", tokens: int = 12
    ) -> None:
        self.lm, self.tokens, self.judge = lm, tokens, classifier
        self.guide = cache(
            lambda source: classifier if source == classifier.name else ctgen.load_guide(source)
        )
        self.prompt = ipywidgets.Text(prompt, layout={"width": "26em"})
        self.target = ipywidgets.Dropdown(
            options=["negative", "positive"], value=target, layout={"width": "9em"}
        )
        self.button = ipywidgets.Button(description="Generate")
        super().__init__(self.prompt, self.target, self.button)
        self.button.on_click(self.run)
        self.prompt.on_msg(self.on_key)
        self.run()

    def on_key(self, box: Any, message: dict[str, Any], buffers: Any) -> None:
        if message.get("event") == "submit":  # the Enter key
            self.run()

    def run(self, button: Any = None) -> None:
        rows, prompt, target = [], self.prompt.value, self.target.value
        self.button.disabled = True
        try:
            for name in COURSE_ORDER:
                settings, source = METHODS[name].settings, METHODS[name].guide
                method = getattr(ctgen, settings)()
                [result] = ctgen.generate(
                    self.lm, self.guide(source), prompt, target, method, max_new_tokens=self.tokens
                )
                score = self.judge(result.whole)[0, self.judge.label_index(target)].item()
                rows.append([name, *html_cells(replace(result, score=score))[1:]])
                self.view.value = html_table(["method", "text", "the classifier's score", COLUMNS[-1]], rows)
        except CtgenError as error:
            self.view.value = f"<p>{as_html(str(error))}</p>"
        finally:
            self.button.disabled = False


explore, reorder, playground = Explorer, Reorderer, Playground  # as the lessons call them
