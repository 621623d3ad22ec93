#!/usr/bin/env python3
"""Measure how much communication is hidden, over a link that is really slow.

It makes two network namespaces joined by a veth pair, limits both directions with `tc tbf`, runs
one MPI process in each, and removes them again. It needs root, iproute2, Open MPI and two idle
cores, and takes a few minutes.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
REPEATS = 3
SUBNET = "192.0.2.0/24"
ROWS = "sharding={devices=[2,1]0,1}"
COLUMNS = "sharding={devices=[1,2]0,1}"
CONTRACT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
MODULES = {
    "all-gather + matmul": f"""
        x = f32[2048,1024] parameter(0), {ROWS}
        w = f32[1024,8192] parameter(1), {COLUMNS}
        ROOT y = f32[2048,8192] dot(x, w), {CONTRACT}, {COLUMNS}""",
    "matmul + reduce-scatter": f"""
        x = f32[2048,8192] parameter(0), {COLUMNS}
        w = f32[8192,1024] parameter(1), {ROWS}
        ROOT y = f32[2048,1024] dot(x, w), {CONTRACT}, {ROWS}""",
    "shared gather": f"""
        x = f32[2048,1024] parameter(0), {ROWS}
        u = f32[1024,4096] parameter(1), {COLUMNS}
        v = f32[1024,4096] parameter(2), {COLUMNS}
        a = f32[2048,4096] dot(x, u), {CONTRACT}, {COLUMNS}
        b = f32[2048,4096] dot(x, v), {CONTRACT}, {COLUMNS}
        ROOT y = tuple(a, b)""",
}
SCANNED = "scanned, fully sharded"
NEVER, AUTO, ALWAYS = (f"--collective-matmul={mode}" for mode in ("never", "auto", "always"))


def scanned_model(layers: int = 12, rows: int = 4096, width: int = 1024) -> str:
    """A training step's two loops over layers x = tanh(x @ w), with the rows and each w split.

    Each trip has one weight, which its first matmul needs, so nothing in it can hide the gather.
    """
    x, w = f"f32[{rows},{width}]", f"f32[{width},{width}]"
    xs, ws = f"f32[{layers},{rows},{width}]", f"f32[{layers},{width},{width}]"
    one_x, one_w = f"f32[1,{rows},{width}]", f"f32[1,{width},{width}]"
    stacked = "sharding={devices=[1,2,1]0,1}"
    forward, backward = f"(s32[], {x}, {ws}, {xs})", f"(s32[], {x}, {ws}, {xs}, {ws}, {x})"

    def test(name: str, state: str) -> str:
        return f"""{name} {{
            state = {state} parameter(0)
            i = s32[] get-tuple-element(state), index=0
            layers = s32[] constant({layers})
            ROOT more = pred[] compare(i, layers), direction=LT
        }}"""

    def start_trip(state: str, layer: str) -> str:
        return f"""
            state = {state} parameter(0)
            i = s32[] get-tuple-element(state), index=0
            weights = {ws} get-tuple-element(state), index=2
            inputs = {xs} get-tuple-element(state), index=3
            zero = s32[] constant(0)
            one = s32[] constant(1)
            last = s32[] constant({layers - 1})
            next = s32[] add(i, one)
            layer = s32[] {layer}
            shard = {one_w} dynamic-slice(weights, layer, zero, zero),
                dynamic_slice_sizes={{1,{width},{width}}}, {stacked}
            w = {w} reshape(shard), sharding={{replicated}}"""

    return f"""
        {test("forward_test", forward)}
        forward {{{start_trip(forward, "add(i, zero)")}
            x = {x} get-tuple-element(state), index=1
            h = {x} dot(x, w), {CONTRACT}, {ROWS}
            y = {x} tanh(h)
            input = {one_x} reshape(x)
            saved = {xs} dynamic-update-slice(inputs, input, layer, zero, zero)
            ROOT after = {forward} tuple(next, y, weights, saved)
        }}
        {test("backward_test", backward)}
        backward {{{start_trip(backward, "subtract(last, i)")}
            dy = {x} get-tuple-element(state), index=1
            gradients = {ws} get-tuple-element(state), index=4
            y = {x} get-tuple-element(state), index=5
            input = {one_x} dynamic-slice(inputs, layer, zero, zero),
                dynamic_slice_sizes={{1,{rows},{width}}}
            x = {x} reshape(input), {ROWS}
            square = {x} multiply(y, y)
            lost = {x} multiply(dy, square)
            dh = {x} subtract(dy, lost), {ROWS}
            dx = {x} dot(dh, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}, {ROWS}
            dw = {w} dot(x, dh), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}, {ROWS}
            gradient = {one_w} reshape(dw)
            stored = {ws} dynamic-update-slice(gradients, gradient, layer, zero, zero)
            ROOT after = {backward} tuple(next, dx, weights, inputs, stored, x)
        }}
        ENTRY main {{
            x = {x} parameter(0), {ROWS}
            weights = {ws} parameter(1), {stacked}
            zero = s32[] constant(0)
            nothing = f32[] constant(0)
            no_inputs = {xs} broadcast(nothing), dimensions={{}}, {stacked}
            no_gradients = {ws} broadcast(nothing), dimensions={{}}, {stacked}
            start = {forward} tuple(zero, x, weights, no_inputs)
            top = {forward} while(start), condition=forward_test, body=forward
            y = {x} get-tuple-element(top), index=1
            inputs = {xs} get-tuple-element(top), index=3
            turn = {backward} tuple(zero, y, weights, inputs, no_gradients, y)
            end = {backward} while(turn), condition=backward_test, body=backward
            ROOT gradients = {ws} get-tuple-element(end), index=4, {stacked}
        }}"""


def module_text(name: str) -> str:
    text = scanned_model() if name == SCANNED else f"ENTRY main {{{MODULES[name]}\n}}"
    return f"HloModule m, num_partitions=2\n{text}\n"


def call(*command: str | Path) -> None:
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


@contextlib.contextmanager
def namespaces() -> Iterator[list[str]]:
    names = [f"meshloom-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            call("ip", "netns", "add", name)
            cleanup.callback(call, "ip", "netns", "delete", name)
        peer = ["peer", "name", "wire", "netns", names[1]]
        call("ip", "-n", names[0], "link", "add", "wire", "type", "veth", *peer)
        for name, address in zip(names, ADDRESSES, strict=True):
            call("ip", "-n", name, "address", "add", f"{address}/24", "dev", "wire")
            call("ip", "-n", name, "link", "set", "wire", "up")
            call("ip", "-n", name, "link", "set", "lo", "up")
        yield names


@dataclass
class Timing:
    measured: float
    predicted: float
    sent_bytes: int

    def __str__(self) -> str:
        error = self.predicted / self.measured - 1
        return f"{self.measured * 1e3:.0f} ms (predicted {error:+.0%})"


class Testbed:
    def __init__(self, meshloom: Path, names: list[str], folder: Path, rounds: int) -> None:
        self.meshloom, self.names, self.folder, self.rounds = meshloom, names, folder, rounds
        self.target = folder / "target.textproto"
        # mpirun reaches the second "host" through this, in place of ssh.
        self.agent = folder / "agent"
        self.agent.write_text(
            f"#!/bin/sh\nshift\nexec ip netns exec {names[1]} "
            f'unshare --uts sh -c "hostname {names[1]}; $*"\n'
        )
        self.agent.chmod(0o755)

    def launch(self, *arguments: str | Path) -> None:
        settings = {
            "plm_rsh_agent": str(self.agent),
            "pml": "ob1",
            "btl": "tcp,self",
            "btl_tcp_if_include": SUBNET,
            "oob_tcp_if_include": SUBNET,
            "rtc": "^hwloc",
        }
        command: list[str | Path] = ["ip", "netns", "exec", self.names[0], "mpirun"]
        command += ["--allow-run-as-root"] if os.geteuid() == 0 else []
        command += [word for setting in settings.items() for word in ("--mca", *setting)]
        cores = sorted(os.sched_getaffinity(0))
        for address, core in zip(ADDRESSES, (cores[0], cores[-1]), strict=True):
            command += ["-H", address, "-n", "1", "taskset", "-c", str(core), self.meshloom]
            command += [*arguments, "--backend=cpu", ":"]
        call(*command[:-1])

    def set_link(self, bytes_per_second: float | None) -> None:
        """Limit the link, or lift the limit."""
        for name in self.names:
            queue = ["pfifo"]
            if bytes_per_second is not None:
                queue = ["tbf", "rate", f"{bytes_per_second:.0f}bps", "burst", "128kb"]
                queue += ["latency", "5ms"]
            call("tc", "-n", name, "qdisc", "replace", "dev", "wire", "root", *queue)

    def calibrate(self, bytes_per_second: float | None) -> None:
        self.set_link(bytes_per_second)
        self.launch("calibrate", f"--output={self.target}")

    def time(self, name: str, *flags: str) -> Timing:
        module, stats = self.folder / "module.hlo", self.folder / "stats.json"
        module.write_text(module_text(name))
        options = [f"--target={self.target}", f"--stats={stats}", f"--repeat={REPEATS}"]
        self.launch("run", module, "--fill=*=ones", *options, *flags)
        result = json.loads(stats.read_text())
        return Timing(min(result["run_seconds"]), result["predicted_seconds"], result["sent_bytes"])

    def compare(self, name: str, cases: Sequence[tuple[float | None, list[str]]]) -> list[Timing]:
        """The fastest run at each rate and flags. They take turns, as a machine's speed drifts."""
        timings: list[list[Timing]] = [[] for _ in cases]
        for _ in range(self.rounds):
            for own, (rate, flags) in zip(timings, cases, strict=True):
                self.set_link(rate)
                own.append(self.time(name, *flags))
        return [min(own, key=lambda timing: timing.measured) for own in timings]


