"""Arrays of torch, CuPy and JAX, and those that only follow a protocol, are used where they lie."""

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy, copy_2d, fresh, is_native, saxpy

import lanewise as lw

COMMON_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
FLOAT8_DTYPES = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::2, ::3],
    "offset": lambda x: x[1:, 1:],
    "column": lambda x: x[:, 3:4],
    "empty": lambda x: x[:0],
}


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_torch_tensors_are_changed_in_place_and_natively(torch, torch_device):
    kernel = fresh(saxpy)
    x = torch.arange(1000, dtype=torch.float32, device=torch_device)
    y = torch.zeros_like(x)
    for _ in range(REPEATS):
        kernel[4, 256](2.0, x, y)
        kernel.over(1000)(1.0, x, y)
    assert is_native(lambda: kernel[4, 256](2.0, x, y))
    assert is_native(lambda: kernel.over(1000)(1.0, x, y))
    assert torch.equal(y, 3 * (REPEATS + 1) * x)


@pytest.mark.parametrize("name", [*COMMON_DTYPES, "bfloat16", *FLOAT8_DTYPES])
def test_torch_dtypes(torch, torch_device, name):
    kernel = fresh(copy)
    source = (torch.arange(70) % 5).to(getattr(torch, name)).to(torch_device)
    for _ in range(REPEATS):
        target = torch.zeros(70, dtype=torch.complex128, device=torch_device)
        kernel[1, 128](source, target)
        assert target.tolist() == source.cpu().to(torch.complex128).tolist()


def test_torch_strides(torch, torch_device):
    kernel = fresh(copy_2d)
    base = torch.arange(144, dtype=torch.float32, device=torch_device).reshape(12, 12)
    for view in VIEWS.values():
        for _ in range(REPEATS):
            whole, expected = torch.zeros_like(base), torch.zeros_like(base)
            view(expected).copy_(view(base))
            kernel.over(view(base).shape)(view(base), view(whole))
            assert torch.equal(whole, expected)
    for _ in range(REPEATS):
        kernel.over((12, 12))(base[0].expand(12, 12), whole)
        assert torch.equal(whole, base[0].expand(12, 12))


def test_an_aligned_build_is_not_reused(torch, torch_device):
    kernel = fresh(add_one)
    x = torch.zeros(4097, dtype=torch.float16, device=torch_device)
    for view in (x[:-1], x[1:]):
        for _ in range(REPEATS):
            kernel[16, 256](view)
    assert x.tolist() == [REPEATS, *[2 * REPEATS] * 4095, REPEATS]


def test_torch_parameters_and_tensors_of_no_axes(torch, torch_device):
    @lw.kernel
    def scale(x, factor):
        x[lw.gpu.global_id(0)] *= factor[()]

    weight = torch.nn.Parameter(torch.ones(8, device=torch_device))
    factor = torch.tensor(2.0, device=torch_device)
    for _ in range(REPEATS):
        with torch.no_grad():
            scale.over(8)(weight, factor)
    assert weight.tolist() == [2.0**REPEATS] * 8


def test_lazy_views_of_torch_are_refused(torch, torch_device):
    kernel = fresh(copy)
    z = torch.full((4,), 1 + 2j, device=torch_device)
    for plain, lazy in ((z, z.conj()), (z.imag, z.conj().imag), (z.imag[:1], z.conj().imag[:1])):
        target = torch.zeros(len(plain), dtype=plain.dtype, device=torch_device)
        for _ in range(REPEATS):
            kernel[1, 4](plain, target)
        with pytest.raises(lw.LaunchError, match="resolve_conj"):
            kernel[1, 4](lazy, target)


def test_a_captured_tensor_chooses_the_place(torch, torch_device):
    total = torch.zeros(1, dtype=torch.int32, device=torch_device)

    @lw.kernel
    def count(step):
        lw.gpu.atomic_add(total, 0, step)

    for _ in range(REPEATS):
        count[2, 32](3)
    assert total.item() == REPEATS * 64 * 3


def test_dlpack_alone(torch, torch_device):
    kernel = fresh(add_one)
    x = torch.zeros(64, device=torch_device)
    for _ in range(REPEATS):
        kernel[1, 32](OnlyDlpack(x[::2]))
    assert x.tolist() == [REPEATS, 0] * 32


