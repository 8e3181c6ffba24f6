"""What it costs to look: a section beside a 1 ms step, and observe beside torch.profiler."""

from statistics import median
from time import perf_counter

import torch
from torch import nn

from meters import TrainMeter
from meters.profiling import observe
from tests.benchmarks.rounds import alternate, duration, met


def section():
    """Timed inside a loop of real steps, since a section costs more when the step has emptied the caches."""
    meter, x, costs, steps = TrainMeter(sinks=()), torch.randn(128, 128), [], []
    for _ in meter.track(range(2000)):
        before = perf_counter()
        with meter.section("forward"):
            began = perf_counter()
            while perf_counter() - began < 1e-3:
                x @ x
            ended = perf_counter()
        costs.append(perf_counter() - ended + began - before)
        steps.append(ended - began)
    each, share = duration(sum(costs) / len(costs)), sum(costs) / sum(steps)
    print(f"  a section: {each}, {share:.2%} of the step  target under 1%: {met(share < 0.01)}")


def watchers():
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(8)]
    model, x = nn.Sequential(*blocks), torch.randn(8, 16, 32, 32)

    def plain():
        for _ in range(20):
            model(x)

    def observed():
        with observe(model) as seen:
            plain()
        assert len(seen.modules) == 33

    def profiled():
        with torch.profiler.profile(record_shapes=True) as profile:
            plain()
        assert profile.key_averages()

    seconds = alternate({"plain": plain, "observe": observed, "torch.profiler": profiled}, 9)
    print(f"  a forward pass of 33 modules: {duration(median(seconds['plain']) / 20)}; with the result read,")
    for name in ("observe", "torch.profiler"):
        ratios = [watched / bare for watched, bare in zip(seconds[name], seconds["plain"], strict=True)]
        print(f"    under {name:<18}{median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


def main():
    section()
    watchers()
