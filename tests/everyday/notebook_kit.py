"""Code that has no file, as in a notebook, and a second process that has never seen it."""

import itertools
import linecache
import pickle
import subprocess
import sys
import textwrap

_numbers = itertools.count()


def run_cells(*cells):
    """As IPython does, this keeps each cell's text in `linecache` alone. It gives the globals."""
    scope = {"__name__": "__main__"}
    for text in map(textwrap.dedent, cells):
        name = f"/nowhere/cell_{next(_numbers)}.py"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        exec(compile(text, name, "exec", dont_inherit=True), scope)
    return scope


_WORKER = """
import pickle, sys
results = {}
for name, task in pickle.load(sys.stdin.buffer).items():
    try:
        results[name] = pickle.loads(task)()
    except Exception as error:
        results[name] = f"{type(error).__name__}: {error}"
pickle.dump(results, sys.stdout.buffer)
"""


def in_worker(tasks):
    """What each pickled function returns in a new process, or else the text of its error."""
    done = subprocess.run(
        [sys.executable, "-c", _WORKER], input=pickle.dumps(tasks), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)
