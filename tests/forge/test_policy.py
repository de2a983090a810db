"""Policy, approvals, the inbox and forge.runtime@1."""

import os
import threading

import psutil
import pytest
from helpers import eventually

import pulsing_kernel as pk
from pulsing_kernel.forge.policy import Policy

service = pk.service("forge.runtime@1")
RULES = {
    "Bash": "prompt",
    "Bash(git)": "allow",
    "Bash(git push)": "forbid",
    "Bash(ls)": "allow",
    "Bash(rm)": "forbid",
    "Bash(rm -i)": "allow",
}


def asking():
    return eventually(
        lambda: [e for e in service.events().result()["events"] if e["state"] == "asking"]
    )


@pytest.mark.parametrize(
    ("decision", "commands"),
    [
        (
            "allow",
            [
                "git status",
                " ls  -l *.py",
                "git commit -m 'a; b && $(c)'",
                'ls "a|b"',
                "rm -i a",
                "git rm a",
            ],
        ),
        (
            "prompt",
            [
                "lsof",
                "./ls",
                "PATH=. ls",
                "ls 'open",
                "",
                "ls; id",
                "ls && id",
                "ls | id",
                "ls & id",
            ],
        ),
        (
            "prompt",
            [
                "ls\nid",
                "ls $(id)",
                "ls `id`",
                'ls "$(id)"',
                "ls > f",
                "ls <(id)",
                "ls \\'; id; \\'",
            ],
        ),
        ("prompt", ["ls # '\nid # '", "ls $'\\''; id; '"]),
        (
            "forbid",
            ["git push", "git  'push' -f", "ls; git push", "rm a", "/bin/rm a", "ls $(rm a)"],
        ),
        (
            "forbid",
            ["A=1 rm a", "A=b/c rm a", "env -i rm a", "bash -c 'rm a'", "r\\m a", "rm -i a; ls"],
        ),
    ],
)
def test_a_prefix_rule_never_allows_a_compound_command(decision, commands):
    policy = Policy(RULES, int)
    for command in commands:
        assert policy.decide("Bash", {"command": command})[0] == decision, command
        assert policy.decide("exec_command", {"cmd": command})[0] == decision, command


def test_the_most_exact_rule_for_a_tool_decides():
    policy = Policy({"*": "forbid", "web__*": "prompt", "web__get": "allow", **RULES}, int)
    decisions = [policy.decide(tool, {})[0] for tool in ("Read", "web__put", "web__get")]
    assert decisions == ["forbid", "prompt", "allow"]
    assert [policy.decide("write_stdin", {"chars": c})[0] for c in ("ls", "rm a\n")] == [
        "prompt",
        "forbid",
    ]
    for rule, decision in (("Bash", "deny"), ("Bash()", "allow"), ("Read(x)", "allow")):
        with pytest.raises(ValueError, match="is not a"):
            policy[rule] = decision


def test_a_rule_that_misspells_a_tool_is_refused(make_forge):
    for rule, meant in (("bash", "Bash"), ("ApplyPatch", "apply_patch")):
        with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
            make_forge(policy={rule: "forbid"})
    assert make_forge(policy={"added_later": "forbid"}).policy == {"added_later": "forbid"}


def test_a_forbidden_or_unanswered_call_does_not_run(fresh_node, make_forge, root):
    forge = make_forge(policy={"Write": "forbid", "Bash(touch)": "prompt"})
    assert "'Write' forbids" in forge.call("Write", file_path="a", content="").result().content
    assert "nobody to ask" in forge.call("Bash", command="touch a").result(30).content
    assert [(e.state, e.rule) for e in forge.events] == [
        ("denied", "Write"),
        ("denied", "Bash(touch)"),
    ]
    assert not os.listdir(root)


def test_a_callback_sees_the_diff_and_only_true_approves(make_forge, root):
    async def later(event):
        return event.arguments["content"] == "x" * 999 and f"+{'x' * 999}" in event.diff

    forge = make_forge(policy={"*": "prompt"})
    for forge.approve, words in (
        (lambda event: False, "denied. It did not run"),
        (lambda event: "use the other file", "denied: use the other file"),
        (lambda event: 1 / 0, "ZeroDivisionError"),
        (later, "Created a"),
    ):
        assert not os.listdir(root)
        assert words in forge.call("Write", file_path="a", content="x" * 999).result(30).content
    assert os.listdir(root) == ["a"]


