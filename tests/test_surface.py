"""The public names, signatures, flags and defaults. A released line only ever gains options."""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

import elsewise
from elsewise.cli import build_app


def signature(function):
    own = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    bare.sort(key=lambda p: (p.kind, p.name if p.kind == p.KEYWORD_ONLY else ""))
    return str(own.replace(parameters=bare, return_annotation=own.empty))


def public(home):
    """Yield the path of each function, class and member, and the thing itself."""
    for name in home.__all__:
        path, found = f"{home.__name__}.{name}", getattr(home, name)
        if inspect.ismodule(found):
            yield from public(found)
        elif inspect.isfunction(found) or issubclass(found, Exception):
            yield path, found
        elif found is elsewise.Episodes:
            yield from ((f"{path}.{own.name}", None) for own in fields(found) if own.name in ENDS)
        else:
            members = dict(vars(found) if is_dataclass(found) else inspect.getmembers(found))
            members |= dict.fromkeys(inspect.get_annotations(found))
            yield path, None
            yield from ((f"{path}.{k}", x) for k, x in sorted(members.items()) if k[0] != "_")


def line(path, found):
    if inspect.isclass(found):
        return f"{path}({found.__base__.__name__})"
    return path + (signature(found) if callable(found) else "")


def commands(group, path):
    for name in (name for name in group if not name.startswith("-")):
        if group[name].default_command is None:
            yield from commands(group[name], f"{path} {name}")
            continue
        shown = [own for own in group[name].assemble_argument_collection() if own.show]
        flags = sorted(own.name + "!" * own.required for own in shown if own.name[0] == "-")
        yield " ".join([path, name, *(own.name for own in shown if own.name[0] != "-"), *flags])


ENDS = ("ids", "warnings", "terminated", "truncated")
FUNCTIONS = {path: found for path, found in public(elsewise) if inspect.isfunction(found)}


def surface():
    return [*(line(*own) for own in public(elsewise)), *sorted(commands(build_app(), "elsewise"))]


def test_the_surface_is_as_pinned():
    """A flag has the default of its argument, and one that ends in ! is required."""
    assert surface() == Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("path", FUNCTIONS)
def test_every_argument_is_documented(path):
    text, names = inspect.getdoc(FUNCTIONS[path]), inspect.signature(FUNCTIONS[path]).parameters
    assert [name for name in names if name != "self" and f"\n    {name}: " not in text] == []


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'control'"):
        elsewise.fit("absent.csv", control="u")
