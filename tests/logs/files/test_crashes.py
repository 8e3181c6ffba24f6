"""What a job's output says about its death."""

import json
import os
import pickle
import subprocess
import sys
import textwrap
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meters import read_log
from meters.logs._files.crash_signs import read_sign
from meters.logs._files.crashes import Crashes
from meters.logs._follow import LogFollower
from tests.ranks import loopback, torchrun_arguments

RECORD = json.dumps({"step": 1, "loss": 1.0}) + "\n"
BAR = " 10%|█  | 1/10 [00:01<00:09,  1.00it/s]\r 40%|██ | 4/10 [00:04<00:06,  1.00it/s, loss=0.5]"


def traceback(exception, outermost="<module>", prefix=""):
    frames = "".join(f'  File "t.py", line 9, in {name}\n    step(x)\n' for name in (outermost, "step"))
    return textwrap.indent(f"Traceback (most recent call last):\n{frames}{exception}\n", prefix)


def torchrun(*exit_codes, summary=""):
    """Its report of workers that ended so. The first code is that of the first failure."""
    return (
        f"E0105 api.py:874] failed (exitcode: {exit_codes[0]}) local_rank: 1 (pid: 5) of binary: p\n"
        + CHILD_FAILED
        + "".join(
            f"  rank      : 1 (local_rank: 1)\n  exitcode  : {code} (pid: 5)\n" for code in exit_codes[::-1]
        )
        + summary
    )


CHILD_FAILED = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
FATAL, HANDLED = traceback("ValueError: fatal"), traceback("OSError: handled", "load")
PEER = traceback("RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.1]:5", prefix="[rank0]: ")
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
SLURM = "[2026-01-05T10:00:00.000] error: "
TIME_LIMIT = "*** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***"
CANCELLED_STEP = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***"
OOM_KILL = "Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks have been OOM Killed."
NCCL = "[rank1]:[E105 10:00:00.000 ProcessGroupNCCL.cpp:616] "
NCCL_TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600001 ms"

# The start of a line, and the rest of it, which is quoted.
KILLS = [
    (SLURM, TIME_LIMIT),
    (BAR + SLURM, TIME_LIMIT),
    (SLURM, "*** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE to SIGNAL Terminated ***"),
    (SLURM, "*** JOB 7 STEPD TERMINATED ON n1 AT 2026-01-05T10:05:00 DUE TO JOB NOT ENDING WITH SIGNALS ***"),
    (SLURM, OOM_KILL),
    ("", f"slurmstepd-n1: error: {OOM_KILL}"),
    ("", "slurmstepd: error: Job 7 exceeded memory limit (9 > 8), being killed"),
    ("", CANCELLED_STEP),
    ("", "srun: error: n1: task 0: Out Of Memory"),
    ("", "srun: error: n1: task 1: Aborted (core dumped)"),
    ("", "srun: error: n1: tasks 0-3: Exited with exit code 1"),
    ("", "srun: error: Node failure on n1"),
    ("=>> ", "PBS: job killed: walltime 61 exceeded limit 60"),
    ("", "TERM_RUNLIMIT: job killed after reaching LSF run time limit."),
    ("", "Killed"),
    ("", "Terminated"),
    ("", "Aborted (core dumped)"),
    ("", "Illegal instruction (core dumped)"),
    ("", "Abort trap: 6"),
    ("3: ", "Segmentation fault"),
    (BAR, "Killed"),
    (BAR + "    ", "Bus error (core dumped)"),
    (BAR + "\x1b[A", "Killed"),
    ("12/50 [==>.....] - ETA: 9s - loss: 0.5012", "Killed"),
    (BAR + "run.sh: line 3:  4242 ", "Aborted (core dumped) python train.py"),
    ("run.sh: line 3: 4242 ", "Floating point exception(core dumped) python train.py"),
    (NCCL, NCCL_TIMEOUT),
    (
        NCCL + "[PG 0 Rank 1] ",
        "Process group watchdog thread terminated with exception: CUDA error: misaligned",
    ),
    (NCCL + "[PG 0 Rank 1] ", "ProcessGroupNCCL's watchdog got stuck for 480 seconds"),
    ("", "terminate called without an active exception"),
    ("", "Fatal Python error: Segmentation fault"),
    ("", "Loss is nan, stopping training"),
]