def measure_matmuls(testbed: Testbed) -> None:
    testbed.calibrate(None)
    programs = list(MODULES)[:2]
    (first,) = testbed.compare(programs[0], [(None, [NEVER])])
    print("| Link | Program | Unlimited link | `never` | `auto` | Hidden |\n" + "|---" * 6 + "|")
    for share in (0.2, 0.4, 1.0):
        rate = first.sent_bytes / (share * first.measured)
        testbed.calibrate(rate)
        for name in programs:
            cases = [(None, [NEVER]), (rate, [NEVER]), (rate, [AUTO])]
            free, never, auto = testbed.compare(name, cases)
            hidden = (never.measured - auto.measured) / (never.measured - free.measured)
            link = f"{rate / 1e6:.1f} MB/s ({share} of compute)"
            cells = [link, name, f"{free.measured * 1e3:.0f} ms", never, auto]
            print("|", " | ".join(map(str, cells)), f"| {hidden:.0%} |", flush=True)
    # At the last rate, one gather takes as long as both dots.
    shared, duplicated = testbed.compare(
        "shared gather", [(rate, [ALWAYS]), (rate, [ALWAYS, "--duplicate-windowed-loops"])]
    )
    print(f"\nShared gather: {shared} with one loop, {duplicated} with one for each dot.")


