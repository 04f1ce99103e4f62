"""Forks, many recordings in one process, and the interpreter's end."""

import json
from pathlib import Path


def test_forks_amid_busy_threads_neither_hang_nor_touch_the_capture(python, report_of, cpu):
    done = python("""
        import os, signal, threading, torch, vramscope
        torch.set_num_threads(1)
        model, stop, counts = torch.nn.Linear(3, 3), threading.Event(), []
        def churn():
            count = 0
            while not stop.is_set():
                with vramscope.tag("parent"):
                    torch.empty(1001, dtype=torch.uint8)
                model(torch.ones(3)).sum().backward()
                count += 1
            counts.append(count)
        def child(number):
            signal.alarm(100)
            with vramscope.tag("child"), vramscope.phase("child"):
                torch.nn.ReLU()(torch.empty(1002, dtype=torch.uint8))
            if number % 10 == 0:
                with vramscope.record(f"child{number}.vram"):
                    kept = torch.empty(1003, dtype=torch.uint8)
            os._exit(0)
        with vramscope.record():
            threads = [threading.Thread(target=churn) for _ in range(3)]
            [thread.start() for thread in threads]
            statuses = [os.waitpid(os.fork() or child(number), 0)[1] for number in range(40)]
            stop.set()
            [thread.join() for thread in threads]
        print(sum(counts), set(statuses))
    """)
    assert done.returncode == 0, done.stderr
    count, statuses = done.stdout.split(maxsplit=1)
    assert statuses == "{0}\n"
    report = report_of("run.vram")
    assert report["source"]["complete"]
    tagged = [(it["tag"], it["count"], it["freed"]) for it in cpu(report)["origins"] if it["tag"]]
    assert tagged == [("parent", int(count), int(count))]
    for number in range(0, 40, 10):
        (origin,) = cpu(report_of(f"child{number}.vram"))["origins"]
        assert (origin["total_bytes"], origin["where"][-9:]) == (1003, " in child")


def test_a_hundred_recordings_each_hold_their_own_and_leave_nothing_behind(python, report_of, cpu):
    done = python("""
        import gc, json, os, time, torch, vramscope
        def footprint():
            time.sleep(1)
            return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
        model = torch.nn.Sequential(torch.nn.ReLU())
        for cycle in range(100):
            vramscope.start(f"{cycle}.vram")
            model(torch.empty(1000 + cycle, dtype=torch.uint8))
            vramscope.stop()
            torch.empty(7, dtype=torch.uint8)
            if cycle == 0:
                first = footprint()
                # Each start searches all objects for tensors, and there are none among these.
                gc.freeze()
        print(json.dumps([first, footprint()]))
    """)
    assert (done.returncode, done.stderr) == (0, "")
    first, last = json.loads(done.stdout)
    assert last == first
    for cycle in range(100):
        report = report_of(f"{cycle}.vram")
        assert report["source"]["complete"]
        found = {(o["module"], o["total_bytes"], o["where"]) for o in cpu(report)["origins"]}
        line = f"{Path('train.py').resolve()}:9 in <module>"
        assert found == {(module, 1000 + cycle, line) for module in (None, "Sequential.*")}


def test_the_interpreter_ends_with_tensors_and_a_thread_alive(python, report_of, group):
    done = python("""
        import atexit, threading, torch, vramscope
        vramscope.start()
        class Late:
            def __del__(self, empty=torch.empty, tag=vramscope.tag):
                with tag("late"):
                    empty(5)
        late, model = Late(), torch.nn.Linear(3, 3)
        model.itself = [model, model(torch.ones(3))]
        kept = torch.empty(1001, dtype=torch.uint8)
        def hold(ready):
            with vramscope.tag("held"):
                mine = torch.empty(1002, dtype=torch.uint8)
                ready.set()
                threading.Event().wait()
        threading.Thread(target=hold, args=[ready := threading.Event()], daemon=True).start()
        ready.wait()
        atexit.register(lambda: globals().update(last=torch.empty(1003, dtype=torch.uint8)))
    """)
    assert (done.returncode, done.stderr) == (0, "")
    report = report_of("run.vram")
    assert report["source"]["complete"]
    found = [group(size, report)["where"].split(" in ")[-1] for size in (1001, 1002, 1003)]
    assert found == ["<module>", "hold", "<lambda>"]


def test_a_recording_may_begin_and_end_while_an_optimizer_runs_its_hooks(python):
    # A hook of the program's own stands for the moment at which another thread gets its turn.
    done = python("""
        import torch, vramscope
        from torch.optim import optimizer as hooks
        def switch(*_):
            vramscope.stop() if vramscope.active() else vramscope.start()
        switch(), switch()
        hooks.register_optimizer_step_pre_hook(switch)
        hooks.register_optimizer_step_post_hook(switch)
        hooks.register_optimizer_step_post_hook(lambda *_: print("stepped"))
        torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1).step()
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "stepped\n", "")
