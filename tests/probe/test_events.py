import msgspec
from hypothesis import given
from support.saved_files import facts

from forkwatch_probe._events import encode


@given(facts)
def test_the_probes_json_is_json(value):
    assert msgspec.json.decode(encode(value)) == value
