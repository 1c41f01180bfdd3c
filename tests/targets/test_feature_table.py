"""The table of features is held to what ptxas accepts, so a new toolkit shows what has drifted."""

import re
import subprocess

import pytest
from ptx_samples import FIRST_LINE, SAMPLES, module

import lanewise as lw
from lanewise.backends.nvidia import toolkit
from lanewise.targets import all_targets, nvidia, ptx_features

TARGETS = [each.name for each in all_targets() if each.vendor == "nvidia"]


def ptxas(tmp_path, text, architecture):
    (tmp_path / "sample.ptx").write_text(text)
    command = [toolkit.program("ptxas", "This test"), "-O0", f"-arch={architecture}", "sample.ptx"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)


def accepted_by_ptxas(tmp_path, target):
    """Drop the samples that ptxas complains of, until it assembles the rest."""
    features = sorted(SAMPLES)
    while (result := ptxas(tmp_path, module(target, features), target)).returncode:
        lines = set(map(int, re.findall(r"line (\d+); (?:error|fatal)", result.stderr)))
        assert lines, result.stderr
        features = [name for line, name in enumerate(features, FIRST_LINE) if line not in lines]
    return set(features)


def test_every_feature_has_a_sample():
    assert set(SAMPLES) == {name for each in TARGETS for name in lw.target(each).features}
    assert (len(SAMPLES), len(TARGETS)) == (72, 23)


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_has_what_ptxas_accepts(tmp_path, target):
    assert {name for name in SAMPLES if lw.target(target).has(name)} == accepted_by_ptxas(
        tmp_path, target
    )


def test_ptxas_knows_every_target():
    usage = subprocess.run(
        [toolkit.program("ptxas", "This test"), "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"'(sm_\d+[af]?)'", usage.stdout)) >= set(TARGETS)


@pytest.mark.parametrize("feature", sorted(SAMPLES.keys() - {"baseline"}))
def test_a_feature_is_inferred_from_its_instruction(feature):
    assert ptx_features.needed_by(SAMPLES[feature]) == (feature,)


def test_comments_and_names_need_nothing():
    assert ptx_features.needed_by("/* wgmma.fence; */ mov.b32 elect, 1; // mapa.u64 a, b, 0;") == ()


@pytest.mark.parametrize("built", ["sm_75", "sm_90", "sm_90a", "sm_100f", "sm_103f", "sm_120a"])
def test_ptx_runs_on_the_devices_that_ptxas_assembles_it_for(tmp_path, built):
    for number in (80, 90, 100, 103, 110, 120, 121):
        result = ptxas(tmp_path, module(built, ["baseline"]), nvidia.best_for_device(number))
        assert lw.target(built).runs_on(f"sm_{number}", as_ptx=True) == (result.returncode == 0)


@pytest.mark.parametrize(
    ("built", "devices"),
    [
        ("sm_80", [80, 86, 87, 88, 89]),
        ("sm_89", [89]),
        ("sm_90a", [90]),
        ("sm_100", [100, 103]),
        ("sm_100a", [100]),
        ("sm_100f", [100, 103]),
        ("sm_121f", [121]),
    ],
)
def test_a_cubin_runs_within_its_major_version(built, devices):
    assert [n for n in nvidia.CHIPS if lw.target(built).runs_on(f"sm_{n}")] == devices


@pytest.mark.parametrize(
    ("device", "target"),
    [(70, None), (75, "sm_75"), (89, "sm_89"), (90, "sm_90a"), (103, "sm_103a"), (130, "sm_121")],
)
def test_a_device_gets_its_own_target_and_a_newer_one_portable_ptx(device, target):
    assert nvidia.best_for_device(device) == target


def test_a_target_is_a_record():
    assert str(lw.target("sm_90a")) == "sm_90a"
    with pytest.raises(lw.CompileError, match="Did you mean sm_90a"):
        lw.target("sm90a")
    with pytest.raises(lw.CompileError, match="wgmma_f16"):
        lw.target("sm_90a").has("wgmma")
