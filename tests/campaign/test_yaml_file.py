from pathlib import Path

import pytest

from labtide import InvalidInput
from labtide_campaign.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_VALUES, read_yaml


def read(text):
    (path := Path("file.yaml")).write_text(text)
    return read_yaml(path)


def chain(count, width):
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(count))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "#" * (MAX_BYTES + 1), "larger than 8 MiB"),
        (lambda: f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 8}]", "aliases expanded, it is larger than 8 MiB"),
        (lambda: chain(9, 9), f"more than {MAX_VALUES:,} values"),
        (lambda: "[" * 1_000_000, "nest"),
        (lambda: "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested too deeply"),
        (lambda: chain(MAX_DEPTH, 1), "nested too deeply"),
        (lambda: "&a [*a]", "nested too deeply"),
        (lambda: "a: *b", "line 1: not valid YAML: found undefined alias"),
    ],
)
def test_a_file_past_a_limit_is_refused_with_that_limit(make, message):
    with pytest.raises(InvalidInput, match=rf"^file\.yaml: .*{message}"):
        read(make())


def test_nesting_and_aliases_up_to_the_limits_are_read():
    assert str(read("[" * MAX_DEPTH + "]" * MAX_DEPTH)) == "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert str(read(chain(MAX_DEPTH - 1, 1))[f"a{MAX_DEPTH - 1}"]).count("[") == MAX_DEPTH - 1
    assert read("a: &a {x: 1}\nb: {<<: *a, y: no}")["b"] == {"x": "1", "y": "no"}
