"""What the lessons use besides the library: exercise checks, pictures and widgets.

Nothing heavy is imported until a name is used, so that the instructor's commands start quickly.
"""

from ctgen.lazy import lazy_names

__all__, __getattr__, __dir__ = lazy_names(
    __name__,
    {
        "lesson": ["start", "report", "size", "claim", "neutral_prompts", "openings", "stored", "reproduced"],
        "checking": ["check", "code_from"],
        "diagrams": ["diagram"],
        "pictures": ["bars", "draw_tree", "token_label", "COLOURS"],
        "display": ["coloured", "marked", "table"],
        "survey": ["write_sheets", "read_sheets", "analyse_sheets"],
        "tree_viewer": ["view_tree", "replay"],
        "widgets": ["explore", "playground", "reorder"],
    },
)
