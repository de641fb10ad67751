"""The twin of _cells/plain.go: the same algorithms, inside functions, where Python is fastest."""

import functools
import heapq
import math
import time
from collections.abc import Iterator


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


class Square:
    def __init__(self, side: int) -> None:
        self.side = side

    def area(self) -> int:
        return self.side * self.side


class Node:
    __slots__ = ("key", "left", "right")

    def __init__(self, key: int) -> None:
        self.key = key
        self.left: Node | None = None
        self.right: Node | None = None


def insert(node: Node | None, key: int) -> Node:
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    else:
        node.right = insert(node.right, key)
    return node


def height(node: Node | None) -> int:
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


class Vec:
    __slots__ = ("x", "y", "z")

    def __init__(self, x: float, y: float, z: float) -> None:
        self.x, self.y, self.z = x, y, z

    def plus(self, b: "Vec") -> "Vec":
        return Vec(self.x + b.x, self.y + b.y, self.z + b.z)

    def times(self, k: float) -> "Vec":
        return Vec(self.x * k, self.y * k, self.z * k)

    def norm(self) -> float:
        return math.sqrt(self.x * self.x + self.y * self.y + self.z * self.z)


class Item:
    """An entry of a heap with an order of its own, as container/heap's are."""

    __slots__ = ("value",)

    def __init__(self, value: int) -> None:
        self.value = value

    def __lt__(self, other: "Item") -> bool:
        return self.value < other.value


def evens(n: int) -> Iterator[int]:
    for i in range(0, n, 2):  # noqa: UP028 (the loop is what is timed)
        yield i


def arithmetic() -> int:
    total = 0
    for i in range(3000000):
        total += i * i % 7
    return total


def calls() -> int:
    return fib(28)


def methods() -> int:
    shapes, total = [Square(2), Square(3)], 0
    for i in range(1000000):
        total += shapes[i % 2].area()
    return total


def slices() -> int:
    a, total = [[float(i + j) for j in range(130)] for i in range(130)], 0.0
    for i in range(130):
        for j in range(130):
            for k in range(130):
                total += a[i][k] * a[k][j]
    return int(total)


def maps() -> int:
    text = "the quick brown fox " * 50000
    counts: dict[str, int] = {}
    for i in range(len(text) - 1):
        pair = text[i : i + 2]
        counts[pair] = counts.get(pair, 0) + 1
    return counts["th"]


def parsing() -> int:
    total = 0.0
    for _ in range(100000):
        for field in "1.5,2,3.25,4,5,6,7,8.25".split(","):
            total += float(field)
    return int(total)


def subtract(a: int, b: int) -> int:
    return a - b


def callbacks() -> int:
    return sorted([i * 7919 % 100003 for i in range(100000)], key=functools.cmp_to_key(subtract))[500]


def trees() -> int:
    root = None
    for i in range(100000):
        root = insert(root, i * 7919 % 100003)
    return height(root)


def struct_keys() -> int:
    visits: dict[tuple[int, int], int] = {}
    at = (0, 0)
    for i in range(500000):
        at = ((at[0] + i) % 97, (at[1] + i // 3) % 89)
        visits[at] = visits.get(at, 0) + 1
    return len(visits)


def edit_distance() -> int:
    a, b = "kitten" * 150, "sitting" * 130
    above = list(range(len(b) + 1))
    for i in range(1, len(a) + 1):
        row = [0] * (len(b) + 1)
        row[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + cost)
        above = row
    return above[len(b)]


def structs() -> int:
    at, speed, path = Vec(0, 0, 0), Vec(1, 2, 2), 0.0
    for _ in range(300000):
        at = at.plus(speed.times(0.5))
        path += at.norm()
    return int(path)


def closures() -> int:
    total = 0
    for i in range(500000):

        def add(n: int) -> int:
            return n + i  # noqa: B023 (it is called in the same turn)

        total = add(total) % 1000003
    return total


def iterators() -> int:
    total = 0
    for i in evens(3000000):
        total += i
    return total


def text() -> int:
    out = []
    for r in "Größe matters. " * 80000:
        if r.isalpha():
            out.append(r.upper())
    return "".join(out).count("T")


def by_x(a: tuple[int, int], b: tuple[int, int]) -> int:
    return a[0] - b[0]


def sorting() -> int:
    points = [(i * 7919 % 100003, i) for i in range(100000)]
    points.sort(key=functools.cmp_to_key(by_x))
    return points[500][1]


def heap() -> int:
    queue: list[Item] = []
    total = 0
    for i in range(30000):
        heapq.heappush(queue, Item(i * 7919 % 100003))
    while queue:
        total = (total * 3 + heapq.heappop(queue).value) % 1000003
    return total


def top_level() -> int:
    composite, primes = [False] * 1000000, 0
    for i in range(2, len(composite)):
        if not composite[i]:
            primes += 1
            for j in range(2 * i, len(composite), i):
                composite[j] = True
    return primes


CASES = [arithmetic, calls, methods, slices, maps, parsing, callbacks, trees, struct_keys, edit_distance]
CASES += [structs, closures, iterators, text, sorting, heap, top_level]

if __name__ == "__main__":
    for case in CASES:
        start = time.process_time()
        answer = case()
        print(case.__name__.replace("_", "-"), answer, time.process_time() - start)
