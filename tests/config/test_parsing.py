import pytest

from yoloface import YolofaceError
from yoloface.config.parsing import MAX_YAML_BYTES, MAX_YAML_DEPTH, parse_yaml, read_yaml

from helpers import write_file

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(15)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40))
INVALID_DOCUMENTS = {
    "alias_bomb": (ALIAS_BOMB, "with the aliases expanded"),
    "merge_bomb": (MERGE_BOMB, "with the aliases expanded"),
    "string_bomb": (f"a: &a '{'x' * 100_000}'\nb: [{'*a, ' * 100}]", "with the aliases expanded"),
    "nesting": ("a: " + "[" * 100_000, "nest"),
    "alias_chain": (ALIAS_CHAIN, "levels deep"),
    "cycle": ("a: &a [*a]", "levels deep"),
    "long_integer": ("a: 0x" + "f" * 5000, "unquoted value"),
    "large_file": ("#" * (MAX_YAML_BYTES + 1), "may have 2,000,000 bytes"),
    "wrong_int_tag": ("a: !!int x", "invalid YAML"),
    "wrong_bool_tag": ("a: !!bool x", "invalid YAML"),
    "python_tag": ("a: !!python/name:os.getcwd", "constructor"),
    "duplicate_key": ("a: 1\na: 2", "2: duplicate key 'a'"),
    "tab": ("a:\n\tb: 1", "not tabs"),
    "control_character": ("a: \0", "invalid YAML"),
}


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
def test_invalid_yaml_error_names_the_file_and_the_cause(name):
    text, message = INVALID_DOCUMENTS[name]
    with pytest.raises(YolofaceError, match=f"^a.yaml:.*{message}"):
        read_yaml(write_file("a.yaml", text))


def test_aliases_dates_and_nesting_within_the_limits_are_parsed():
    text = "a: &a {x: 1}\nb: {<<: *a, y: 2024-13-01}"
    assert parse_yaml(text, "")["b"] == {"x": 1, "y": "2024-13-01"}
    nested = "[" * MAX_YAML_DEPTH + "]" * MAX_YAML_DEPTH
    assert str(parse_yaml(nested, "")) == nested


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n---\na: 2", "expected a single document"),
        ("```yaml\na: 1\n```", "Markdown code fence"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", "no-break space .* in line 1"),
    ],
)
def test_syntax_error_names_its_cause(text, message):
    with pytest.raises(YolofaceError, match=message):
        parse_yaml(text, "c.yaml")
