"""What a tool gives back."""

import base64
from typing import Any, Literal

from msgspec import Struct

MOST_CHARACTERS = 40_000  # of a tool's output, and of its answer


class Image(Struct):
    mime_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: bytes

    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {self.mime_type: self.base64()}

    def __repr__(self) -> str:
        return f"<Image {self.mime_type}, {len(self.data):,} bytes>"


class ToolResult(Struct, omit_defaults=True, repr_omit_defaults=True):
    """`content` is text for a model, and `structured` the same outcome as data."""

    content: str
    is_error: bool = False
    structured: Any = None
    images: list[Image] = []

    def __str__(self) -> str:
        return self.content

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        import html

        text = f"Error: {self.content}" if self.is_error else self.content
        if not self.images:
            return {"text/plain": text}
        pictures = (f'<img src="data:{i.mime_type};base64,{i.base64()}">' for i in self.images)
        block = f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</pre>'
        return {"text/plain": text, "text/html": block + "".join(pictures)}


class ToolError(Exception):
    """A tool could not do as it was asked. The text tells a model how to correct itself."""


def shorten(text: str, most: int = MOST_CHARACTERS, dropped: int = 0) -> str:
    """Keep both ends. `dropped` characters are missing from the middle already."""
    if len(text) <= most:
        return text
    gap = f"\n[... {len(text) + dropped - most:,} characters left out ...]\n"
    return text[: most // 2] + gap + text[-(most // 2) :]


def valid(text: str) -> str:
    """Without lone surrogates, which JSON cannot carry."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
