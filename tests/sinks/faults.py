"""Faults that need a process of their own: `python -m tests.sinks.faults NAME PATH`."""

import itertools
import os
import random
import resource
import signal
import sys
import time
import warnings

from meters import TrainMeter
from meters.sinks import _log_file


def write(meter, indices, **extra):
    for index in indices:
        meter.update_stats(loss=index, extra=extra)
        meter.log_iter_stats(0, index)


def forked(work, *arguments):
    if pid := os.fork():
        return pid
    work(*arguments)
    os._exit(0)


def killed_writers(path):
    """Prints each writer's number of calls that had returned."""

    def writer(number, pipe):
        meter = TrainMeter(log_period=1, sinks=path)
        # Lines of several pages, which a kill can tear.
        extra = {"writer": number, "x" * 9000 * (number % 2) + "x": 0}
        for index in itertools.count():
            write(meter, [index], **extra)
            os.write(pipe, b".")

    write(TrainMeter(log_period=1, sinks=()), [0])
    random.seed(0)
    for number in range(200):
        reading, writing = os.pipe()
        pid = forked(writer, number, writing)
        os.close(writing)
        with open(reading, "rb") as returned:
            first = returned.read(1)
            time.sleep(random.random() * 0.003)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            print(len(first + returned.read()))


def shared_file(path):
    def writer(number):
        write(TrainMeter(log_period=1, sinks=path), range(10_000), writer=number)

    for pid in [forked(writer, number) for number in range(8)]:
        os.waitpid(pid, 0)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def full_disk(path, then="frees"):
    meters = [TrainMeter(log_period=1, sinks=path) for _ in range(2)]
    limit_files(2000)
    for index in range(50):
        write(meters[index % 2], [index])
    if then == "stays":
        return
    limit_files(3000)
    write(meters[0], [50])
    limit_files(resource.RLIM_INFINITY)
    if then == "forks":
        if not (pid := os.fork()):
            sys.exit()  # Runs the exit handlers, as a daemonised helper would.
        os.waitpid(pid, 0)
    if then == "is written by another":
        with open(path, "a") as other:
            other.write('\n{"loss":-1}\n')
    if then != "exits":
        write(meters[1], range(51, 60))


def small_backlog(path, then="frees"):
    _log_file.BACKLOG_BYTES = 5000
    full_disk(path, then)


def interrupts(path):
    """Real signals at random moments, inside the meter's own code too. Prints how many came."""
    meter, seen = TrainMeter(log_period=1, sinks=path), 0
    write(TrainMeter(log_period=1, sinks=()), [0])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    random.seed(0)
    for _ in range(1000):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            for _ in meter.track(range(100_000), 0):
                meter.update_stats(loss=1.0)
        except KeyboardInterrupt:
            seen += 1
    meter.log_epoch_stats()
    print(seen)


def closed_stdout(path):
    write(TrainMeter(log_period=1, sinks=[path]), [0])
    write(TrainMeter(log_period=1), range(2000))
    print("the trainer's own output")
    write(TrainMeter(log_period=1, sinks=[path]), [1])


if __name__ == "__main__":
    warnings.simplefilter("always")
    globals()[sys.argv[1]](*sys.argv[2:])
