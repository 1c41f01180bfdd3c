"""The disk cache spares a second process all compiling, and never changes a result."""

import os
import signal
import stat

import pytest
from launch_kit import output_of, run_script, start_script

import lanewise as lw
from lanewise.compiler import cache

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")

SCRIPT = """
    import numpy as np
    import lanewise as lw
    from parts import offset

    @lw.kernel
    def fill(x, where):
        i = lw.gpu.global_id(0)
        total = 0
        for name in ("a", "bc"):
            total += len(name) if i % 2 else i
        assert total >= 0, "negative"
        x[where[i]] = total + offset()

    x = np.zeros(4, np.int32)
    fill.on({place!r})[1, 4](x, np.arange(4))
    print(x.sum(), *lw.cache_info()[:2])
"""


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my prøject 核"
    folder.mkdir()
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(folder / "the cache"))
    (folder / "parts.py").write_text("def offset():\n    return 1\n")
    return folder


def test_later_processes(project, place):
    script = project / "main.py"
    assert run_script(script, SCRIPT.format(place=place), PYTHONHASHSEED="1") == "14 1 0"
    assert run_script(script, PYTHONHASHSEED="2") == "14 0 1"
    for path in entries(project / "the cache"):
        path.write_bytes(path.read_bytes()[:-9])
    assert run_script(script) == "14 1 0"
    assert run_script(script) == "14 0 1"
    (project / "parts.py").write_text("def offset():\n    return 100\n")
    assert run_script(script) == "410 1 0"


FORKING = """
    import os, resource, signal, traceback
    import numpy as np
    import lanewise as lw
    from lanewise.compiler import cache

    @lw.autotune(STEP=[1, 2])
    @lw.kernel
    def fill(x, STEP: lw.Const[int]):
        x[lw.gpu.global_id(0)] = STEP // STEP

    def launch():
        fill[1, 4](x := np.zeros(4))
        assert x.tolist() == [1] * 4

    def in_children(count, work):
        def child():
            try:
                work()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

        children = [os.fork() or child() for _ in range(count)]
        print(*{os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children})
"""


def forking(project, text, **environment):
    return run_script(project / "main.py", FORKING + text, **environment).split()


@posix
def test_sixteen_processes_write_read_trim_and_clear_at_once(project):
    text = """
    def churn():
        for step in range(46):
            number = (step + os.getpid()) % 23
            cache._recent.clear()
            wanted = bytes([number]) * 20_000
            assert cache.cached([number], lambda: wanted) == wanted
            if number == 0:
                cache.clear()

    in_children(16, churn)
    """
    assert forking(project, text, LANEWISE_CACHE_BYTES="300000") == ["0"]
    assert sum(path.stat().st_size for path in entries(project / "the cache")) <= 300_000


def test_processes_that_compile_at_once_leave_one_entry(project):
    script = project / "main.py"
    processes = [start_script(script, SCRIPT.format(place="cpu"))]
    processes += [start_script(script) for _ in range(2)]
    assert {output_of(each) for each in processes} <= {"14 1 0", "14 0 1"}
    assert len(entries(project / "the cache")) == 1


@posix
def test_a_full_disk_and_a_death_in_the_middle_of_a_write(project):
    text = """
    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
        launch()

    def killed():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Like SIGKILL, it lets nothing tidy up.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        on_a_full_disk()

    in_children(1, on_a_full_disk)
    print(len(cache.entries()))
    in_children(1, killed)
    print(*{size for _, size, _ in cache.entries()} - {0})
    launch()
    print(lw.cache_info().loaded)
    cache.clear()
    """
    assert forking(project, text) == ["0", "0", str(-signal.SIGXFSZ), "40", "0"]
    assert not entries(project / "the cache")


def forget():
    cache._recent.clear()


def test_damaged_entries_are_rebuilt(project):
    cache.cached(["key"], lambda: b"first")
    (path,) = entries(project / "the cache")
    whole = path.read_bytes()
    for damaged in (b"", whole[:5], whole[:-1] + b"X", whole + b"X"):
        forget()
        path.write_bytes(damaged)
        assert cache.cached(["key"], lambda: b"first") == b"first"
        assert path.read_bytes() == whole


@posix
@pytest.mark.parametrize("make", ["mkfifo", "mkdir", "symlink", "truncate"])
def test_something_else_in_an_entry_s_place(project, make):
    cache.cached(["key"], lambda: b"first")
    (path,) = entries(project / "the cache")
    if make == "truncate":
        os.truncate(path, 1 << 40)
    else:
        path.unlink()
        getattr(os, make)(*[path] * (2 if make == "symlink" else 1))
    forget()
    assert cache.cached(["key"], lambda: b"second") == b"second"


@posix
def test_only_its_user_reads_it_and_only_that_user_s_entries_are_loaded(project, monkeypatch):
    mask = os.umask(0)
    try:
        cache.cached(["key"], lambda: b"first")
    finally:
        os.umask(mask)
    (path,) = entries(project / "the cache")
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, *path.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]
    forget()
    path.chmod(0o620)
    assert cache.cached(["key"], lambda: b"second") == b"second"
    forget()
    assert cache.cached(["key"], pytest.fail) == b"second"
    forget()
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.cached(["key"], lambda: b"third") == b"third"


@posix
def test_a_read_only_folder_still_serves_and_nothing_is_unpickled(project):
    text = """
    import errno, sys

    def read_only(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.mkdir", "os.rename", "os.remove", "os.utime"):
            raise OSError(errno.EROFS, "Read-only file system")
        assert event != "pickle.find_class"

    in_children(1, launch)
    before = sorted(cache.entries())
    sys.addaudithook(read_only)
    launch()
    print(*lw.cache_info()[:2], cache.cached(["new"], lambda: b"built").decode())
    print(sorted(cache.entries()) == before)
    """
    assert forking(project, text) == ["0", "0", "1", "built", "True"]


def test_a_user_with_no_home(monkeypatch):
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert os.path.isabs(lw.cache_info().directory)


def test_the_size_is_bounded_and_what_is_in_use_stays(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_BYTES", "100000")
    folder = project / "the cache"
    folder.mkdir()
    (folder / "notes.txt").write_text("")
    for number in range(40):
        cache.cached([number], lambda: bytes(9000))
        for path in entries(folder):  # The clock may be too coarse to order them.
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        forget()
        cache.cached([0], pytest.fail)
    cache.cached(["too large to keep"], lambda: bytes(200_000))
    assert 90_000 < sum(path.stat().st_size for path in entries(folder)) <= 100_000
    assert (folder / "notes.txt").exists()


def test_a_directory_that_cannot_be_written(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(project / "parts.py" / "cache"))
    assert cache.cached(["key"], lambda: b"built") == b"built"
    assert cache.cached(["key"], pytest.fail) == b"built"


def test_a_limit_that_is_not_a_number(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_BYTES", "1G")
    with pytest.raises(lw.CompileError, match="LANEWISE_CACHE_BYTES"):
        cache.cached(["key"], lambda: b"built")
