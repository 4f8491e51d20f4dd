"""What a parsed document says about its own text."""

from llmbay_files import parse_yaml


def test_bare_words_are_found_through_lists_aliases_and_merges():
    text = """\
a: &a {bare: No, quoted: "no", tagged: !!str no, on: true}
b: [*a, &word OFF, *word]
c: {<<: *a}
d: {<<: *a, bare: "No"}
"""
    found = parse_yaml(text, "file").bare_words
    assert found == {("a", "bare"), ("b", 0, "bare"), ("b", 1), ("b", 2), ("c", "bare")}


def test_list_items_have_lines():
    lines = parse_yaml("a:\n  - x\n\n  - b: 1\n", "file").lines
    assert lines == {("a",): 1, ("a", 0): 2, ("a", 1): 4, ("a", 1, "b"): 4}
