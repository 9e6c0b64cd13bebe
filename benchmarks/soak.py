"""Short runs on four workers while everything is killed, frozen, restarted, renamed, forced and deleted.

A second home does the same with its own runner, while copies of it are read. It ends by checking every run and model.
"""

import argparse
import json
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count

import psutil

from benchmarks.lab import scratch_lab
from tests.support.homes import TRACKER
from tests.support.servers import Postgres, wait_until
from tracker.errors import TrackerError

HEARTBEAT, LEASE, FRAGILE = 1, 6, 3


class Saboteur:
    def __init__(self, lab, seed):
        self.lab, self.chance, self.counts = lab, random.Random(seed), Counter()
        self.workers = [lab.worker() for _ in range(4)]
        self._healing, self._names = {}, count()
        self.laptop, self.deleted = Laptop(lab), set()
        # A forced run fails for as long as this file exists.
        self.broken = lab.user.cwd / "broken"
        lab.user.run(*self.fragile(*range(FRAGILE)))

    def fragile(self, *seeds):
        job = ("submit", "count", "--experiment", "fragile", "--fault", "raise", "--fault-while", self.broken)
        return *job, *(f"--seed={seed}" for seed in seeds)

    def strike(self, fault):
        """A fault heals by itself, in a thread, so that faults overlap."""
        if fault in self._healing and self._healing[fault].is_alive():
            return
        with suppress(psutil.Error, TrackerError, IndexError, CommandFailed):
            heal = getattr(self, fault)()
            self.counts[fault] += 1
            if heal:
                self._healing[fault] = threading.Timer(*heal)
                self._healing[fault].start()

    def finish(self):
        for timer in self._healing.values():
            timer.join()

    def kill_job(self):
        # A third death in a row rightly fails a run, and that is tested elsewhere.
        busy = self.lab.user.sql("select worker from runs where status = 'running' and crashes = 0")
        (name,) = self.chance.choice(busy)
        worker = [each for each in self.workers if f":{each.pid}:" in name][0]  # noqa: RUF015
        psutil.Process(worker.pid).children(recursive=True)[-1].kill()

    def kill_worker(self):
        number = self.chance.randrange(4)
        self.workers[number].kill()
        self.workers[number].wait()
        self.workers[number] = self.lab.worker(wait=False)

    def freeze_worker(self):
        worker = psutil.Process(self.chance.choice(self.workers).pid)
        processes = [worker, *worker.children(recursive=True)]

        def signal_all(action):
            for process in processes:
                with suppress(psutil.Error):
                    action(process)

        signal_all(psutil.Process.suspend)
        return LEASE + 4, lambda: signal_all(psutil.Process.resume)

    def flush_redis(self):
        if self.lab.redis.process.poll() is not None:
            raise TrackerError("It is down already.")
        self.lab.redis.client.flushall()

    def restart_redis(self):
        self.lab.redis.stop()
        return self.chance.uniform(0.5, 4), self.lab.redis.start

    def restart_postgresql(self):
        self.lab.postgres.stop()
        return self.chance.choice([1, LEASE + 2]), self.lab.postgres.start

    def stop_mlflow(self):
        self.lab.mlflow.stop()
        return 5, self.lab.mlflow.start

    def rename_homes(self):
        for home in (self.chance.choice(self.workers).home, self.laptop.home):
            self.laptop.old_places.append(home.cwd)
            home.rename(f"renamed-{next(self._names)}")

    def force(self):
        """Half of them fail, and whether or not they do, every seed has to count once."""
        if self.chance.random() < 0.5:
            self.broken.touch()
        attempt(self.lab.user, *self.fragile(self.chance.randrange(FRAGILE)), "--force", "--priority", 1, "--detach")
        self.check_fragile_seeds()
        return 4, lambda: self.broken.unlink(missing_ok=True)

    def check_fragile_seeds(self):
        (summary,) = json.loads(attempt(self.lab.user, "summary", "--experiment", "fragile", "--format", "json"))
        assert (summary["n"], summary["mean"]) == (FRAGILE, 6 + (FRAGILE - 1) / 2), summary

    def delete(self):
        """One that has succeeded or is queued, and that nothing builds on."""
        childless = "id not in (select parent_id from runs where parent_id is not null)"
        status = self.chance.choice(["succeeded", "queued"])
        found = self.lab.user.sql(
            f"select id from runs where experiment = 'count' and status = '{status}' and {childless}"
        )
        # A command that an outage cut short may have deleted it all the same.
        self.deleted.add(run_id := self.chance.choice(found)[0])
        attempt(self.lab.user, "delete", run_id)

    def read_from_a_copy(self):
        self.laptop.read_from_a_copy(f"copy-{next(self._names)}")


