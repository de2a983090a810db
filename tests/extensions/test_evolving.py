"""`evolve`, and the proposer for OpenAI-compatible endpoints."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from generating import COUNTER, states, version
from helpers import wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.extensions import OpenAIProposer, deploy, evolve, history


def which(candidate):
    return candidate.which().result()


def each_of(*sources):
    left = list(sources)
    return lambda parent: left.pop(0)


def counting():
    numbers = itertools.count(1)
    return lambda parent: version(next(numbers))


def test_the_best_candidate_is_activated_and_failing_ones_never_win(name):
    deploy(name, version(1), checks=[lambda candidate: which(candidate) < 1000])
    bad = "broken(", version("os._exit(1)"), version(5000), version(900, "def test_it(): 1 / 0")
    run = evolve(name, each_of(version(3), *bad, version(9), version(2)), which, 7, workers=1)
    assert (run.best.number, run.best.score, run.best.state) == (7, 9, "active")
    assert (run.activated, run.incumbent.score, run.steps) == (True, 1, 7)
    assert which(pk.service(name)) == 9
    assert [g.score for g in history(name)] == [1, 3, None, None, None, None, 9, 2]
    assert states(name) == ["retired", "evaluated", *["rejected"] * 4, "active", "evaluated"]


def test_a_tie_a_nan_and_a_hidden_crash_do_not_beat_the_incumbent(name):
    def evaluate(candidate):
        call = candidate.which()
        return 99 if call.exception() else call.result() or float("nan")

    deploy(name, version(5))
    run = evolve(
        name, each_of(version(5, "# same"), version(0), version("os._exit(1)")), evaluate, 3
    )
    assert (run.activated, run.best.number) == (False, 1)
    assert sorted(states(name)) == ["active", "evaluated", "rejected", "rejected"]


def test_parents_include_weaker_ones_and_carry_their_score_and_failures(name):
    parents, numbers = [], itertools.count(1)

    def propose(parent):
        parents.append(parent)
        return "broken(" if len(parents) == 1 else version(-next(numbers))

    deploy(name, version(0))
    evolve(name, propose, which, 30, workers=1, seed=1)
    assert all(parent.source == version(int(parent.score)) for parent in parents)
    assert "SyntaxError" in parents[1].failures[0]
    chosen = [parent.number for parent in parents]
    assert len(set(chosen)) > 3 and max(set(chosen), key=chosen.count) == 1
    assert [generation.parent for generation in history(name)[1:]] == chosen


def test_a_repeated_source_costs_a_step_and_makes_no_generation(name):
    deploy(name, version(1))
    assert evolve(name, lambda parent: version(2), which, 5).steps == 5
    assert len(history(name)) == 2


def test_candidates_are_evaluated_side_by_side_and_functions_may_be_async(name):
    together, propose = threading.Barrier(3), counting()

    async def evaluate(candidate):
        if score := await candidate.which():
            together.wait(30)
        return score

    async def propose_later(parent):
        return propose(parent)

    deploy(name, version(0))
    assert evolve(name, propose_later, evaluate, 6, workers=3).best.score == 6


def test_the_time_budget_ends_it_and_the_candidates_in_hand(name):
    pids = []

    def evaluate(candidate):
        pids.append(candidate.pid().result())
        return which(candidate)

    pid = "def pid() -> int:\n    return os.getpid()"
    deploy(name, version(1, pid))
    began, propose = time.monotonic(), each_of(version(2, pid), version("time.sleep(99)", pid))
    run = evolve(name, propose, evaluate, 99, seconds=2, workers=1)
    assert time.monotonic() - began < 15 and (run.steps, run.best.score) == (1, 2)
    wait_for_exit(*pids)
    assert states(name) == ["retired", "active", "abandoned"]


def test_the_timeout_bounds_a_whole_evaluation(name):
    def evaluate(candidate):
        return sum(pk.gather([candidate.which() for _ in range(200)]).result())

    deploy(name, version(1))
    evolve(name, each_of(version("time.sleep(0.1) or 2")), evaluate, 1, timeout=2)
    assert "time limit of 2 s" in history(name)[1].error


def test_it_resumes_after_an_error_of_the_proposer_with_no_evaluation_lost(name):
    deploy(name, version(0))
    with pytest.raises(IndexError):
        evolve(name, each_of(version(7), version(1)), which, 4, workers=1)
    assert which(pk.service(name)) == 0
    run = evolve(name, each_of(version(2), version(3)), which, 4)
    assert (run.steps, run.best.score, len(run.generations)) == (4, 7, 5)
    assert evolve(name, each_of(version(8)), which, 1).best.score == 8  # a new run


def test_scores_count_only_on_the_same_evaluator(name):
    def near(target):
        return lambda candidate: -abs(which(candidate) - target)

    deploy(name, version(0))
    assert evolve(name, each_of(version(10), version(4)), near(10), 2).best.score == 0
    run = evolve(name, each_of(version(11)), near(3), 1)
    assert (run.activated, run.incumbent.score) == (False, -7)


def test_an_evaluator_that_logs_to_a_list_is_still_the_same_one(name):
    log = []

    def evaluate(candidate):
        log.append(which(candidate))
        return log[-1]

    deploy(name, version(0))
    with pytest.raises(IndexError):
        evolve(name, each_of(version(7), version(1)), evaluate, 3, workers=1)
    assert evolve(name, each_of(version(2)), evaluate, 3).best.score == 7


def test_a_winner_that_was_rolled_back_does_not_win_again(name):
    deploy(name, version(0))
    evolve(name, each_of(version(9)), which, 1)
    pk.extensions.rollback(name)
    assert evolve(name, each_of(version(1)), which, 1).best.score == 1


def test_a_winner_that_cannot_take_the_state_gives_way_to_the_next_best(name, capfd):
    deploy(name, version(0, COUNTER))
    pk.service(name).add(n=7).result()
    forgetful = version(9, COUNTER.partition("def export_state")[0])
    run = evolve(name, each_of(forgetful, version(5, COUNTER)), which, 2, workers=1)
    assert (run.best.score, run.activated) == (5, True)
    assert pk.service(name).add().result() == 8
    assert "has no import_state" in capfd.readouterr().err
    again = evolve(name, each_of(), which, 0)
    assert (again.best.number, again.activated) == (run.best.number, False)


def test_a_mistake_in_the_evaluator_stops_it_before_the_budget_is_spent(name):
    deploy(name, version(0))
    with pytest.raises(pk.Rejected, match="NameError"):
        evolve(name, each_of(), lambda candidate: undefined, 5)  # noqa: F821
    assert states(name) == ["active"]


def test_a_mistake_in_the_options_stops_it_before_the_first_step(name):
    deploy(name, version(0))
    with pytest.raises(TypeError, match=r"no option 'step'\. Did you mean 'steps'"):
        evolve(name, counting(), which, step=3)
    with pytest.raises(ValueError, match="probation"):
        evolve(name, counting(), which, probation=-1)
    assert states(name) == ["active"]


def test_in_a_kernel_it_resumes_after_an_interrupt_and_after_a_restart(kernel):
    setup = f"""
