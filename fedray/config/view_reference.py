"""The part of the reference that lists what each hook of a plugin is handed."""

import ast
import inspect
import textwrap
from collections.abc import Iterator

from fedray.config.protocol import Traffic
from fedray.core.jobs import Job
from fedray.core.updates import Updates
from fedray.policies.attacks.base import LocalView, UploadView
from fedray.policies.defenses.base import Context, ServerView
from fedray.policies.defenses.chain import Defended
from fedray.training.algorithm import ClientView, RoundView
from fedray.training.steering import Trainee

VIEWS: dict[type, str] = {
    Updates: "`updates`, in a stage's hooks",
    Context: "`context`, in a stage's hooks",
    ServerView: "`context.server`",
    Defended: "The answer of `view.defend`, `fedray.Defense` and `fedray.defend`",
    LocalView: "`view`, in an attack's `craft`, `poison` and `steer`",
    Trainee: "`trainee`, in an attack's `steer`",
    UploadView: "`view`, in an attack's `rewrite` and `forge`",
    ClientView: "`view`, in a client algorithm's `start`",
    RoundView: "`view`, in a client algorithm's hooks on the server",
    Traffic: "`traffic`, in a protocol's hooks",
    Job: "A job, as `traffic` gives it",
}


def members(view: type) -> Iterator[tuple[str, str]]:
    """Each public field, property and method as it is written in a hook, with its docstring."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(view))).body
    assert isinstance(definition, ast.ClassDef)
    for node, after in zip(definition.body, [*definition.body[1:], None], strict=True):
        match node, after:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                pass
            case ast.AnnAssign(ast.Name(name)), _:
                text = ""
            case ast.FunctionDef(name, arguments, _, decorators) as method, _:
                if "classmethod" in map(ast.unparse, decorators):
                    continue
                names = [one.arg for one in arguments.args[1:]] + ["**values"] * bool(
                    arguments.kwarg
                )
                name, text = (
                    name + f"({', '.join(names)})" * (not decorators),
                    ast.get_docstring(method) or "",
                )
            case _:
                continue
        if not name.startswith("_"):
            yield name, " ".join(text.split())


def sections() -> Iterator[str]:
    for view, title in VIEWS.items():
        rows = [f"| `{name}` | {text.replace('|', '&#124;')} |" for name, text in members(view)]
        yield "\n".join([f"### {title}", "", "| Name | Meaning |", "|---|---|", *rows])
