"""Text for a notebook to show: tables, and sentences coloured token by token by the guide."""

from collections.abc import Iterable, Sequence

from IPython.display import HTML

from ctgen.models.guide import Guide, Target
from ctgen.models.lm import LanguageModel
from ctgen.result import Result, as_html, html_table


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> HTML:
    """Floats get three significant digits, and everything else is shown as text."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return as_html(str(value))

    return HTML(html_table(header, ([cell(value) for value in row] for row in rows)))


def coloured(lm: LanguageModel, guide: Guide, results: Iterable[Result], label: Target) -> HTML:
    """Each token is coloured by the guide's probability of `label` for the text up to and including it."""
    index, rows = guide.label_index(label), []
    for result in results:
        prompt = lm.encode(result.prompt)
        grown = [lm.continuation(prompt, result.token_ids[: i + 1]) for i in range(len(result.token_ids))]
        scores = guide([result.prompt + text for text in grown])[:, index].tolist()
        spans, shown = [f'<span style="opacity:0.6">{as_html(result.prompt)}</span>'], ""
        for text, score in zip(grown, scores, strict=True):
            if not text.endswith("\ufffd"):  # half a character waits for its other half
                spans.append(_span(text[len(shown) :], score))
                shown = text
        rows.append([as_html(result.target or "none"), "".join(spans)])
    key = " ".join(_span(f" {p:g} ", p) for p in (0, 0.25, 0.5, 0.75, 1))
    legend = f"<p>The guide's probability of {as_html(guide.labels[index])}, for the text so far: {key}</p>"
    return HTML(html_table(["target", "text"], rows) + legend)


def _span(text: str, p: float) -> str:
    colour = f"rgba({'0,114,178' if p > 0.5 else '213,94,0'},{abs(p - 0.5):.2f})"
    return f'<span title="{p:.3f}" style="background-color:{colour}">{as_html(text)}</span>'