def measure_scanned(testbed: Testbed) -> None:
    """Without rings, only crossing trips hides anything in the forward loop."""
    testbed.calibrate(None)
    (first,) = testbed.compare(SCANNED, [(None, [NEVER])])
    rate = first.sent_bytes / (0.4 * first.measured)
    testbed.calibrate(rate)
    free, *slow = testbed.compare(SCANNED, [(None, [NEVER]), (rate, [NEVER]), (rate, [AUTO])])
    print(
        f"\nA {SCANNED} model takes {free.measured * 1e3:.0f} ms on the unlimited link. "
        f"At {rate / 1e6:.1f} MB/s:\n"
    )
    print("| Rings | Time on the link | Step | Hidden |\n" + "|---" * 4 + "|")
    for mode, timing in zip(("never", "auto"), slow, strict=True):
        link = timing.sent_bytes / rate
        hidden = 1 - (timing.measured - free.measured) / link
        share = f"{link * 1e3:.0f} ms ({link / free.measured:.2f} of compute)"
        print(f"| `{mode}` | {share} | {timing} | {hidden:.0%} |", flush=True)


WORKLOADS = {"matmuls": measure_matmuls, "scanned": measure_scanned}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build/bin/meshloom"
    parser.add_argument("--meshloom", type=Path, default=default, help="the binary to measure")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each case takes")
    parser.add_argument("--only", choices=WORKLOADS, help="measure just this workload")
    options = parser.parse_args()
    for tool in ("ip", "tc", "mpirun", "taskset", "unshare", str(options.meshloom)):
        if shutil.which(tool) is None:
            parser.error(f"cannot find {tool}")
    # Exiting runs the clean-up, which dying of the signal would not.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as folder, namespaces() as names:
        testbed = Testbed(options.meshloom.resolve(), names, Path(folder), max(options.rounds, 1))
        for name in [options.only] if options.only else WORKLOADS:
            WORKLOADS[name](testbed)


if __name__ == "__main__":
    main()
