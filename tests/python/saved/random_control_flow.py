"""Grows a function with branches and loops from a seed, as source."""

import random

TENSORS, NUMBERS = ("a", "b", "c"), ("m", "n")


class Grower:
    """Every tensor has the input's shape. State lies in variables, a list, an object and a closure."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.in_loop = False

    def choose(self, *options):
        return self.random.choice(options)

    def tensor(self):
        return self.choose(*TENSORS, *TENSORS, "x", "held[0]", "held[1]", "box.value", "peek()")

    def target(self):
        return self.choose(*TENSORS, *TENSORS, "held[0]", "held[1]", "box.value")

    def condition(self):
        size, number = self.choose("x.shape[0]", "x.shape[1]"), self.choose(*NUMBERS)
        simple = self.choose(
            f"{size} % {self.choose(2, 3)}",
            f"{size} > {self.choose(3, 5)}",
            f"{number} > {self.choose(1, 2)}",
            f"x[0, 0] > {self.choose(0.3, 0.6)}",
            f"len(x[x > {self.choose(0.8, 0.95)}])",
            "mode == 'one'",
            "row[0] > 0.5" if self.in_loop else "x.shape[0] == x.shape[1]",
        )
        return self.choose(simple, simple, simple, f"not {simple}", f"{simple} and x[-1, -1] > 0.4")

    def expression(self):
        first, second = self.tensor(), self.tensor()
        return self.choose(
            f"{first} + {second} / 2",
            f"{first}.sin() * {self.choose(*NUMBERS)}",
            f"{first}.flip(0) - 1",
            f"({first} * 2 if {self.condition()} else {second}.cos())",
            f"helper({first}, box)",
            f"{first} + row" if self.in_loop else f"{first}.clone()",
            first,
        )

    def statement(self, depth):
        kind = self.random.random()
        if kind < 0.3 and depth < 3:
            self.block(f"if {self.condition()}:", depth)
            if self.random.random() < 0.5:
                self.block("else:", depth)
        elif kind < 0.38 and depth < 2 and not self.in_loop:
            self.in_loop = True
            self.block(
                self.choose("for row in x:", "for row in x[x[:, 0] > 0.5]:", "for row in x[:1].expand(2, -1):"), depth
            )
            self.in_loop = False
        else:
            number = self.choose(*NUMBERS)
            ending = "continue" if self.in_loop else "return a, b, c, m" if depth else "pass"
            self.add(
                self.choose(
                    *[f"{self.target()} = {self.expression()}"] * 6,
                    f"{self.choose(*TENSORS)} += 1",
                    f"{self.choose(*TENSORS)}[0] = {self.tensor()}[-1] * 3",
                    f"{number} = {self.choose('0', '3', f'{number} + 1', 'x.shape[0] % 4')}",
                    f"mode = '{self.choose('one', 'two')}'",
                    f"sums.append({self.tensor()}.sum())",
                    "a, b = b, a",
                    ending,
                ),
                depth,
            )

    def block(self, head, depth):
        self.add(head, depth)
        for _ in range(self.choose(1, 2, 3)):
            self.statement(depth + 1)

    def add(self, line, depth):
        self.lines.append("    " * (depth + 1) + line)


def source_for(seed):
    grower = Grower(seed)
    for _ in range(5):
        grower.statement(0)
    return "\n".join(
        [
            "def helper(tensor, box):",
            "    if tensor.shape[1] > 4:",
            "        box.value = box.value + 1",
            "        return tensor / 3",
            "    return tensor - 2",
            "def function(x):",
            "    a, b, c, m, n, mode = x + 1, x * 2, x.sin(), 1, 2, 'one'",
            "    held, box, sums = [x - 1, x / 2], SimpleNamespace(value=x.cos()), [x.sum()]",
            "    def peek():",
            "        return c",
            *grower.lines,
            "    return a + held[0], b * box.value, c + held[1] + torch.stack(sums).sum(), m + n + len(mode)",
        ]
    )
