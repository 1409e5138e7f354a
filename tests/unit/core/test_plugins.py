"""Loading plugin files."""

import pytest
from support import set_up
from support.plugins import SHRINK, plugged

import fedray


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("def broken(:", "plugins.0: .*SyntaxError"),
        ("\nimport nowhere", r"p\.py:2: ModuleNotFoundError"),
        (SHRINK.replace('"shrink"', '"clip"'), "already is a defense named 'clip'"),
    ],
)
def test_a_bad_plugin_is_bad_input(source, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(plugged("1", source))


def test_a_plugins_keys_are_validated():
    with pytest.raises(fedray.InputError, match=r"defense.0.by: unknown key"):
        set_up(plugged("1"), "defense.shrink.by=2")
