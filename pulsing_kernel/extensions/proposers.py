"""A language model as the `propose` of `evolve`."""

import re
from typing import Any

from pulsing_kernel.extensions.records import Generation

_RULES = (
    "You improve a program, one version at a time. Keep the name, parameters and annotations of "
    "each public function, and start the name of any helper with an underscore. Import only what "
    "it imports already, or the standard library. Reply with the whole new file in one code block."
)
_BLOCK = re.compile(r"^(`{3,})[^\n`]*\n(.*?)(?:^\1[ \t\r]*$|\Z)", re.M | re.S)


class OpenAIProposer:
    """Asks a chat model behind an OpenAI-compatible endpoint for a better version of the parent.

    `goal` says what the score rewards. `base_url` and `api_key` default as in the `openai` SDK, or
    pass your own `client`. Further keywords, such as `temperature`, go with each request. The
    parent's source, score and failures are sent to the endpoint.
    """

    def __init__(
        self,
        model: str,
        goal: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        **options: Any,
    ) -> None:
        if client is None:
            try:
                from openai import OpenAI
            except ImportError:
                raise ImportError('install the "openai" extra of pulsing-kernel') from None
            # Your OpenAI key is not sent to an endpoint that you name here.
            client = OpenAI(base_url=base_url, api_key=api_key or ("none" if base_url else None))
        self.client = client
        self.model = model
        self.goal = goal
        self.options = options

    def __call__(self, parent: Generation) -> str:
        reply = self.client.chat.completions.create(
            model=self.model, messages=self.messages(parent), **self.options
        )
        text = reply.choices[0].message.content or ""
        blocks = [code for _, code in _BLOCK.findall(text.rpartition("</think>")[2])]
        return max(blocks, key=len, default=text)

    def messages(self, parent: Generation) -> list[dict[str, str]]:
        """The prompt. Override it to word your own."""
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", parent.source))])
        score = "It fails." if parent.score is None else f"It scores {parent.score:.6g}."
        parts = [
            f"Goal: {self.goal}",
            f"The current version:\n{fence}{parent.language}\n{parent.source.rstrip()}\n{fence}",
            f"{score} Higher is better.",
            *(f"An earlier attempt failed: {failure[:500]}" for failure in parent.failures),
            "Write a version that scores higher.",
        ]
        return [
            {"role": "system", "content": _RULES},
            {"role": "user", "content": "\n\n".join(parts)},
        ]

    def __repr__(self) -> str:
        return f"<OpenAIProposer {self.model} at {self.client.base_url}>"
