"""Extension services: operations of your own or an agent's, governed by `system/core`.

`deploy` takes a source through its stages into a sandbox, `evolve` searches for better ones, and
`mount` serves one of your actors. Each is imported when first used: sandboxes import this too.
"""

from typing import TYPE_CHECKING

from pulsing_kernel import lazy

if TYPE_CHECKING:
    from pulsing_kernel.extensions.bundles import export, serve
    from pulsing_kernel.extensions.candidate import Candidate
    from pulsing_kernel.extensions.deploying import deploy, propose, restore
    from pulsing_kernel.extensions.environments import LockError
    from pulsing_kernel.extensions.evolution import Run, evolve
    from pulsing_kernel.extensions.locks import lock
    from pulsing_kernel.extensions.mounting import context, mount, unmount
    from pulsing_kernel.extensions.proposers import OpenAIProposer
    from pulsing_kernel.extensions.records import (
        Generation,
        commit,
        diff,
        history,
        promote,
        rollback,
    )

__all__ = [
    "Candidate", "Generation", "LockError", "OpenAIProposer", "Run", "commit", "context", "deploy",
    "diff", "evolve", "export", "history", "lock", "mount", "promote", "propose", "restore",
    "rollback", "serve", "unmount",
]  # fmt: skip

_HOMES = {
    ".bundles": "export serve",
    ".candidate": "Candidate",
    ".deploying": "deploy propose restore",
    ".environments": "LockError",
    ".evolution": "Run evolve",
    ".locks": "lock",
    ".mounting": "context mount unmount",
    ".proposers": "OpenAIProposer",
    ".records": "Generation commit diff history promote rollback",
}
__getattr__, __dir__ = lazy.exports(__name__, _HOMES)
