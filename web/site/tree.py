"""A torrent's files as a tree. A large one is shown a folder at a time, and a large folder a page at a time."""

import re
from typing import NamedTuple

PAGE = 500  # rows
MAX_NESTING = 12
_NUMBER = re.compile("[0-9]{1,12}")


class Node(NamedTuple):
    name: str
    size: int
    files: int  # 0 if it is a file itself
    first: int  # a file inside it; with `depth`, it names the folder in an address of any length
    depth: int
    children: list["Node"]  # none if it has a page of its own


class Listing(NamedTuple):
    trail: list[str]  # the folders that lead here
    nodes: list[Node]
    rows: int  # of all pages


def _natural(node: Node) -> tuple[bool, str]:
    """Folders first, and disc 2 before disc 10."""
    return not node.files, _NUMBER.sub(lambda number: number[0].zfill(12), node.name.casefold())


def listing(paths: list[str], sizes: list[int], first: int, depth: int, offset: int) -> Listing:
    """Of the folder that lies `depth` levels down the path of file number `first`."""
    trail = paths[first].split("/")[:-1][:depth] if first < len(paths) else []
    prefix = "".join(f"{name}/" for name in trail)

    def level(members: list[int], cut: int, depth: int, nesting: int) -> list[Node]:
        folders: dict[str, list[int]] = {}
        files = []
        for index in members:
            name, slash, _ = paths[index][cut:].partition("/")
            if slash:
                folders.setdefault(name, []).append(index)
            else:
                files.append(Node(name, sizes[index], 0, index, depth, []))
        nodes = []
        for name, inside in folders.items():
            children = level(inside, cut + len(name) + 1, depth + 1, nesting - 1) if nesting else []
            nodes.append(Node(name, sum(sizes[i] for i in inside), len(inside), inside[0], depth + 1, children))
        return sorted(nodes + files, key=_natural)

    members = [index for index, path in enumerate(paths) if path.startswith(prefix)]
    nodes = level(members, len(prefix), len(trail), MAX_NESTING if len(members) <= PAGE else 0)
    return Listing(trail, nodes[offset : offset + PAGE], len(nodes))
