"""Random functions of nested control flow, which log each step that they take."""


def defined(text):
    exec(text, scope := {})
    return scope["f"]


def _value(random, depth):
    if depth == 0:
        return random.choice(["a", "b", "2", "x[a % 3]", "note(b % 3)", "x[1:][0]", "x[::2][1]"])
    form = random.choice(
        [
            *("({} and {})", "({} or {})", "(not {})", "({} if {} else {})", "({} < {} <= {})"),
            *(
                "({} - {})",
                "note({} % 2)",
                "note(value=-{})",
                "max(*({}, {}), {})",
                "({} in (1, {}))",
            ),
            "((None if {} else 1) is None)",
        ]
    )
    return form.format(*(_value(random, random.randrange(depth)) for _ in range(3)))


def _block(random, depth, in_loop):
    lines = [
        line for _ in range(random.randint(1, 3)) for line in _statement(random, depth, in_loop)
    ]
    if random.random() < 0.3:
        lines.append(random.choice(["return a", *["break", "continue"] * 2 * in_loop]))
    return [f" {line}" for line in lines]


def _statement(random, depth, in_loop):
    value, kind = _value(random, 3), random.randrange(8 if depth else 4)
    if kind < 4:
        return [
            ("a = {} % 5", "a, b = b, {} % 7", "x[b % 3] += {} % 3", "note({})")[kind].format(value)
        ]
    head = random.choice(
        ["if {}:", "if {}:", "for b in range({} % 4):", "while note(1) and {}:", "while True:"]
    )
    body = _block(random, depth - 1, in_loop or not head.startswith("if"))
    lines = [head.format(value), *[" note(0)"] * (head == "while True:"), *body]
    return lines + (["else:", *_block(random, depth - 1, in_loop)] if kind > 5 else [])


def program(random):
    return "\n".join(["def f(a, b, x, note):", *_block(random, 3, False), " return a, b"])


def _trace(function, a, b):
    log, x = [], [a, 1, b]

    def note(value):
        log.append(value)
        if len(log) > 100:
            raise TimeoutError
        return value

    try:
        return function(a, b, x, note), log, x
    except TimeoutError:
        return log, x


def agrees(first, second):
    return all(_trace(first, a, b) == _trace(second, a, b) for a in range(4) for b in range(4))
