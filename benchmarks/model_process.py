"""One model under one compiler, for `models`. It compiles, checks, and then answers requests.

On the CPU the models are tiny, which is only good for trying the benchmark itself.
"""

import cProfile
import importlib
import io
import json
import os
import pstats
import sys
import time

import torch
import transformers
from torch._dynamo.output_graph import OutputGraph
from torch._functorch import aot_autograd

WARM_UP, SECONDS_OF_A_TURN = 8, 0.04
OURS = "lanewise.integrations.torch_compile"


def model_of(name, device):
    tiny = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2}
    sizes = tiny if device == "cpu" else {}
    with torch.device(device):
        if name == "GPT-2":
            return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
        return transformers.BertModel(transformers.BertConfig(**sizes)).eval()


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _before(owner, name, action):
    function = getattr(owner, name)

    def wrapped(*arguments, **keywords):
        action()
        return function(*arguments, **keywords)

    setattr(owner, name, wrapped)


def first_call(compiled, tokens, wait, profile):
    """Its seconds from when Dynamo hands over a graph, and from when AOTAutograd does.

    Both are taken inside torch, so they are the same moments for every back end.
    """
    starts = {}

    def begin():
        if not starts:
            wait()
            starts["total"] = now()
            if profile:
                profile.enable()

    _before(OutputGraph, "call_user_compiler", begin)
    _before(aot_autograd, "aot_stage2_compile", lambda: starts.setdefault("own", now()))
    compiled(tokens)
    end = now()
    if profile:
        profile.disable()
    return {name: end - start for name, start in starts.items()}


def slowest_functions(profile):
    statistics = pstats.Stats(profile, stream=(text := io.StringIO()))
    statistics.sort_stats("cumulative").print_stats("lanewise|_functorch|importlib", 70)
    statistics.sort_stats("time").print_stats(20)
    return text.getvalue()


def seconds_of_a_call(model, tokens):
    start = now()
    model(tokens)
    count, start = int(SECONDS_OF_A_TURN / (now() - start)) + 3, now()
    for _ in range(count):
        model(tokens)
    return (now() - start) / count


def peak_memory(model, tokens):
    torch.cuda.reset_peak_memory_stats()
    model(tokens)
    return torch.cuda.max_memory_allocated()


def kernel_times(compiled, tokens, compiler):
    """Ours all have one name, so the plan tells which is which.

    One may start before the last has ended, and wait for it. That time is not counted again.
    """
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
        compiled(tokens)
        now()
    events = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    events, labels, lines = sorted(events, key=lambda e: e.time_range.start), iter(()), []
    if compiler == "lanewise":
        with sys.modules[OURS].report() as report:
            compiled(tokens)
        lines.append(str(report))
        labels = (
            f"{each.strategy} over {each.sizes}, tile {each.schedule.tile}, "
            f"{each.schedule.parts} parts, {each.bytes:,} bytes, {each.flops:,} FLOPs"
            for plan in report.plans
            for each in plan.dispatches
        )
    times, last = {}, 0
    for event in events:
        label = next(labels, event.name) if event.name == "lw_fused" else event.name[:100]
        start, last = max(event.time_range.start, last), event.time_range.end
        times.setdefault(label, []).append(last - start)
    lines += (f"{len(us):4} x {sum(us) / len(us):8.1f} us  {label}" for label, us in times.items())
    total = sum(map(sum, times.values()))
    return "\n".join([f"{' '.join(sys.argv[2:])}: {total:,.0f} us in kernels", *lines])


def main(device, name, batch, length, compiler):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not pass for a reply.
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = model_of(name, device).bfloat16().float()
    tokens, others = torch.randint(30_000, (2, int(batch), int(length)), device=device).unbind()
    tokens, others = tokens.clone(), others.clone()
    exact = model(tokens)[0]
    model.bfloat16()

    def error(result):
        return float(torch.linalg.vector_norm(result[0] - exact) / torch.linalg.vector_norm(exact))

    def reply(answer):
        print(json.dumps(answer), file=replies, flush=True)

    def wait():
        reply("ready")
        sys.stdin.readline()

    is_ours, profile = compiler in ("lanewise", "profiled"), None
    if compiler == "profiled":
        profile = cProfile.Profile()
    importlib.import_module(OURS if is_ours else "torch._inductor.compile_fx")
    settings = {"backend": "lanewise"} if is_ours else {"mode": compiler}
    compiled = torch.compile(model, dynamic=False, **settings)
    facts = {"compiling": first_call(compiled, others, wait, profile), "peaks": None}
    for _ in range(WARM_UP):
        compiled(others)
    others.copy_(tokens)  # What repeats earlier launches must see the new tokens.
    if not (own := error(compiled(others))) <= 1.25 * (allowed := error(model(tokens))):
        raise AssertionError(f"{name} has an error of {own:.1e}, and {allowed:.1e} in eager mode.")
    exact = None
    if device == "cuda":
        torch.cuda.empty_cache()
        facts["peaks"] = [peak_memory(each, tokens) for each in (compiled, model)]
    for _ in range(WARM_UP):
        compiled(tokens)
    now()
    answers = {
        "compiled": lambda: seconds_of_a_call(compiled, tokens),
        "eager": lambda: seconds_of_a_call(model, tokens),
        "kernels": lambda: kernel_times(compiled, tokens, compiler),
        "profile": lambda: slowest_functions(profile),
    }
    reply(facts)
    for request in sys.stdin:
        reply(answers[request.strip()]())


if __name__ == "__main__":
    main(*sys.argv[1:])