def test_what_runs_is_what_was_approved(make_forge, root):
    go, arguments = threading.Event(), {"command": "touch a"}
    call = make_forge(policy={"*": "prompt"}, approve=lambda event: go.wait()).call(
        "Bash", arguments
    )
    arguments["command"] = "touch b"
    go.set()
    assert not call.result(30).is_error and os.listdir(root) == ["a"]


def test_a_viewer_approves_denies_or_leaves(fresh_node, make_forge, root):
    forge = make_forge(policy={"Write": "prompt"})
    service.attend(secs=60).result()
    for allow, words in ((False, "denied: no"), (True, "Created")):
        call = forge.call("Write", file_path="a", content="new\n")
        (event,) = asking()
        assert (
            event["diff"].endswith("+new\n") and service.list().result()["forges"][0]["asking"] == 1
        )
        service.approve(id=event["id"], allow=allow, reason="no").result()
        assert words in call.result(30).content and (root / "a").exists() == allow
        assert service.approve(id=event["id"], allow=True).exception().code == "NOT_FOUND"
    cancelled = forge.call("Write", file_path="b", content="")
    (event,) = asking()
    cancelled.cancel()
    assert service.approve(id=event["id"], allow=True).exception().code == "NOT_FOUND"
    closed = forge.call("Write", file_path="b", content="")
    asking()
    forge.close()
    assert "closed" in closed.result(30).content and os.listdir(root) == ["a"]


def test_a_prompt_is_denied_when_its_viewer_has_gone(fresh_node, make_forge):
    forge = make_forge(policy={"*": "prompt"})
    service.attend(secs=0.3).result()
    assert "nobody to ask" in forge.call("Bash", command="true").result(30).content


def test_the_inbox_is_bounded_and_holds_no_large_value(forge):
    forge.call("Write", file_path="a", content="x" * 100_000).result()
    assert len(forge.events[0].arguments["content"]) < 400
    for _ in range(1100):
        forge.call("absent", a=float("nan"), b="\ud800")
    assert len(forge.events) == 1000 and forge.events[-1].id == f"{forge.id}/1101"
    eventually(lambda: service.list().result()["forges"][-1]["errors"] == 1100)
    assert service.events(limit=1).result()["events"][0]["arguments"] == {"a": "nan", "b": "?"}


def test_the_service_is_optional_and_tool_calls_bypass_it(fresh_node, make_forge):
    assert service.list().exception().code == "NOT_FOUND"
    forge = make_forge()
    about = pk.request("runtime@1", "services/get", {"id": "forge.runtime@1"}).result()
    assert (about["state"], about["required"], about["exposure"]) == ("Ready", False, "LocalOnly")
    node = psutil.Process(pk.request("runtime@1", "node_info").result()["pid"])
    node.suspend()
    try:
        assert forge.call("Bash", command="echo hi").result(30).content == "hi\n"
    finally:
        node.resume()
    first = eventually(
        lambda: (r := service.events().result())["events"] and r["events"][0]["state"] == "ok" and r
    )
    assert first["events"][0]["summary"] == "echo hi"
    assert service.events(since=first["next"]).result()["events"] == []


def test_the_service_governs_workers_and_policy(fresh_node, make_forge):
    forge = make_forge()
    assert service.schemas().result()["tools"] == forge.schemas("mcp")
    service.policy.set(rule="Read", decision="forbid").result()
    assert dict(forge.policy) == service.policy.get().result()["policy"] == {"Read": "forbid"}
    assert service.policy.set(rule="a b", decision="allow").exception().code == "INVALID_ARGUMENT"
    started = service.workers.start(worker="python").result()["workers"][1]
    assert service.workers.stop(worker="python").result()["workers"][1]["state"] == "idle"
    assert not psutil.pid_exists(started["pid"])
    for _ in range(7):
        result = forge.call("Bash", command="kill -9 $PPID").result(30)
    assert "used its 5 restarts" in result.content
    eventually(lambda: service.health().result()["status"] == "degraded")
    assert service.workers.start(worker="tools-1").result()["workers"][0]["generation"] == 7
    assert not forge.call("Bash", command="true").result().is_error
    other = make_forge()
    assert "say which" in service.health().exception().message
    other.close()
    assert service.health(forge=other.id).exception().code == "NOT_FOUND"