class Laptop:
    """A home with no broker, whose database is on a server that stays up. So nothing excuses a second attempt."""

    def __init__(self, lab):
        self._make_home, self.server, self.old_places = lab.make_home, Postgres(), []
        self._url = self.server.new_database()
        self.home = lab.make_home("laptop", TRACKER_DATABASE_URL=self._url).without_mlflow()
        self.accepted = 0

    def read_from_a_copy(self, name):
        seeds = (f"--seed={self.accepted + number}" for number in range(2))
        self.home.run("submit", "count", "--steps", 20, "--pause", 0.5, *seeds, "--detach")
        self.accepted += 2
        copy = self._make_home(name, TRACKER_DATABASE_URL=self._url.replace("127.0.0.1", "localhost"))
        # Files come and go under it.
        with suppress(shutil.Error):
            shutil.copytree(self.home.folder, copy.folder)
        for command in ("runs", "status"):
            copy.run(command)

    def assert_all_complete(self):
        self.home.run("wait", "--experiment", "count")
        stored = self.home.sql("select status, attempts, value - seed from runs join metrics on run_id = id")
        assert stored == [("succeeded", 1, 210)] * self.accepted, stored
        assert not [place for place in self.old_places if place.exists()]
        assert_models_open(self.home)


class CommandFailed(Exception):
    """As a command does during an outage."""


def attempt(home, *arguments):
    command = [TRACKER, *map(str, arguments)]
    done = subprocess.run(command, cwd=home.cwd, env=home.environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    if done.returncode:
        raise CommandFailed(done.stderr)
    return done.stdout


def assert_models_open(home):
    totals = home.sql("select run_id, value from metrics")
    home.run("artifacts", "1-1000000", "model", "--out", "models")
    for run_id, total in totals:
        assert int((home.cwd / f"models/{run_id}/model/total.txt").read_text()) == total, run_id


FAULTS = ["kill_job"] * 4 + ["kill_worker"] * 2
FAULTS += ["freeze_worker", "flush_redis", "restart_redis", "restart_postgresql", "stop_mlflow"]
FAULTS += ["rename_homes", "force", "force", "delete", "read_from_a_copy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=15, help="Stop the faults after this long at the latest.")
    options = parser.parse_args()
    with scratch_lab(HEARTBEAT) as lab:
        saboteur, began = Saboteur(lab, options.seed), time.monotonic()
        children = options.runs // 10
        job = ("submit", "count", "--steps", 4, "--pause", 0.1, "--detach")
        lab.user.run(*job, *(part for seed in range(options.runs - children) for part in ("--seed", seed)))
        lab.user.run(*job, *(part for parent in range(children) for part in ("--from-run", FRAGILE + 1 + 9 * parent)))
        left, faults = options.runs, []
        while left and time.monotonic() - began < 60 * options.minutes:
            time.sleep(saboteur.chance.uniform(1, 4))
            faults = faults or saboteur.chance.sample(FAULTS, len(FAULTS))
            saboteur.strike(fault := faults.pop())
            with suppress(TrackerError):
                left = lab.user.value("select count(*) from runs where status in ('queued', 'running')")
            print(f"{time.monotonic() - began:4.0f} s: {fault}, {left} left", flush=True)
        saboteur.finish()
        unfinished = "select count(*) from runs where status in ('queued', 'running')"
        wait_until(lambda: not lab.user.value(unfinished), 600)
        saboteur.check_fragile_seeds()
        failed = lab.user.sql("select id, error from runs where status = 'failed'")
        assert all("the job's own mistake" in error for _, error in failed), failed
        if failed:
            lab.user.run("retry", *(run_id for run_id, _ in failed))
        lab.assert_all_complete(seconds=600)
        saboteur.check_fragile_seeds()
        assert_models_open(lab.user)
        with closing(saboteur.laptop.server):
            saboteur.laptop.assert_all_complete()
        accepted = set(range(FRAGILE + 1, FRAGILE + 1 + options.runs))
        kept = {run_id for (run_id,) in lab.user.sql("select id from runs where experiment = 'count'")}
        assert accepted - saboteur.deleted <= kept <= accepted
        assert all(worker.poll() is None for worker in saboteur.workers)
        ((runs, attempts),) = lab.user.sql("select count(*), sum(attempts) from runs")
        print(f"Faults: {dict(saboteur.counts)}")
        print(
            f"Of {options.runs} runs, {len(accepted - kept)} were deleted. {len(failed)} forced runs failed at first."
        )
        print(f"All {runs} that are left succeeded, in {attempts} attempts and {time.monotonic() - began:.0f} s.")
        print("Each has exactly one set of rows, one MLflow run and a model that opens.")
        print(
            f"The laptop's {saboteur.laptop.accepted} runs each succeeded at the first attempt, and their models open."
        )


if __name__ == "__main__":
    main()
