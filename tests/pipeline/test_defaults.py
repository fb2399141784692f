"""Each step's defaults are pinned here. tests/whole/test_pinned.py pins what each step writes."""

import pins
import pytest


def test_no_default_changes_without_a_new_version():
    if message := pins.complaint(pins.read(pins.DEFAULTS), pins.defaults(), may_grow=True):
        pytest.fail(message, pytrace=False)


def pinned(version=1, loss=2.0, **exact):
    pin = {"versions": {"train": version}, "exact": {"rows": "a1"} | exact}
    return {"train": pin | {"numbers": {"loss": loss}, "tolerance": 0.001}}


@pytest.mark.parametrize(
    ("actual", "fails", "is_refused"),
    [
        (pinned(loss=2.001), False, False),
        (pinned(loss=2.01), True, True),
        (pinned(rows="b2"), True, True),
        (pinned(more="c3"), True, True),
        (pinned(version=2, rows="b2"), True, False),
        (pinned(version=2), True, False),
        ({}, True, False),
    ],
)
def test_a_change_fails_and_is_pinned_again_only_under_a_new_version(actual, fails, is_refused):
    assert bool(pins.complaint(pinned(), actual)) == fails
    assert bool(pins.unversioned(pinned(), actual)) == is_refused


def test_a_new_setting_needs_no_new_version():
    assert not pins.unversioned(pinned(), pinned(more="c3"), may_grow=True)