# The end of a log, and its quote.
CRASHES = {
    "a handled exception, then a fatal one": (HANDLED + FATAL, "ValueError: fatal"),
    "a fatal exception, then a handled one": (FATAL + HANDLED, "ValueError: fatal"),
    "a handled exception, then a kill": (HANDLED + SLURM + TIME_LIMIT, TIME_LIMIT),
    "only printed exceptions": (HANDLED + traceback("KeyError: 1", "main"), "KeyError: 1"),
    "a chain": (traceback("KeyError: 1") + DURING + FATAL, "ValueError: fatal"),
    "a chain that the logger survived": (
        "--- Logging error ---\n" + HANDLED + DURING + traceback("OSError: full") + FATAL,
        "ValueError: fatal",
    ),
    "a second script that misses the first one's result": (
        FATAL + traceback("OSError: no"),
        "ValueError: fatal",
    ),
    "a harmless traceback that is cut off": (traceback("", "_feed") + FATAL, "ValueError: fatal"),
    "a cause that has no traceback": (
        traceback("OSError: busy", "_feed") + "\n" * 60 + "KeyError: 1\n" + DURING + FATAL,
        "ValueError: fatal",
    ),
    "a class of any name": (traceback("Diverged: loss 1e9") + "done\n", "Diverged: loss 1e9"),
    "other output inside a traceback": (FATAL.replace("ValueE", "Epoch: 3\nValueE"), "ValueError: fatal"),
    "source that looks like an exception": (
        traceback("    x: KeyError\nValueError: fatal", prefix="[rank0]: "),
        "ValueError: fatal",
    ),
    "a time before each line": (traceback("ValueError: fatal", prefix="10:00:01 "), "ValueError: fatal"),
    "a traceback after a bar": (BAR + FATAL, "ValueError: fatal"),
    "two ranks that take turns": (
        "".join(f"{rank}: {line}" for line in FATAL.splitlines(True) for rank in (9, 10)) + HANDLED,
        "ValueError: fatal",
    ),
    "a very long message": (traceback("ValueError: " + "x" * 9000), "ValueError: " + "x" * 288),
    "a traceback that is cut off": (FATAL.partition("ValueError")[0], "a traceback"),
    "rich's box": (
        "╭─── Traceback (most recent call last) ───╮\n" + "│ x = 1 │\n" * 99 + "╰───╯\nValueError: fatal",
        "ValueError: fatal",
    ),
    "Hydra's short traceback": (
        "Error executing job with overrides: []\n"
        + traceback("ValueError: fatal", "main")
        + NCCL
        + NCCL_TIMEOUT,
        "ValueError: fatal",
    ),
    "a loader's worker": (
        traceback("KeyError: Caught KeyError in DataLoader worker process 0.")
        + "Original "
        + traceback("KeyError: 'label'", "_worker_loop")
        + NCCL
        + NCCL_TIMEOUT,
        "KeyError: 'label'",
    ),
    "a spawned process": (
        traceback("torch.multiprocessing.spawn.ProcessRaisedException: ")
        + "\n-- Process 1 terminated with the following error:\n"
        + traceback("ValueError: fatal", "_wrap"),
        "ValueError: fatal",
    ),
    "torchrun, a worker that raises": (PEER + FATAL + torchrun(1, -15), "ValueError: fatal"),
    "torchrun, a worker that is killed": (
        HANDLED + PEER + torchrun(-9, 1),
        "local rank 1 was killed by SIGKILL",
    ),
    "torchrun, a kill that it sees second": (PEER + torchrun(1, -11), "a worker was killed by SIGSEGV"),
    "torchrun, a worker that it has to kill": (
        HANDLED + "W0105 api.py:1028] Sending process 5 closing signal SIGTERM\n" + torchrun(1, -9),
        "OSError: handled",
    ),
    "torchrun, a kill that it sees second, after a handled error": (
        HANDLED + PEER + torchrun(1, -9),
        "a worker was killed by SIGKILL",
    ),
    "torchrun, a worker that exits": (PEER + torchrun(3, 1), "local rank 1 exited with code 3"),
    "torchrun, with the workers' output elsewhere": (torchrun(1, -15), "local rank 1 exited with code 1"),
    "torchrun, only its summary": (
        CHILD_FAILED + "  exitcode  : -9 (pid: 5)",
        "a worker was killed by SIGKILL",
    ),
    "torchrun, a recorded error": (
        torchrun(1, summary="  traceback : " + traceback("ValueError: fatal", "wrapper", "  ").lstrip()),
        "ValueError: fatal",
    ),
    "torchrun, an error that overtakes a record": (FATAL + RECORD + PEER + torchrun(1), "ValueError: fatal"),
    "torchrun, an earlier attempt's error": (
        FATAL + torchrun(1) + RECORD + torchrun(1),
        "local rank 1 exited with code 1",
    ),
    "torchrun at a time limit": (
        traceback("torch.distributed.elastic.SignalException: Process 1 got signal: 15") + SLURM + TIME_LIMIT,
        TIME_LIMIT,
    ),
    "Lightning's launcher": (
        "[rank: 1] Child process with PID 5 terminated with code -9. Forcefully terminating",
        "a worker was killed by SIGKILL",
    ),
    "DeepSpeed's launcher": (
        "[ERROR] ['train.py'] exits with return code = -7",
        "a worker was killed by SIGBUS",
    ),
    "a step that Slurm cancels after an error": (HANDLED + CANCELLED_STEP, "OSError: handled"),
    "a kill, then its reason": (f"Killed\n{SLURM}{OOM_KILL}", OOM_KILL),
    "an exception in C++": (
        "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: 7\nAborted",
        "CUDA error: 7",
    ),
    "a kill on the last record's line": (RECORD.strip() + "\rKilled", "Killed"),
}

