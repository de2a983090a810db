"""The services behind `system/core`. Each holds only the capabilities that it declared."""
