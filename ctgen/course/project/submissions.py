"""A student's method as files. A submission is one Python file, or a folder with `rule.py` in it."""

import ast
import dataclasses
import inspect
import runpy
import shutil
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

import ctgen
from ctgen.backend.devices import pick_device
from ctgen.course.marking import is_clutter
from ctgen.course.project.benches import bench
from ctgen.course.project.captured import is_own, names_used
from ctgen.errors import CtgenError, first_line
from ctgen.methods.base import Method
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.stopping import StopRule

MAIN_FILE = "rule.py"


def submissions_in(folder: Path) -> list[Path]:
    """Each folder with a `rule.py`, and each Python file outside those."""
    files = [path for path in sorted(folder.rglob("*.py")) if not is_clutter(path)]
    homes = {path.parent for path in files if path.name.lower() == MAIN_FILE and path.parent != folder}
    return [
        path
        for path in files
        if homes.isdisjoint(path.parents) or (path.name.lower() == MAIN_FILE and path.parent in homes)
    ]


def _names_in(path: str | Path) -> dict[str, Any]:
    """Run a submission's file, which may import the files beside it."""
    if not (file := Path(path, MAIN_FILE) if Path(path).is_dir() else Path(path)).is_file():
        raise CtgenError(f"there is no file {file}")
    home, before = file.resolve().parent, set(sys.modules)
    sys.path.insert(0, str(home))
    try:
        return runpy.run_path(str(file.resolve()))
    finally:
        sys.path.remove(str(home))
        for name in set(sys.modules) - before:  # the next submission may have a helper of the same name
            if Path(getattr(sys.modules[name], "__file__", None) or "/").parent == home:
                del sys.modules[name]


def load_method(path: str | Path) -> Method:
    """The `method` of a submission. A bare function `stop` is asked at every third of ten tokens."""
    names = _names_in(path)
    if isinstance(names.get("method"), Method):
        return names["method"]
    if not callable(names.get("stop")):
        raise CtgenError(f"{Path(path).name} defines no `method` and no function `stop`")
    return PPLMCTS(rollout="adaptive", stop=names["stop"])


def load_weights(file: str) -> dict[str, Any]:
    """What `save_rule` stored beside `file`. Like the file itself, this can run any code."""
    return torch.load(Path(file).with_suffix(".pt"), map_location=pick_device(), weights_only=False)


class _Script:
    """The lines that define some values again. What cannot be written as code goes into `weights`."""

    def __init__(self) -> None:
        self.defined: dict[str, Any] = {"ctgen": ctgen}
        self.blocks: list[str] = []
        self.weights: dict[str, Any] = {}
        self.helpers: set[str] = set()  # the files of the student's own modules

    def define(self, name: str, value: Any) -> str:
        if name in self.defined:
            if self.defined[name] is not value:
                raise CtgenError(f"your rules use the name {name!r} for two things; rename one of them")
            return name
        self.defined[name] = value
        home = value if isinstance(value, ModuleType) else inspect.getmodule(type(value))
        if home and home.__name__ != "__main__" and is_own(home) and home.__file__:
            self.helpers.add(home.__file__)
        if isinstance(value, ModuleType):
            self.blocks.insert(0, f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif isinstance(value, FunctionType) and is_own(value) and value.__name__.isidentifier():
            self._function(name, value)
        elif _is_literal(value):
            self.blocks.append(f"{name} = {value!r}")
        else:
            self.weights[name] = value
            self.blocks.append(f"{name} = saved[{name!r}]")
            if is_own(type(value)):  # its class is saved too, and this is for the reader
                methods = [part for part in vars(type(value)).values() if isinstance(part, FunctionType)]
                with suppress(OSError):
                    source = f"class {type(value).__name__}:\n" + "".join(map(inspect.getsource, methods))
                    self.blocks.append(textwrap.indent(source, "# "))
        return name

    def _function(self, name: str, function: FunctionType) -> None:
        source = textwrap.dedent(inspect.getsource(function))
        mentioned = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        in_header = {key: value for key, value in function.__globals__.items() if key in mentioned}
        own = set(function.__code__.co_varnames)
        for key, value in (in_header | names_used(function)).items():
            if key in mentioned - own:
                self.define(key, value)
        self.blocks.append(f"\n{source}" + f"\n\n{name} = {function.__name__}" * (name != function.__name__))

    def method(self, method: Any) -> None:
        settings = []
        for field in dataclasses.fields(method):
            if (value := getattr(method, field.name)) != field.default:
                name = value.__name__ if isinstance(value, FunctionType) else ""
                code = (
                    repr(value)
                    if _is_literal(value)
                    else self.define(name if name.isidentifier() else f"my_{field.name}", value)
                )
                settings.append(f"{field.name}={code}")
        self.blocks.append(f"\nmethod = ctgen.{type(method).__name__}({', '.join(settings)})")

    def write(self, file: Path) -> None:
        head = ["import ctgen"]
        if self.weights:
            head.append("from ctgen.course.project import load_weights\n\nsaved = load_weights(__file__)")
            torch.save(self.weights, file.with_suffix(".pt"), pickle_module=cloudpickle)
        for helper in self.helpers:
            shutil.copy(helper, file.parent)
        file.write_text("\n".join([*head, *self.blocks]) + "\n", encoding="utf-8")


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError):
        return isinstance(value, str | int | float | None) and ast.literal_eval(repr(value)) == value
    return False


def save_rule(rule: StopRule | Method, path: str | Path, overwrite: bool = False) -> Path:
    """Write a method from a notebook, or a bare stop rule, with the functions and weights that it uses.

    `path` is a folder, or a file name that ends in .py. It is written only if the copy writes the same text.
    """
    file = Path(path) if Path(path).suffix == ".py" else Path(path, MAIN_FILE)
    script = _Script()
    if isinstance(rule, Method):
        script.method(method := rule)
    elif callable(rule):
        script.define("stop", rule)
        method = PPLMCTS(rollout="adaptive", stop=rule)
    else:
        raise CtgenError(f"save_rule takes a method or a stop rule, and not {type(rule).__name__}")
    with tempfile.TemporaryDirectory() as scratch:
        script.write(draft := Path(scratch, file.name))
        made = {source: file.parent / source.name for source in Path(scratch).iterdir()}
        changed = [copy for source, copy in made.items() if source == draft or not _holds(copy, source)]
        if not overwrite and (taken := [copy for copy in changed if copy.exists()]):
            raise CtgenError(f"{taken[0]} exists; choose another name, or pass overwrite=True")
        expected = _sample_of(method)
        try:
            same = _sample_of(load_method(draft)) == expected
        except Exception as error:
            raise CtgenError(f"the rule does not work outside the notebook: {first_line(error)}") from error
        if not same:
            raise CtgenError(
                "the saved rule behaves differently; does it draw random numbers, or keep a state?"
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        for source, copy in made.items():
            shutil.copy(source, copy)
    return Path(path)


def _holds(copy: Path, source: Path) -> bool:
    return copy.is_file() and copy.read_bytes() == source.read_bytes()


def _sample_of(method: Method) -> list[Any]:
    on = bench("practice", 2)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return ctgen.generate(on.lm, on.guide, on.prompts, on.targets, method, max_new_tokens=4)