HARMLESS = [
    "Exception ignored in: <function __del__>\n" + HANDLED + DURING + HANDLED,
    "--- Logging error ---\n" + HANDLED + DURING + HANDLED,
    traceback("OSError: busy", "_run_finalizers"),
    "".join(line * 2 for line in traceback("OSError: busy", "_run_finalizers").splitlines(True)),
    "".join(line * 2 for line in ("Exception ignored in: <function>\n" + HANDLED).splitlines(True)),
    traceback("BrokenPipeError: [Errno 32] Broken pipe", "_feed"),
    FATAL.partition("ValueError")[0] + RECORD + "Epoch: 2",
    traceback(
        "torch._dynamo.exc.Unsupported: x", "compile", prefix="W0105 10:00:00.000 1 convert_frame.py:9] "
    ),
    "Traceback (most recent call last):\nsaving a checkpoint",
    json.dumps({"completion": FATAL}),
    FATAL + RECORD,
    FATAL.partition("ValueError")[0] + RECORD + "\n" * 60 + "OSError: retrying",
    torchrun(-9) + RECORD,
    "run.sh: line 9:  4242 Terminated              nvidia-smi -l 1",
    "Killed 3 idle workers",
    "Killed: 0",
    "Aborted the download, and will retry",
    "on_timeout: Aborted",
    "[INFO] Terminated",
    "  Killed",
    "{'requeue_on': ['oom_kill', 'TERM_RUNLIMIT', 'CANCELLED', 'Killed'], 'exitcode': -9}",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING=1 TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC=480",
    "UserWarning: raise the timeout if you see 'Watchdog caught collective operation timeout'",
    "UserWarning: with too many workers, the job may get Killed",
    "[I105 ProcessGroupNCCL.cpp:9] [Rank 0] NCCL watchdog thread terminated normally",
    SLURM + "rate limit exceeded, retrying",
    "slurmstepd: error: couldn't chdir to `/data': going to /tmp instead",
    "srun: error: ioctl(TIOCGWINSZ): Inappropriate ioctl for device",
]