import itertools, time
numbers = itertools.count(len(pk.extensions.history("s@1")))
def propose(parent):
    if (number := next(numbers)) == STALL:
        print("stalled", flush=True)
        time.sleep(600)
    return {version("%d")!r} % number
def evaluate(candidate):
    return candidate.which().result()
run = pk.extensions.evolve("s@1", propose, evaluate, 9, workers=1, progress=True)
"""
    kernel.run(f"pk.extensions.deploy('s@1', {version(0)!r})")
    first = kernel.start(f"STALL = 3{setup}")
    kernel.finish(first, until=lambda cell: "stalled" in cell.stdout)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(first).error == "KeyboardInterrupt"
    kernel.finish(kernel.start(f"STALL = 6{setup}"), until=lambda cell: "stalled" in cell.stdout)
    kernel.restart(now=True)
    assert kernel.run(f"STALL = None{setup}").displays  # the progress bar
    assert kernel.value("[g.score for g in run.generations]") == list(range(10))
    assert kernel.value("pk.service('s@1').which().result()") == 9


@pytest.fixture
def endpoint():
    """A chat endpoint on loopback that gives `replies` in turn, and keeps what it was `asked`."""

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.asked.append((self.path, self.headers["Authorization"], body))
            message = {"role": "assistant", "content": server.replies.pop(0)}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_openai_proposer_sends_source_score_and_failures(name, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant for another endpoint")
    endpoint.replies = [
        "I am sorry, I can't.",
        None,
        f"<think>```\n{'x' * 999}\n```</think>Run:\n```sh\nls\n```\n```python\n{version(3)}```",
        f"```python\r\n{version(2)}```\r\nDone.",
    ]
    deploy(name, version(1))
    proposer = OpenAIProposer("tiny", "A large number.", base_url=endpoint.url, temperature=0.5)
    with proposer.client:
        run = evolve(name, proposer, which, 4, workers=1)
    assert [generation.score for generation in run.generations] == [1, None, None, 3, 2]
    path, key, body = endpoint.asked[1]
    assert (path, key) == ("/v1/chat/completions", "Bearer none")
    assert (body["model"], body["temperature"]) == ("tiny", 0.5)
    for part in ("A large number.", version(1).strip(), "It scores 1.", "SyntaxError"):
        assert part in body["messages"][1]["content"]
