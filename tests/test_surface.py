"""The public names, signatures and flags. A released line only ever gains options."""

import inspect
from pathlib import Path

import elsewise
from elsewise.cli import app


def signature(function):
    own = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    return str(own.replace(parameters=bare, return_annotation=own.empty))


def names(home):
    for name in home.__all__:
        path, found = f"{home.__name__}.{name}", getattr(home, name)
        if inspect.ismodule(found):
            yield from names(found)
        elif inspect.isfunction(found):
            yield path + signature(found)
        elif issubclass(found, Exception):
            yield f"{path}({found.__base__.__name__})"
        elif found is elsewise.Episodes:
            yield path
        else:
            for key, member in inspect.getmembers(found):
                if not key.startswith("_"):
                    yield f"{path}.{key}" + (signature(member) if callable(member) else "")


def commands(group, path):
    for name in (name for name in group if not name.startswith("-")):
        if group[name].default_command is None:
            yield from commands(group[name], f"{path} {name}")
        else:
            arguments = group[name].assemble_argument_collection()
            yield " ".join([path, name, *(own.name for own in arguments if own.show)])


def test_the_surface_is_as_pinned():
    pinned = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()
    assert [*names(elsewise), *commands(app, "elsewise")] == pinned
