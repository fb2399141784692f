"""Snapshot testing: compare what steps do today with their recorded pins, and record new pins.

A step's key includes its version, but not its code or its defaults. If either changes under the
same version, users silently keep results that today's code would not produce.

A pin has `versions` (of the step, and of the steps that made its inputs), `exact` (values that must
be equal) and optionally `numbers` (values that may differ by a relative `tolerance`).
"""

import json
from math import isclose
from pathlib import Path

from endonym.pipeline.step import Role
from endonym.steps import STEPS, STUDIES

DEFAULTS = Path(__file__).parent / "pipeline" / "pinned_defaults.json"
OUTPUTS = Path(__file__).parent / "whole" / "pinned_outputs.json"
HOW_TO_PIN = """
If the change is not intended, fix the code. If it is intended, raise `version` in that step's
class. Then run

    .venv/bin/python tests/whole/pinned_recipe.py --pin

Add --force only if no step's behaviour changed: that is, if the cause is a library, a renamed
setting or the test's own inputs. If a step and its input both changed, check the input first."""


def read(path):
    return json.loads(path.read_bytes()) if path.exists() else {}


def write(path, pins):
    text = json.dumps(pins, indent=1, sort_keys=True, ensure_ascii=False)
    path.write_bytes(f"{text}\n".encode())


def defaults():
    """Return a pin of the version and the default settings of each kind of step."""
    return {
        kind.kind: {
            "versions": {kind.kind: kind.version},
            "exact": {
                name: repr(field.get_default(call_default_factory=True))
                for name, field in kind.model_fields.items()
                if not field.is_required() and kind.role(name) is not Role.RUNTIME
            },
        }
        for kind in (*STEPS, *STUDIES)
    }


def changes(old, new):
    """Describe each value that differs between two pins of one step."""
    before, after = ({**pin["exact"], **pin.get("numbers", {})} for pin in (old, new))
    tolerance = new.get("tolerance", 0)

    def is_same(a, b):
        if isinstance(a, float) and isinstance(b, float):
            return isclose(a, b, rel_tol=tolerance, abs_tol=tolerance / 100)
        return a == b

    return {
        name: f"{name} was {before.get(name, 'absent')}, and is {after.get(name, 'absent')}"
        for name in sorted(before.keys() | after.keys())
        if not is_same(before.get(name), after.get(name))
    }


def unversioned(pinned, current, may_grow=False):
    """Describe the steps that changed without a new version.

    With `may_grow`, a value that is only new, such as an added setting, is not a change.
    """
    lines = []
    for name, new in current.items():
        if (old := pinned.get(name)) and old["versions"] == new["versions"]:
            changed = [
                description
                for field, description in changes(old, new).items()
                if not may_grow or field in old["exact"]
            ]
            if changed:
                lines += [f"{name} changed under the same versions {new['versions']}:"]
                lines += [f"    {description}" for description in changed[:6]]
    return lines


def is_current(old, new):
    """Return whether both pins exist, and have the same versions and values."""
    return bool(old and new) and old["versions"] == new["versions"] and not changes(old, new)


def complaint(pinned, current, may_grow=False):
    """Return the message for a failed test, or an empty string if everything matches its pin."""
    stale = [
        name for name in pinned | current if not is_current(pinned.get(name), current.get(name))
    ]
    if not stale:
        return ""
    lines = [f"Not as pinned: {', '.join(stale)}.", *unversioned(pinned, current, may_grow)]
    return "\n".join([*lines, HOW_TO_PIN])