@pytest.fixture
def quote(tmp_path):
    """The quote of a log that ends so, or None. `check` and `watch` must agree on it, however it grows."""

    def quote(end):
        path = tmp_path / "log"
        path.write_text(RECORD)
        follower = LogFollower(str(path))
        for line in (end.rstrip("\n") + "\n").encode().splitlines(keepends=True):
            with path.open("ab") as file:
                file.write(line)
            watched = follower.poll(None)
        health = read_log(path).check()
        assert (watched.status, watched.findings) == health
        return health.findings[-1].message.partition(": ")[2] if health.status == "crashed" else None

    return quote


@pytest.mark.parametrize(("start", "message"), KILLS)
def test_a_kill_is_quoted(quote, start, message):
    assert quote(start + message) == message


@pytest.mark.parametrize("name", CRASHES)
def test_the_quote_is_what_ended_the_run(quote, name):
    end, expected = CRASHES[name]
    assert quote(end) == expected


@pytest.mark.parametrize("end", HARMLESS)
def test_a_mention_or_a_survived_error_is_no_crash(quote, end):
    assert quote(end) is None


ENDS = [*(start + message for start, message in KILLS), *(end for end, _ in CRASHES.values()), *HARMLESS]


@given(st.lists(st.sampled_from(ENDS), min_size=1, max_size=4), st.integers(1, 9))
def test_the_signs_do_not_depend_on_how_the_lines_are_batched(ends, size):
    lines = "\n".join(ends).encode().split(b"\n")
    whole, batched = Crashes(), Crashes()
    whole.read(1, lines)
    for start in range(0, len(lines), size):
        batched.read(start + 1, lines[start : start + size])
    assert batched.__getstate__() == whole.__getstate__()


def test_a_pickled_log_gives_the_same_quote(read):
    log = read(RECORD + PEER + torchrun(-9))
    assert pickle.loads(pickle.dumps(log)).check() == log.check()


def test_the_hints_pass_every_line_that_is_a_sign():
    for line in "\n".join(ENDS).split("\n"):
        crashes = Crashes()
        crashes.read(1, [line.encode()])
        assert crashes.between(0, 2) or not read_sign(1, line.rpartition("\r")[2]), line


@pytest.mark.parametrize(
    "unit", [" ", "a.", ": A", "0", "[00:00<", '  File "', "srun: error: ", "slurmstepd "]
)
def test_repetitive_lines_are_read_quickly(unit):
    lines = [b"Traceback (most recent call last):", *[(unit * 4000 + " Killed it").encode()] * 40]
    began = time.process_time()
    Crashes().read(1, lines)
    assert time.process_time() - began < 5


WORKER = """
import logging, os, sys, torch, torch.distributed as dist

def load():
    try:
        raise OSError("handled")
    except OSError:
        logging.exception("skipping a sample")

dist.init_process_group("gloo")
if dist.get_rank() == 1:
    print('{"step": 1, "loss": 1.0}', flush=True)
    load()
    exec(sys.argv[1])
dist.all_reduce(torch.ones(1))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ("raise ValueError('fatal')", "ValueError: fatal"),
        ("os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
    ],
)
def test_what_torchrun_really_writes(tmp_path, failure, expected):
    (tmp_path / "worker.py").write_text(WORKER)
    with (tmp_path / "log").open("w") as log:
        subprocess.run(
            [sys.executable, *torchrun_arguments(2), tmp_path / "worker.py", failure],
            stdout=log,
            stderr=log,
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback()},
            timeout=200,
        )
    assert read_log(tmp_path / "log").check().findings[-1].message.endswith(expected)
