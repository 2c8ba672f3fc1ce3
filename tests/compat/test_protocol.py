"""paramd.proto keeps its methods, messages, fields and enum values."""

import re

from builds import assert_only_grew


def statements(proto):
    """Each with the blocks around it, and without its options, such as `deprecated`."""
    text = re.sub(r"//[^\n]*|/\*.*?\*/|\[.*?\]", "", proto.read_text(), flags=re.DOTALL)
    blocks, found = [], set()
    for statement, end in re.findall(r"([^;{}]*)([;{}])", text):
        words = " ".join(re.findall(r"\w+|\S", statement))
        if words:
            found.add(": ".join([*blocks, words]))
        if end == "{":
            blocks.append(words)
        elif end == "}":
            blocks.pop()
    return found


def test_the_protocol_only_grows(release, today):
    example = "message PushItem: oneof own_lr: double lr = 2"
    assert_only_grew(statements(release.proto), statements(today.proto), example)