@pytest.mark.parametrize("name", ["float32", "int32", "bfloat16", "bool", "complex64"])
def test_jax_arrays_are_read(torch, torch_device, on_jax, name):
    kernel = fresh(copy)
    values = (np.arange(70) % 5).astype(getattr(lw, name))
    for _ in range(REPEATS):
        target = torch.zeros(70, dtype=torch.complex128, device=torch_device)
        kernel[1, 128](on_jax(values), target)  # Nothing else keeps the JAX array alive.
        assert target.tolist() == values.astype(np.complex128).tolist()


def test_jax_arrays_are_never_written(on_jax):
    x = on_jax(np.zeros(8, np.float32))
    kernel = fresh(add_one)
    for _ in range(REPEATS):
        with pytest.raises(lw.LaunchError, match=r"(?s)`x`, which is read-only.*x\[i\] \+= 1"):
            kernel[1, 8](x)
    assert not np.asarray(x).any()


def test_cupy_arrays_are_changed_in_place_and_natively(cupy):
    kernel = fresh(saxpy)
    x, y = cupy.arange(1000, dtype=cupy.float32), cupy.zeros(1000, cupy.float32)
    for _ in range(REPEATS):
        kernel[4, 256](2.0, x, y)
    assert is_native(lambda: kernel[4, 256](2.0, x, y))
    assert (y.get() == 2 * (REPEATS + 1) * np.arange(1000)).all()


@pytest.mark.parametrize("name", COMMON_DTYPES)
def test_cupy_dtypes(cupy, name):
    kernel = fresh(copy)
    values = (np.arange(70) % 5).astype(name)
    for _ in range(REPEATS):
        target = cupy.zeros(70, name)
        kernel[1, 128](cupy.asarray(values), target)
        assert (target.get() == values).all()


def test_cupy_strides(cupy):
    kernel = fresh(copy_2d)
    values = np.arange(144, dtype=np.float32).reshape(12, 12)
    for view in (*VIEWS.values(), lambda x: x[::-1, ::-2]):
        for _ in range(REPEATS):
            whole, expected = cupy.zeros((12, 12), np.float32), np.zeros_like(values)
            view(expected)[...] = view(values)
            kernel.over(view(values).shape)(view(cupy.asarray(values)), view(whole))
            assert (whole.get() == expected).all()


def test_torch_and_cupy_in_one_launch(torch_gpu, cupy):
    kernel = fresh(saxpy)
    x, y = cupy.ones(100, cupy.float32), torch_gpu.zeros(100, device="cuda")
    for _ in range(REPEATS):
        kernel[1, 128](1.0, x, y)
        kernel[1, 128](0.0, y, x)
    assert y.tolist() == [REPEATS] * 100


def test_the_cuda_array_interface(cuda, cupy):
    kernel = fresh(add_one)
    x = cupy.zeros(64, cupy.int32)
    for _ in range(REPEATS):
        kernel[1, 64](OnlyInterface(x))
        kernel[1, 64](OnlyInterface(x[::-2]))
        kernel[1, 64](OnlyInterface(x[:0]))
    assert x.tolist() == [REPEATS, 2 * REPEATS] * 32
    with pytest.raises(lw.LaunchError, match="read-only"):
        kernel[1, 64](OnlyInterface(x, data=(x.data.ptr, True)))


def test_host_and_device_arrays_mix_only_when_asked(torch_gpu, gpu_place):
    kernel = fresh(copy)
    source, target = torch_gpu.arange(8.0, device="cuda"), torch_gpu.zeros(8, device="cuda")
    for _ in range(REPEATS):
        kernel[1, 8](source, target)
    with pytest.raises(
        lw.LaunchError, match=f"`source` is on {gpu_place}:0 and `target` is on the host"
    ):
        kernel[1, 8](source, target.cpu())
    with pytest.raises(lw.LaunchError, match="bound to cpu"):
        kernel.on("cpu")[1, 8](source, target)
    for _ in range(REPEATS):
        on_host = np.zeros(8, np.float32)
        kernel.on(gpu_place)[1, 8](source, on_host)
        assert on_host.tolist() == list(range(8))


def test_one_kernel_alternates_between_places(torch_gpu):
    kernel = fresh(add_one)
    tensors = torch_gpu.zeros(8), torch_gpu.zeros(8, device="cuda")
    for _ in range(REPEATS):
        for tensor in tensors:
            kernel[1, 8](tensor)
    assert [tensor.tolist() for tensor in tensors] == [[REPEATS] * 8] * 2
