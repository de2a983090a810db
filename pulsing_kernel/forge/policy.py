"""Which calls run, which ask first, and which never run."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from fnmatch import fnmatchcase
from typing import Any

from pulsing_kernel.protocol.errors import nearest

DECISIONS = ("allow", "prompt", "forbid")  # from the mildest to the strictest
COMMANDS = {"Bash": "command", "exec_command": "cmd", "write_stdin": "chars"}

_RULE = re.compile(r"Bash\((?P<prefix>\s*\S.*)\)|[\w*-]+")
# Plain words and quoted ones, with nothing that joins commands, redirects or substitutes.
# Nor a comment, in which a quote means nothing.
_SIMPLE = re.compile(r"""(?:[^#;&|<>(){}$`\\'"\n\r]++|'[^']*+'|"[^"$`\\]*+")*+""")
_SEPARATORS = re.compile(r"[;&|(){}`\n\r]")
_WRAPPERS = re.compile(
    r"\w+=.*|\d*[<>].*|!|if|then|elif|else|while|until|do|time|exec|eval|command|builtin"
    r"|env|sudo|nice|nohup|setsid|stdbuf|timeout|xargs|find|watch|(ba|da|z)?sh"
)


class Policy(MutableMapping[str, str]):
    """Decisions by rule. A rule is a tool's name, where * matches anything, or `Bash(prefix)`."""

    def __init__(
        self, rules: Mapping[str, str], on_change: Callable[[], object], tools: Collection[str] = ()
    ) -> None:
        self._rules: dict[str, str] = {}
        self._tools = tools
        self._on_change = on_change
        self.update(rules)

    def __setitem__(self, rule: str, decision: str) -> None:
        if not _RULE.fullmatch(rule):
            raise ValueError(f'{rule!r} is not a rule. Write "Edit", "*" or "Bash(git push)".')
        if decision not in DECISIONS:
            raise ValueError(f"{decision!r} is not a decision.{nearest(str(decision), DECISIONS)}")
        # A rule may come before its tool, but one that misspells a tool would guard nothing.
        if rule not in self._tools and (meant := _misspelt(rule, self._tools)):
            raise ValueError(f"{rule!r} is not a tool. Did you mean {meant!r}?")
        _prefix(rule)
        self._rules = {**self._rules, rule: decision}
        self._on_change()

    def __delitem__(self, rule: str) -> None:
        self._rules = {r: d for r, d in self._rules.items() if r != rule}
        self._on_change()

    def __getitem__(self, rule: str) -> str:
        return self._rules[rule]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)

    def __repr__(self) -> str:
        return repr(self._rules)

    def decide(self, tool: str, arguments: Mapping[str, Any]) -> tuple[str, str | None]:
        """The decision, and the rule that gave it."""
        if not (rules := self._rules):
            return "allow", None
        rule = _rule_for(tool, rules)
        if isinstance(command := arguments.get(COMMANDS.get(tool, "")), str):
            rule = _rule_for_command(command, rule, rules, may_loosen=tool != "write_stdin")
        return rules.get(rule or "", "allow"), rule


def _misspelt(rule: str, tools: Collection[str]) -> str | None:
    return {tool.replace("_", "").lower(): tool for tool in tools}.get(
        rule.replace("_", "").lower()
    )


def _rule_for(tool: str, rules: dict[str, str]) -> str | None:
    """Terminals follow the rule for Bash, unless they have their own."""
    for name in (tool, "Bash" if tool in COMMANDS else tool):
        if name in rules:
            return name
    return max((rule for rule in rules if fnmatchcase(tool, rule)), key=len, default=None)


def _rule_for_command(
    command: str, general: str | None, rules: dict[str, str], may_loosen: bool
) -> str | None:
    prefixes = {rule: words for rule in rules if (words := _prefix(rule))}
    found = [general] if general else []
    if may_loosen and _SIMPLE.fullmatch(command):
        words = shlex.split(command)
        if fitting := [rule for rule, prefix in prefixes.items() if words[: len(prefix)] == prefix]:
            found = [max(fitting, key=lambda rule: len(prefixes[rule]))]
            prefixes = {rule: prefix for rule, prefix in prefixes.items() if rule not in fitting}
    longest = max(map(len, prefixes.values()), default=0)
    for start in _starts(command, longest) if prefixes else ():
        found += [r for r, p in prefixes.items() if rules[r] != "allow" and start[: len(p)] == p]
    return max(found, key=lambda rule: DECISIONS.index(rules[rule]), default=None)


def _starts(command: str, length: int) -> Iterator[list[str]]:
    """The first words of all that might run. Quotes are ignored, which errs on the strict side."""
    bare = re.sub(r"""\\\n|['"\\]""", "", command)
    for part in _SEPARATORS.split(bare):
        words = part.split()
        wrapped = bool(words and _WRAPPERS.fullmatch(os.path.basename(words[0]) or words[0]))
        for index in range(len(words) if wrapped or "=" in "".join(words[:1]) else len(words[:1])):
            yield words[index : index + length]
            yield [os.path.basename(words[index]), *words[index + 1 : index + length]]


def _prefix(rule: str) -> list[str]:
    return shlex.split(rule[5:-1]) if rule.startswith("Bash(") else []
