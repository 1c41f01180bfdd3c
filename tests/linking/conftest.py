import pytest

import lanewise as lw


@pytest.fixture(params=["compiled", "launched"])
def run(request):
    """Makes a cubin and gives False, or launches one block on a GPU and gives True."""

    def only_compile(kernel, threads, *arguments, shared_bytes=0):
        assert lw.compile(kernel, *arguments, target="sm_90a").binary.startswith(b"\x7fELF")
        return False

    def launch(kernel, threads, *arguments, shared_bytes=0):
        kernel.on(place)[1, threads, None, shared_bytes](*arguments)
        return True

    if request.param == "compiled":
        return only_compile
    place = request.getfixturevalue("cuda")
    return launch
