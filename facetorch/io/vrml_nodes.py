"""The syntax that VRML 1.0 and 2.0 share: a tree of nodes with fields."""

import os
import re
from dataclasses import dataclass, field

import numpy as np

from facetorch.errors import ScanError
from facetorch.io.limits import MAX_NESTING, MAX_NODES, MAX_TRIANGLES, check_limit
from facetorch.io.text import line_at, line_number, numbers, unexpected

_GAP = rb"(?:[\s,]++|\#[^\r\n]*+)*+"
_TOKEN = re.compile(
    _GAP
    + rb"""(?:
        (?P<list>\[(?=%b(?:[-+.\d\]]|(?i:nan|inf)\b)))
        | (?P<numbers>[-+.\d][-+.\w]*+(?:[\s,]++[-+.\d][-+.\w]*+)*+)
        | (?P<string>"(?:[^"\\]++|\\.)*+")
        | (?P<word>[^\s,\#"{}\[\]]++)
        | (?P<mark>[{}\[\]])
        | (?P<end>\Z)
    )"""
    % _GAP,
    re.VERBOSE | re.DOTALL,
)


@dataclass(eq=False)
class Node:
    kind: str
    data: bytes = field(repr=False)
    name: str = ""  # given by DEF
    children: list["Node"] = field(default_factory=list)  # the nodes in all of its fields, in order
    words: dict[str, str] = field(default_factory=dict)  # the word or string that follows each word
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # where each field's numbers lie

    def numbers(self, name: str, width: int = 1) -> np.ndarray:
        """A field as [N, width]; empty if it is absent. Numbers are parsed only here, so normals cost nothing."""
        values = numbers(self.data, *self.spans.get(name, (0, 0)), 4 * MAX_TRIANGLES)
        if len(values) % width:
            line = line_number(self.data, self.spans[name][0])
            raise ScanError(f"the {name} list on line {line} has {len(values):,} numbers, not a multiple of {width}")
        return values.reshape(-1, width)


def parse(data: bytes) -> Node:
    """The root, whose children are the file's top nodes. A USE becomes the node that it names."""
    header = re.match(rb"(?:\xef\xbb\xbf)?\s*(?=#VRML)", data, re.I)
    if header is None:
        raise ScanError("it is not a VRML file: it does not start with #VRML")
    stack, named = [Node("", data)], dict[str, Node]()
    recent, position, open_lists = ["", "", ""], header.end(), 0  # `recent`: the last words
    for _ in range(MAX_NODES):
        token = _TOKEN.match(data, position)
        if token is None or token.lastgroup is None:
            raise ScanError(f"it is truncated: a string after line {line_number(data, position)} has no end")
        node, text, position = stack[-1], token[token.lastgroup], token.end()
        # Exporters start names with digits.
        if token.lastgroup == "word" or (token.lastgroup == "numbers" and recent[-1] in ("DEF", "USE")):
            word = os.fsdecode(text)
            node.words[recent[-1]] = word
            if recent[-1] == "USE" and word in named:
                node.children.append(named[word])
            recent = [*recent[1:], word]
        elif token.lastgroup == "string":
            node.words.setdefault(recent[-1], os.fsdecode(text[1:-1]))
        elif token.lastgroup == "numbers":
            node.spans[recent[-1]] = token.span("numbers")
        elif token.lastgroup == "list":
            end = _list_end(data, position)
            node.spans[recent[-1]] = position, end
            position = end + 1
        elif text == b"{":
            check_limit(len(stack), MAX_NESTING, "levels of nesting")
            stack.append(Node(recent[-1], data, recent[-2] if recent[-3] == "DEF" else ""))
            node.children.append(stack[-1])
            recent = ["", "", ""]
        elif text == b"}" and len(stack) > 1:
            named[node.name] = stack.pop()  # only now, so that no node contains itself
            recent = ["", "", ""]
        elif text == b"[" or (text == b"]" and open_lists):
            open_lists += 1 if text == b"[" else -1
        elif text:
            raise unexpected(data, position - 1, "a node or a field")
        elif len(stack) > 1 or open_lists:
            raise ScanError("it is truncated: it ends inside a node")
        else:
            return node
    raise ScanError(f"it has more than the limit of {MAX_NODES:,} words outside its lists of numbers")


def _list_end(data: bytes, position: int) -> int:
    """The next ] that is not in a comment."""
    start = position
    for _ in range(MAX_NODES):
        end = data.find(b"]", position)
        if end < 0:
            break
        comment = data.rfind(b"#", position, end)
        if comment < 0:
            return end
        position = comment + len(line_at(data, comment))
    raise ScanError(f"it is truncated: the list on line {line_number(data, start)} has no end")
