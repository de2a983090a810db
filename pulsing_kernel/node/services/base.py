"""What the core services have in common."""

from typing import Any, ClassVar

from pulsing_kernel.node.core.context import Context
from pulsing_kernel.node.core.service import Health
from pulsing_kernel.protocol.manifest import Manifest


class CoreService:
    """The operation `types/list` is the method `on_types_list(body, context)`."""

    manifest: ClassVar[Manifest]

    async def start(self) -> None:
        missing = [o.name for o in self.manifest.operations if not hasattr(self, _method(o.name))]
        if missing:
            raise NotImplementedError(f"{self.manifest.id} declares {missing} but lacks them")

    async def stop(self) -> None:
        """The host owns all state, so there is none to put away here."""

    async def health(self) -> Health:
        return Health()

    def handle(self, operation: str, body: Any, context: Context) -> Any:
        return getattr(self, _method(operation))(body, context)


def _method(operation: str) -> str:
    return "on_" + operation.replace("/", "_").replace("-", "_")
