"""What the lessons use besides the library: exercise checks, pictures and widgets.

Nothing heavy is imported until a name is used, so that the instructor's commands start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "lesson": [
            "start",
            "report",
            "size",
            "claim",
            "demonstration",
            "neutral_prompts",
            "openings",
            "next_log_values",
            "stored",
            "reproduced",
        ],
        "checking": ["check", "code_from"],
        "diagrams": ["diagram"],
        "pictures": ["figure", "bars", "intervals", "draw_tree", "token_label", "COLOURS"],
        "display": ["judge", "beside", "coloured", "marked", "table"],
        "survey": ["write_sheets", "read_sheets", "analyse_sheets"],
        "tree_viewer": ["view_tree", "replay"],
        "widgets": ["explore", "playground", "reorder"],
    },
)
